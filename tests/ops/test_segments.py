"""Segments and bins, bit for bit against the tree over each one's own rows."""

import runpy
from itertools import pairwise

import numpy as np
import pytest

import reducegen
from exact_oracle import cancelling, true_sums
from fused_cases import tree
from oracle import COMBINE, DTYPES, assert_same, is_float
from reducegen import LaunchError, ops
from reducegen.fusion.ragged import rows, segments
from reducegen.ops import segments as operations
from reducegen.ops.ragged import atomics
from support import EXAMPLES
from vendors import ON_VULKAN, runner

NAMES = {"sum": "add", "mean": "add", "prod": "mul", "min": "min", "max": "max"}


@pytest.fixture
def random():
    return np.random.default_rng(14)


@pytest.fixture
def on_cpu(monkeypatch):
    monkeypatch.setenv("REDUCEGEN_ARCH", "sm_90")
    return {"device": "cpu"}


def afresh(function, device="cpu", arch="sm_90"):
    """With none of the plans that other tests left."""
    return reducegen.fuse(function.__wrapped__, device=device, arch=arch)


def of_groups(x, starts, lengths, op):
    """Groups of one length are reduced together."""
    result = x.dtype if is_float(x) else getattr(np, op)(np.ones(1, x.dtype)).dtype
    carrier = np.dtype("f4") if is_float(x) and x.itemsize == 2 else result
    if op in ("min", "max"):
        limits = (-np.inf, np.inf) if is_float(x) else (0, 1) if result.kind == "b" else tuple(int_limits(result))
    y = np.full((len(starts), *x.shape[1:]), limits[op == "min"] if op in ("min", "max") else op == "prod", carrier)
    with np.errstate(all="ignore"):
        for length in np.unique(lengths[lengths > 0]).tolist():
            groups = x[starts[lengths == length, None] + np.arange(length)].astype(carrier)
            total = tree(np.moveaxis(groups, 1, -1), COMBINE[NAMES[op]])
            y[lengths == length] = total / length if op == "mean" else total
        return y.astype(result)


def int_limits(dtype):
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def of_segments(x, offsets, op="sum"):
    return of_groups(x, offsets[:-1].astype(int), np.diff(offsets.astype(int)), op)


def of_bins(x, index, size, op="sum"):
    order = np.argsort(index, kind="stable")
    return of_segments(x[order], np.searchsorted(index[order], np.arange(size + 1)), op)


def values(random, shape, type="f32", op="sum"):
    dtype = DTYPES[type]
    if dtype.kind in "iub":
        low, high = (0, 1) if type == "bool" else int_limits(dtype)
        return random.integers(low, high, shape, dtype, endpoint=True) | dtype.type(op == "prod" and type != "bool")
    x = random.standard_normal(shape)
    x = (1 + x / 64 if op == "prod" else x).astype(dtype)
    if op in ("min", "max"):
        x.flat[random.integers(x.size, size=40)] = np.tile([0.0, -0.0, np.nan, -np.inf, np.inf], 8)
    return x


def ragged_offsets(random, *long, short=60, dtype="i8"):
    """The first and the last rows are in no segment."""
    lengths = random.permutation([*long, *random.geometric(0.2, short) - 1, *[0] * 5])
    return np.cumsum([3, *lengths]).astype(dtype), lengths.sum() + 5


def skewed_index(random, count, size, dtype="i8"):
    return random.permutation(size)[np.minimum(random.zipf(1.5, count), size) - 1].astype(dtype)


LAYOUTS = {
    "rows": lambda x: x,
    "columns": np.asfortranarray,
    "backwards": lambda x: x[::-1].copy()[::-1],
    "misaligned": lambda x: np.concatenate([x.ravel()[:1], x.ravel()])[1:].reshape(x.shape),
    "gaps": lambda x: np.concatenate([x, x], 1)[:, : x.shape[1]],
}


@pytest.mark.parametrize(
    ("type", "op", "row", "layout"),
    [
        ("f32", "sum", (), "rows"),
        ("f32", "mean", (3,), "backwards"),
        ("f32", "max", (16,), "gaps"),
        ("f32", "sum", (3,), "gaps"),
        ("bf16", "sum", (7,), "rows"),
        ("bf16", "sum", (2, 10), "rows"),
        ("f16", "prod", (4,), "misaligned"),
        ("f64", "min", (5,), "columns"),
        ("i8", "mean", (), "backwards"),
        ("bool", "min", (), "rows"),
    ],
)
def test_segments(device, random, type, op, row, layout):
    offsets, count = ragged_offsets(random, 2500, 1024, 1025, 64, 33, dtype="u2" if type == "f64" else "i8")
    x = LAYOUTS[layout](values(random, (count, *row), type, op))
    assert_same(ops.segment_reduce(x, offsets, op, device=device), of_segments(x, offsets, op))


