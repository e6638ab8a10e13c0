"""Statistics neither cancel nor overflow where the true result is finite. The oracle is exact, or in long double."""

import statistics
from fractions import Fraction

import numpy as np
import pytest

from fused_cases import laid_out, tree
from oracle import DTYPES, assert_same
from reducegen import LaunchError, ops


def hard_rows(type):
    """Far from zero, near the greatest float, near the least, and with an outlier first."""
    limits, noise = np.finfo(DTYPES[type]), np.random.default_rng(0).standard_normal((5, 301))
    noise[4, 0] = 1e4
    scales = [[1], [limits.max / 100], [limits.tiny * 1e3], [np.sqrt(limits.max) / 4], [1]]
    return (noise * scales + [[0.01 / limits.eps], [0], [0], [0], [0]]).astype(DTYPES[type])


@pytest.mark.parametrize("type", ["f32", "f64"])
@np.errstate(over="ignore", under="ignore")
def test_spreads_and_norms(device, type):
    x, tolerance = hard_rows(type), 6 * np.finfo(DTYPES[type]).eps
    deviations = np.array([statistics.pstdev(map(Fraction, row.tolist())) for row in x], np.longdouble)
    wide = x.astype(np.longdouble)
    np.testing.assert_allclose(ops.std(x, 1, device=device), deviations.astype(x.dtype), tolerance)
    np.testing.assert_allclose(ops.var(x.T, 0, device=device), (deviations**2).astype(x.dtype), tolerance)
    np.testing.assert_allclose(ops.norm(x, 1, device=device), np.sqrt((wide**2).sum(1)).astype(x.dtype), tolerance)
    rms, centred = np.sqrt((wide**2).mean(1, keepdims=True)), wide - wide[:, :1]
    np.testing.assert_allclose(ops.rms_norm(x, eps=0.0, device=device), (wide / rms).astype(x.dtype), tolerance)
    expected = (centred - centred.mean(1, keepdims=True)) / deviations[:, None]
    np.testing.assert_allclose(
        ops.layer_norm(x, eps=0.0, device=device), expected.astype(x.dtype), tolerance, tolerance
    )


def test_constant_rows(device):
    assert not ops.layer_norm(np.full((2, 1000), 98765.43, "f4"), device=device).any()
    assert not ops.var(np.full(1000, 3e38, "f4"), device=device)
    np.testing.assert_allclose(ops.rms_norm(np.full((2, 384), 2e18, "f4"), device=device), 1, 2e-7)


def test_a_long_sum_does_not_drift(device):
    columns = 32 if device == "cuda" else 2
    x = np.broadcast_to(np.full(columns, 0.1, "f4"), (1_000_000, columns))
    total = ops.sum(x.copy(), 0, device=device)
    assert_same(total, tree(x.T))
    assert abs(total - 100_000).max() < 0.05


@pytest.mark.parametrize("type", ["f32", "f64"])
def test_logsumexp(device, type):
    inf, nan = np.inf, np.nan
    x = [
        [1e30, 1e30, 0],
        [-1e4, -1e4, -inf],
        [0, -40, -inf],
        [-inf] * 3,
        [inf, inf, 1],
        [1, nan, inf],
        [-inf, -inf, nan],
    ]
    expected = np.array([1e30, -1e4 + np.log(2), np.exp(-40.0), -inf, inf, nan, nan], DTYPES[type])
    actual = ops.logsumexp(np.array(x, DTYPES[type]), 1, device=device)
    np.testing.assert_allclose(actual, expected, 4 * np.finfo(DTYPES[type]).eps, strict=True)
    assert ops.logsumexp(np.zeros(0, "f4"), device=device) == -inf


@pytest.mark.parametrize("name", ["var", "norm", "logsumexp", "mean", "log_softmax"])
def test_the_bits_do_not_depend_on_the_batch_axis_or_layout(device, name):
    rng, function = np.random.default_rng(1), getattr(ops, name)
    x = rng.standard_normal((3, 701)).astype("f4")
    whole = function(x, 1, device=device)
    assert_same(function(x[1], 0, device=device), whole[1])
    assert_same(function(laid_out(rng, x.T.copy()), 0, device=device).T, whole)


def test_complex_arrays(device):
    rng = np.random.default_rng(2)
    z, w = (rng.standard_normal((2, 9, 14)) + 1j * rng.standard_normal((2, 9, 14))).astype("c8")
    assert ops.sum(z.T, 1, device=device).tobytes() == tree(z.T).tobytes()
    for actual, expected in [
        (ops.mean(z, device=device), z.mean()),
        (ops.norm(z, 1, device=device), np.linalg.norm(z, axis=1)),
        (ops.vecdot(z, w, device=device), np.vecdot(z, w)),
        (ops.vecdot(z.real, w, 0, device=device), np.vecdot(z.real, w, axis=0)),
    ]:
        np.testing.assert_allclose(actual, expected, 1e-5, strict=True)


@pytest.mark.parametrize("ord", [0, 1, 0.5, -2, np.inf, -np.inf])
def test_other_norms(device, ord):
    x = np.random.default_rng(3).standard_normal((3, 10)) * [[1], [1e300], [1e-300]]
    expected = np.linalg.norm(x.astype(np.longdouble), ord, 1).astype("f8")
    np.testing.assert_allclose(ops.norm(x, 1, ord, device=device), expected, 1e-14)


def test_a_combiner_of_ones_own(device):
    x = np.random.default_rng(4).integers(0, 9, (4, 45))
    last_odd = ops.reduce(lambda a, b: np.where(b % 2 == 1, b, a), x, 0, 1, device=device)
    assert last_odd.tolist() == [row[row % 2 == 1][-1] for row in x]
    assert ops.reduce(np.minimum, x[:, :0], 99, 1, device=device).tolist() == [99] * 4
    with pytest.raises(LaunchError, match="`identity` must be 2 number"):
        ops.reduce(lambda a, b: a, (x, x), 0, device=device)
