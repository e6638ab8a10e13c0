"""Element i of a scan has the bits of the tree over elements 0 to i, under every schedule."""

import runpy

import numpy as np
import pytest

from fused_cases import SCALE, compose, compose_stacked, laid_out, random_schedules, random_shape, tree
from oracle import DTYPES, assert_same
from reducegen import LaunchError, fuse, ops
from reducegen.fusion import choose
from reducegen.fusion.schedules.schedule import Schedule as Tiling
from reducegen.sim import Schedule, scheduled
from support import EXAMPLES


def prefixes(x, axis=-1, combine=np.add, reverse=False):
    """The upper half takes the lower half's total on its left."""
    if reverse or axis != -1:
        turned = np.moveaxis(np.flip(x, axis) if reverse else x, axis, -1)
        result = np.moveaxis(prefixes(turned, -1, combine), -1, axis)
        return np.flip(result, axis) if reverse else result
    x, half = x.copy(), 1
    while half < x.shape[-1]:
        (upper,) = np.nonzero(np.arange(x.shape[-1]) & half)
        x[..., upper] = combine(x[..., upper // half * half - 1], x[..., upper])
        half *= 2
    return x


def shifted(totals, axis, first, reverse):
    result = np.roll(totals, -1 if reverse else 1, axis)
    np.moveaxis(result, axis, 0)[-reverse] = first
    return result


def test_the_oracle_is_the_contracts():
    x = np.random.default_rng(0).standard_normal(100).astype("f4")
    assert prefixes(x).tolist() == [tree(x[: at + 1]) for at in range(100)]


def floats(x, axis, reverse):
    return ops.cumsum(x * 3, axis, reverse=reverse) - x, ops.cumsum(x, axis, True, reverse)


def unordered(x, axis, reverse):
    return ops.cummax(x, axis, True, reverse), ops.cumsum((x * 99).astype("i2"), axis, reverse=reverse)


def recurrence(x, axis, reverse):
    return ops.scan(compose, (x * 0.01 + 1, x), (1, 0), axis, reverse)


def expected_of(function, x, axis, reverse):
    wide = x.astype("f4") if x.itemsize == 2 else x
    if function is floats:
        results = (
            prefixes(wide * 3, axis, reverse=reverse) - wide,
            shifted(prefixes(wide, axis, reverse=reverse), axis, 0, reverse),
        )
    elif function is unordered:
        tops = shifted(prefixes(wide, axis, np.maximum, reverse), axis, -np.inf, reverse)
        return tops.astype(x.dtype), prefixes((wide * 99).astype("i2").astype("i8"), axis, reverse=reverse)
    else:
        results = prefixes(np.stack([wide * 0.01 + 1, wide]), axis + 1, compose_stacked, reverse)
    return [result.astype(x.dtype) for result in results]


def check(rng, shape, options):
    function, axis = (floats, unordered, recurrence)[rng.integers(3)], int(rng.integers(len(shape)))
    axis, reverse = int(np.argmax(shape)) if rng.random() < 0.5 else axis, bool(rng.random() < 0.3)
    x = rng.standard_normal(shape).astype(DTYPES[rng.choice(["f32", "f32", "bf16", "f64"])])
    results = fuse(function, **options)(laid_out(rng, x), axis, reverse)
    for result, expected in zip(results, expected_of(function, x, axis, reverse), strict=True):
        assert_same(result, expected, f"{function.__name__} of {x.dtype}{shape} along {axis}")


@pytest.mark.parametrize("seed", range(24 * SCALE))
def test_forced_schedules(nvidia, seed):
    with random_schedules(rng := np.random.default_rng(seed)):
        check(rng, random_shape(rng, 1500), nvidia)


@pytest.mark.parametrize("seed", range(100, 100 + 5 * SCALE))
def test_other_vendors(other_vendor, seed):
    with random_schedules(rng := np.random.default_rng(seed)):
        check(rng, random_shape(rng, 1500), other_vendor)


@pytest.mark.parametrize("shape", [(20_001,), (3, 1000), (900, 40), (9000, 3), (5, 7)])
def test_chosen_schedules(nvidia, shape):
    check(np.random.default_rng(shape), shape, nvidia)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(12 * SCALE))
def test_large_arrays(seed):
    rng = np.random.default_rng(seed)
    check(rng, [(3_000_000,), (2_500_001,)][seed] if seed < 2 else random_shape(rng, 4_000_000), {"device": "cuda"})


@pytest.mark.parametrize("shape", [(12_000,), (1200, 9)])
def test_blocks_may_start_in_any_order(shape):
    x, function = np.random.default_rng(0).random(shape, "f4"), fuse(lambda x: x.cumsum(0), device="cpu", arch="sm_90")
    assert function.explain(x)[-1]["chunks"] > 2
    for seed in range(6):
        with scheduled([Schedule(seed, resident=2)]):
            assert_same(function(x), prefixes(x, 0))


@pytest.mark.parametrize(
    ("function", "length", "tiling"),
    [
        (floats, 33_000, {"threads": 32}),  # three digits of chunks
        (recurrence, 4_500, {"threads": 64, "shares": 2}),
        (lambda x, *_: (x.cumsum(),), 17_003, {"threads": 64, "shares": 2, "depth": 2, "vector": 2, "is_ragged": True}),
    ],
)
def test_chunks_past_a_subgroups_worth(nvidia, monkeypatch, function, length, tiling):
    usual, forced = choose.choose, Tiling("rows", lanes=32, reason="forced", **tiling)
    monkeypatch.setattr(choose, "choose", lambda nest, machine: forced if nest.group.is_scan else usual(nest, machine))
    x = np.random.default_rng(length).standard_normal(length, "f4")
    expected = expected_of(function, x, 0, False) if function in (floats, recurrence) else [prefixes(x)]
    for result, wanted in zip(fuse(function, **nvidia)(x, 0, False), expected, strict=True):
        assert_same(result, wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(40_000_003,), (1 << 25,), (3000, 1024), (70_000, 64), (1001, 2051)])
