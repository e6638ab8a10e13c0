"""`topk` against a stable sort."""

import numpy as np
import pytest

import reducegen
from fused_cases import laid_out
from oracle import DTYPES
from reducegen import CompileError, LaunchError, ops
from vendors import ON_VULKAN, runner


def expected(x, k, axis=-1, largest=True):
    """`np.unique` puts NaN last, and takes all NaNs as equal, and both zeros."""
    _, ranks = np.unique(x.astype("f4") if x.dtype == DTYPES["bf16"] else x, return_inverse=True)
    order = np.argsort(ranks.reshape(x.shape) * (-1 if largest else 1), axis, kind="stable")
    indices = order.take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def check(x, k, axis=-1, largest=True, function=ops.topk, **options):
    for found, wanted in zip(function(x, k, axis, largest, **options), expected(x, k, axis, largest), strict=True):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        assert found.tobytes() == wanted.tobytes()


def awkward(rng, shape, type):
    """Random bits, among them the ends of the range, and each of those many times."""
    dtype = np.dtype(DTYPES[type])
    if type == "bool":
        return rng.random(shape) < 0.1
    unsigned, sign = f"u{dtype.itemsize}", 1 << 8 * dtype.itemsize - 1
    x = rng.integers(0, 2 * sign, shape, unsigned).view(dtype)
    ends = np.array([0, 1, sign - 1, sign, sign + 1, 2 * sign - 1], unsigned).view(dtype)
    ends = np.concatenate([ends, np.array([np.inf, -np.inf] * ("f" in type), dtype)])
    return np.where(rng.random(shape) < 0.3, rng.choice(ends, shape), x)


def hard_rows(rng, length, dtype):
    rising, noise = np.arange(length) / 8, rng.standard_normal(length)
    rows = [noise, rising, -rising, noise.round(), noise * 0, np.full(length, -np.inf), np.full(length, np.nan)]
    return np.array(rows, dtype)


@pytest.mark.parametrize(("type", "largest"), [(type, at % 2 == 0) for at, type in enumerate(DTYPES)])
@np.errstate(invalid="ignore")
def test_every_type(device, type, largest):
    x = awkward(np.random.default_rng(0), (3, 90), type)
    check(x, 63, largest=largest)


@pytest.mark.parametrize(
    ("length", "k", "largest", "launches"),
    [
        (8, 2, True, ["sort_runs"]),
        (700, 1, False, ["select_best", "sort_runs"]),
        (16384 + 7, 50, True, ["select_best", "select_best", "sort_runs"]),
        (4500, 4100, False, ["sort_runs", "merge_runs", "merge_runs"]),
        (4500, 2100, True, ["select_best", "sort_runs", "merge_runs"]),
    ],
)
def test_ties_and_sorted_rows_on_each_path(device, length, k, largest, launches):
    x = hard_rows(np.random.default_rng(1), length, "f4")
    check(x, k, largest=largest)
    assert [launch["schedule"] for launch in ops.topk.explain(x, k)] == launches


def test_a_merge_keeps_the_first_k_of_long_runs_and_reuses_its_memory(device):
    check(x := np.random.default_rng(2).integers(0, 900, 17000).astype("f8"), 2049)
    launches = ops.topk._plan((x, 2049), {})[0].launches
    assert len(launches) == 5
    assert len({launch.text.arrays["values"].buffer for launch in launches}) == 3  # two in turn, and the result


def test_any_axis_layout_and_k(device):
    rng = np.random.default_rng(3)
    for shape, axis, k in [((3, 7, 2), 1, 7), ((70, 5), 0, 3), ((2, 3, 70), -1, 3), ((4, 1), 1, 1)]:
        check(laid_out(rng, rng.integers(0, 9, shape).astype("f4")), k, axis)
    x = rng.integers(0, 9, (6, 140)).astype("f4")
    for view in (x[::-1, 70:], x[:, ::-2], x[1:, ::-20], np.broadcast_to(x[0, :70], (2, 70))):
        check(view, 3)
    for shape, k in [((3, 5), 0), ((0, 5), 2), ((3, 0), 0)]:
        check(np.zeros(shape, "f4"), k)


def test_one_plan_serves_other_lengths(device):
    rng = np.random.default_rng(4)
    for length in (20480, 20481, 20480 + 50, 20480 + 51, 24575, 65, 96, 97, 128):
        check(rng.integers(0, length, (1, length)).astype("f4"), 50)


def test_inside_a_fused_function(device):
    @reducegen.fuse
    def route(scores, bias):
        best, experts = ops.topk(scores + bias, 2)
        return ops.softmax(best), experts

    scores, bias = np.random.default_rng(5).standard_normal((2, 300, 8), "f4")
    (weights, experts), (best, wanted) = route(scores, bias), expected(scores + bias, 2)
    np.testing.assert_array_equal(experts, wanted)
    np.testing.assert_allclose(weights, np.exp(best) / np.exp(best).sum(1, keepdims=True), rtol=1e-5)
    reducegen.compile(route.source(scores, bias)).explain()


@pytest.mark.parametrize("name", ["gfx942", *ON_VULKAN])
def test_on_other_vendors(name):
    on = runner(name)
    function = reducegen.fuse(ops.topk.__wrapped__, device=on.device, arch=on.arch)
    check(hard_rows(np.random.default_rng(6), 300, "f2"), 5, function=function)
    check(np.random.default_rng(7).integers(-99, 99, 2100), 2050, largest=False, function=function)


def test_bad_arguments_are_named():
    x = np.zeros((2, 5), "f4")
    for arguments, message in [
        ((x, 6), "`k` is 6, but axis 1 of `x` has 5 elements"),
        ((x, -1), "`k` is -1"),
        ((x, 2.0), "`k` must be an integer, not a float"),
        ((x, True), "`k` must be an integer, not True"),
        ((x, np.array(2)), "`k` must be an integer, not an array"),
        ((x, 1, 2), "axis 2 is out of range"),
        ((x, 1, -1, "yes"), "`largest` must be True or False"),
        ((x.astype("c8"), 1), "`x` has dtype complex64"),
    ]:
        with pytest.raises(LaunchError, match=message):
            ops.topk(*arguments, device="cpu")
    with pytest.raises(CompileError, match="`k` is 6"):
        reducegen.fuse(lambda x: ops.topk(x, 6), device="cpu")(x)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("repeats", "length", "k", "dtype"),
    [(30_000, 8, 2, "f4"), (1000, 256, 8, "f2"), (8, 50257, 50, "f4"), (2, 262144, 1024, "f4"), (1, 70001, 9000, "f8")],
)
def test_real_sizes(repeats, length, k, dtype):
    rng = np.random.default_rng(8)
    x = np.concatenate([hard_rows(rng, length, dtype), rng.standard_normal((7 * repeats, length)).astype(dtype)])
    check(x, k, device="cuda")


@pytest.mark.gpu
def test_it_can_be_captured(torch):
    x, graph = torch.randn(4, 50257, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values, indices = ops.topk(x, 50)
    x.normal_()
    graph.replay()
    assert torch.equal(values, x.topk(50).values)
    assert torch.equal(values, x.gather(1, indices))