@pytest.mark.parametrize("length", [0, 1, 24, 700])
def test_segments_of_each_mean_length(on_cpu, random, length):
    offsets = np.cumsum(random.integers(0, 2 * length + 1, 20))
    x = -abs(values(random, offsets[-1])) * (random.random(offsets[-1]) < 0.5)  # with sums of -0
    assert_same(ops.segment_reduce(x, offsets, **on_cpu), of_segments(x, offsets))


@pytest.mark.parametrize(("row", "index"), [((), "i32"), ((8,), "i64")])
def test_every_level_of_long_segments(random, monkeypatch, row, index):
    monkeypatch.setattr(segments, "_NARROW_CHUNK", 8)
    monkeypatch.setattr(segments, "_WIDE_UPPER_CHUNK", 8)
    monkeypatch.setattr(segments, "_LANE_ROWS", 1)
    monkeypatch.setattr(segments, "_TEAM_ROWS", 1)
    monkeypatch.setattr(segments, "_DENSE_DEPTH", 1)
    monkeypatch.setattr(rows, "_MOST_FOR_I32", 0 if index == "i64" else 2**28)
    offsets, count = ragged_offsets(random, 2100, 513, 512, 256, 257, 64, 65, 8, 9, 9)
    x, reduce = values(random, (count, *row)), afresh(ops.segment_reduce, arch="vulkan-4")
    assert len(reduce.explain(x, offsets, "mean")) >= 5
    assert_same(reduce(x, offsets, "mean"), of_segments(x, offsets, "mean"))


@pytest.mark.parametrize(
    ("type", "op", "row", "size", "sorts"),
    [
        ("f32", "sum", (), 700, True),
        ("bf16", "mean", (16,), 256, True),
        ("i16", "prod", (3,), 40, True),
        ("i64", "sum", (), 3000, False),
        ("i8", "sum", (3,), 50, False),
        ("f32", "max", (), 3000, False),
        ("f16", "min", (2, 3), 400, False),
        ("f64", "max", (), 300, False),
        ("bool", "max", (), 300, False),
    ],
)
def test_bins(device, random, type, op, row, size, sorts):
    x, index = values(random, (4500, *row), type, op), skewed_index(random, 4500, size, "u1" if size < 99 else "i8")
    x = x[::-1] if row else x
    assert_same(ops.scatter_reduce(x, index, size, op, device=device), of_bins(x, index, size, op))
    launches = ops.scatter_reduce.explain(x, index, size, op, device=device)
    assert any("sort" in launch["reason"] for launch in launches) == sorts


@pytest.mark.parametrize(("type", "row"), [("f32", ()), ("f64", (2,))])
def test_exact_sums(device, random, monkeypatch, type, row):
    dtype, lengths = DTYPES[type], (2100, 0, 1024, 40)
    most = np.finfo(dtype).max
    groups = [cancelling(random, dtype, length) for length in lengths]
    groups += [[-0.0] * 1100, [most, most, -most], [most, most], [np.inf, -np.inf], [1, -np.inf]]
    offsets, x = np.cumsum([0, *map(len, groups)]), np.concatenate(groups).astype(dtype)
    x = np.stack([x, -x], 1) if row else x
    expected = np.stack([true_sums(x[first:end], 0) for first, end in pairwise(offsets)])
    assert_same(ops.segment_reduce(x, offsets, exact=True, device=device), expected)
    index, order = np.repeat(np.arange(len(groups)), np.diff(offsets)), random.permutation(len(x))
    for sorts in (False, True)[: 2 - len(row)]:
        monkeypatch.setattr(atomics, "_MOST_EXACT_ROWS", 0 if sorts else 2**31)
        reduce, arguments = afresh(ops.scatter_reduce, device, None), (x[order], index[order], len(groups))
        assert_same(reduce(*arguments, exact=True), expected)
        assert any("sort" in launch["reason"] for launch in reduce.explain(*arguments, exact=True)) == sorts