def test_large_cumulative_sums(shape):
    x = np.random.default_rng(shape).standard_normal(shape, "f4")
    totals = ops.cumsum(x, 0, device="cuda")
    for at in (*np.random.default_rng(0).integers(len(x), size=12), *range(len(x) - 4, len(x))):
        assert_same(totals[at], tree(x[: at + 1].T))
    whole = (x * 4).astype("i4")
    assert np.array_equal(ops.cumsum(whole, 0, dtype="i4", device="cuda"), whole.cumsum(0))


@pytest.mark.gpu
@pytest.mark.parametrize(("shape", "axis"), [((1100, 17_001), 1), ((300, 10_001), 1), ((300, 16_411), 0)])
@pytest.mark.parametrize(
    ("function", "type"), [(floats, "f32"), (floats, "bf16"), (recurrence, "f32"), (unordered, "f64")]
)
def test_large_arrays_with_rows_of_odd_length(shape, axis, function, type):
    x = np.random.default_rng(shape).standard_normal(shape, "f4").astype(DTYPES[type])
    results = fuse(function, device="cuda")(x, axis, False)
    some = (slice(None),) * (1 - axis) + (np.r_[:70, -70:0],)
    for result, expected in zip(results, expected_of(function, x[some], axis, False), strict=True):
        assert_same(result[some], expected)


def test_numpys_functions_and_what_is_built_on_them(nvidia):
    def function(x, k):
        sums = np.cumsum(x, 1)
        return (
            *(np.cumsum(x), k.cumprod(0), np.cumsum(k, dtype="i1"), np.nancumsum(np.where(x > 1, np.nan, x), 0)),
            *(
                np.cumulative_sum(k, axis=1, include_initial=True),
                np.maximum.accumulate(k),
                np.logaddexp.accumulate(x, 1),
            ),
            *(np.logical_and.accumulate(k > 0, 1), np.bitwise_xor.accumulate(k, 1), x[:1].cumsum(0), x[:0].cumsum(1)),
            *(
                sums / sums[:, -1:],
                sums.cumsum(1),
                sums.cumsum(0).T,
                sums.max(1),
                (x / x.sum(1, keepdims=True)).cumsum(1),
            ),
        )

    rng = np.random.default_rng(0)
    arrays = rng.random((3, 6)) * 2, rng.integers(0, 99, (3, 6), "u1")
    for at, (ours, theirs) in enumerate(zip(fuse(function, **nvidia)(*arrays), function(*arrays), strict=True)):
        np.testing.assert_allclose(ours, theirs, 1e-14, err_msg=str(at), strict=True)


def test_maps_fuse_with_a_scan():
    x = np.empty((10_000, 1024), "f4")
    function = fuse(
        lambda x: (np.exp(ops.cumsum(np.log(x), 1, True, True)) * x, x.cumprod(1)[:, ::-1] > 0), device="cpu"
    )
    launches = function.explain(x)
    assert [launch["schedule"] for launch in launches] == ["scan rows"] * 2
    assert sum(launch["bytes"] for launch in launches) == 3.25 * x.nbytes


def test_special_values():
    inf, nan, options = np.inf, np.nan, {"device": "cpu"}
    assert_same(ops.cumsum(np.array([-0.0, -0.0, inf, -inf, 1]), **options), np.array([-0.0, -0.0, inf, nan, nan]))
    assert_same(ops.cumsum(np.array([-0.0, -0.0]), exclusive=True, **options), np.array([0.0, -0.0]))
    assert_same(ops.cummin(np.array([2, 1, nan, 0]), **options), np.array([2, 1, nan, nan]))
    actual = ops.logcumsumexp(np.array([-inf, 1e4, 1e4, inf, 0]), exclusive=True, **options)
    np.testing.assert_allclose(actual, [-inf, -inf, 1e4, 1e4 + np.log(2), inf], 1e-15)
    assert ops.cumsum(np.ones((2, 2, 2), bool), (0, 2), **options).tolist() == [[[1, 2]] * 2, [[3, 4]] * 2]
    with pytest.raises(LaunchError, match="`exclusive` must be True or False"):
        ops.cumsum(np.ones(3), 0, "f4", **options)


def test_a_total_whose_bits_are_all_set_is_passed_on(nvidia):
    """On a board of f32 its complement would say that it is not there yet."""
    x = np.arange(12_000, dtype="f4")
    x.view("u4")[:9000] = 0xFFFFFFFF
    latest = fuse(lambda x: ops.scan(lambda a, b: np.where(b == 0, a, b), x, 0), **nvidia)
    assert latest.explain(x)[-1]["chunks"] > 2
    assert_same(latest(x), x)


def test_the_state_space_example(nvidia, monkeypatch):
    monkeypatch.setenv("REDUCEGEN_ARCH", nvidia["arch"])
    states, rng = runpy.run_path(EXAMPLES / "state_space.py")["states"], np.random.default_rng(0)
    (x, step), a, h = rng.random((2, 2, 70, 5)), -rng.random(5), 0
    actual = states(x, step, a, device=nvidia["device"])
    for t in range(70):
        h = np.exp(step[:, t] * a) * h + step[:, t] * x[:, t]
        np.testing.assert_allclose(actual[:, t], h, 1e-13)