def check_softmax(y, x, offsets, device):
    assert not y[: offsets[0]].any()
    assert not y[offsets[-1] :].any()
    for first, end in pairwise(offsets):
        part = x[first:end].astype("f8")
        grown = np.exp(part - part.max(0, initial=-np.inf))
        np.testing.assert_allclose(y[first:end].astype("f8"), grown / grown.sum(0), 1e-5 if x.itemsize > 2 else 1e-2)
    longest = slice(*offsets[np.diff(offsets).argmax() :][:2])
    assert_same(y[longest], ops.softmax(x[longest], 0, device=device))


@pytest.mark.parametrize(("type", "row"), [("f32", ()), ("bf16", (4,))])
def test_softmax(device, random, type, row):
    offsets, count = ragged_offsets(random, 2500)
    x = values(random, (count, *row), type) + DTYPES[type].type(100)
    check_softmax(ops.segment_softmax(x, offsets, device=device), x, offsets, device)


def test_complex_rows_and_no_rows(on_cpu, random):
    x, index = values(random, (50, 2)), random.integers(4, size=50)
    found = ops.scatter_reduce(x.view("c8")[:, 0], index, 5, "mean", **on_cpu)
    assert_same(found[:, None].view("f4"), of_bins(x, index, 5, "mean"))
    for op in NAMES:
        assert_same(ops.scatter_reduce(x[:0], index[:0], 2, op, **on_cpu), of_bins(x[:0], index[:0], 2, op))
    assert ops.segment_reduce(x, index[:1], **on_cpu).shape == (0, 2)
    assert ops.segment_reduce(x[:, :0], np.arange(3), **on_cpu).shape == (2, 0)
    assert_same(ops.segment_softmax(x, index[:1], **on_cpu), np.zeros_like(x))


def test_inside_a_fused_function(random):
    @reducegen.fuse(device="cpu", arch="sm_75")
    def layer(h, weight, sources, offsets):
        messages = h[sources] * weight
        return ops.segment_reduce(messages, offsets) - ops.scatter_reduce(messages, sources, len(offsets) - 1, "max")

    offsets, count = ragged_offsets(random, short=10)
    h, weight, sources = values(random, (15, 2)), values(random, (count, 1)), random.integers(15, size=count)
    expected = of_segments(h[sources] * weight, offsets) - of_bins(h[sources] * weight, sources, 15, "max")
    assert_same(layer(h, weight, sources, offsets, out=np.zeros((2, 15), "f4").T), expected)
    reducegen.compile(layer.source(h, weight, sources, offsets), arch="sm_75").explain()


def test_the_examples(on_cpu, random):
    graph, embedding = (runpy.run_path(EXAMPLES / name) for name in ("graph_network.py", "embedding_gradient.py"))
    h, (sources, targets) = values(random, (20, 2)), np.sort(random.integers(20, size=(2, 50)))
    sources = random.permutation(sources)
    assert_same(graph["neighbours_mean"](h, targets, sources, **on_cpu), of_bins(h[targets], sources, 20, "mean"))
    weights = np.exp(h[sources] @ h[0]) * (targets == np.arange(20)[:, None])
    found = graph["attention"](h, h[0], sources, np.searchsorted(targets, np.arange(21)), **on_cpu)
    np.testing.assert_allclose(found, weights / weights.sum(1, keepdims=True).clip(1e-30) @ h[sources], atol=1e-6)
    grad = values(random, (5, 10, 2))
    found = embedding["embedding_gradient"](grad, sources.reshape(5, 10), 20, **on_cpu)
    assert_same(found, of_bins(grad.reshape(50, 2), sources, 20))


@pytest.mark.parametrize("name", ["gfx942", *ON_VULKAN])
def test_other_vendors(random, name):
    on = runner(name)
    offsets, count = ragged_offsets(random, 1500, 70)
    x, index = values(random, (count, 8)), skewed_index(random, count, 60)
    segment_reduce, scatter_reduce = (afresh(f, on.device, on.arch) for f in (ops.segment_reduce, ops.scatter_reduce))
    assert_same(segment_reduce(x[:, 0].copy(), offsets), of_segments(x[:, 0], offsets))
    for op in ("sum", "min"):
        assert_same(scatter_reduce(x, index, 60, op), of_bins(x, index, 60, op))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (ops.segment_reduce, ([0, 5, 4, 9],), "`offsets` goes backwards"),
        (ops.segment_reduce, ([-1, 5, 6, 9],), "`offsets` must hold numbers from 0"),
        (ops.segment_softmax, ([0, 5, 6, 10],), "`offsets` must hold numbers from 0"),
        (ops.segment_reduce, ([0.0, 9.0],), "`offsets` must be one axis of integers"),
        (ops.segment_reduce, (np.zeros(0, int),), "`offsets` is empty"),
        (ops.segment_reduce, ([0, 9], "add"), "`op` must be one of 'sum'"),
        (ops.scatter_reduce, ([0] * 8 + [3], 3), r"`index` must hold numbers in range\(3\)"),
        (ops.scatter_reduce, ([0] * 8 + [-1], 3, "max"), r"`index` must hold numbers in range\(3\)"),
        (ops.scatter_reduce, ([0] * 9, 0), r"`index` must hold numbers in range\(0\)"),
        (ops.scatter_reduce, ([0] * 8, 3), r"`index` has shape \(8,\), but `x` has 9 rows"),
        (ops.scatter_reduce, ([[0]] * 9, 3), "`index` must be one axis of integers"),
        (ops.scatter_reduce, ([0] * 9, 3.0), "`size` must be an int that is not negative, not a float"),
    ],
)
def test_bad_arguments(on_cpu, function, arguments, message):
    with pytest.raises(LaunchError, match=message):
        function(np.ones(9, "f4"), np.array(arguments[0]), *arguments[1:], **on_cpu)


def test_only_a_sum_is_exact(on_cpu):
    with pytest.raises(LaunchError, match="only a sum can be exact, but `op` is 'mean'"):
        ops.segment_reduce(np.ones(3), np.arange(2), "mean", exact=True, **on_cpu)


def test_what_a_gpu_does_with_bad_offsets_and_indices(random, monkeypatch):
    """The executor would report an access out of bounds, a race, or a read of what was never written."""
    monkeypatch.setattr(operations, "refuse_on_the_host", lambda *_: None)
    x, reduce = values(random, (1000, 8)), afresh(ops.segment_reduce)
    for swaps in (0, 1, 1, 1, 3, 3, 20):
        offsets = np.sort([-(2**40), *random.integers(-100, 1100, 10), 2**40])
        for pair in random.integers(12, size=(swaps, 2)):
            offsets[pair] = offsets[pair[::-1]]
        found, expected = reduce(x, offsets), of_segments(x, offsets.clip(0, 1000))
        assert ((found == expected).all(1) | ((found == 0).all(1) & (swaps > 0))).all()
    index = random.choice([-1, 0, 1, 2, 3, 2**32 + 1, -(2**63)], 1000)
    for op in ("sum", "max"):
        assert_same(afresh(ops.scatter_reduce)(x, index, 3, op), of_bins(x, index, 3, op))


@pytest.mark.gpu
@pytest.mark.parametrize(("count", "row", "size"), [(5_000_003, (), 1_000_003), (300_007, (64,), 20_011)])
def test_large_on_a_gpu(random, count, row, size):
    x, index = values(random, (count, *row)), skewed_index(random, count, size)
    index[::3] = random.integers(size, size=len(index[::3]))
    offsets, counts = np.searchsorted(np.sort(index), np.arange(size + 1)), (x * 1000).astype("i4")
    assert_same(ops.segment_reduce(x, offsets, device="cuda"), of_segments(x, offsets))
    whole = counts.astype("f4")  # whose sums are exact in f64
    for function, groups in ((ops.segment_reduce, (offsets,)), (ops.scatter_reduce, (index % 1000, 1000))):
        expected = (of_bins if groups[1:] else of_segments)(whole.astype("f8"), *groups).astype("f4")
        assert_same(function(whole, *groups, exact=True, device="cuda"), expected)
    for given, op in ((x, "sum"), (x, "max"), (counts, "sum")):
        assert_same(ops.scatter_reduce(given, index, size, op, device="cuda"), of_bins(given, index, size, op))


@pytest.mark.gpu
def test_graph_capture(random):
    torch = pytest.importorskip("torch")
    x, index = values(random, (100_000, 8)), skewed_index(random, 100_000, 5000)
    on_gpu, graph = [torch.tensor(array, device="cuda") for array in (x, index)], torch.cuda.CUDAGraph()
    ops.scatter_reduce(*on_gpu, 5000)
    with torch.cuda.graph(graph):
        y = ops.scatter_reduce(*on_gpu, 5000)
    for _ in range(2):
        index = skewed_index(random, 100_000, 5100)
        on_gpu[1].copy_(torch.tensor(index))
        graph.replay()
        assert_same(y.cpu().numpy(), of_bins(x, index, 5000))
