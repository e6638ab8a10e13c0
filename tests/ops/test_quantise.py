import numpy as np
import pytest

from oracle import DTYPES, FP8, assert_same
from reducegen import LaunchError, ops

E4M3, E5M2 = FP8.values()
GREATEST = {np.dtype(np.int8): 127, E4M3: 448, E5M2: 57344}


@np.errstate(all="ignore")
def quantised(x, dtype, group):
    """A group at a time, by the manual's formula."""
    q, scales = [], []
    for run in np.split(x.astype(np.float32), range(group, x.shape[-1], group), -1):
        magnitude = abs(run).max(-1, keepdims=True)
        scales.append(np.where(np.isfinite(magnitude), np.maximum(magnitude / GREATEST[dtype], 2.0**-126), np.nan))
        scaled = run * (1 / scales[-1])
        q.append((np.nan_to_num(np.rint(scaled)) if dtype == np.int8 else scaled).astype(dtype))
    return np.concatenate(q, -1), np.concatenate(scales, -1)


def hard_rows(type):
    x = np.random.default_rng(0).standard_normal((8, 96)).clip(-3, 3) * np.c_[[1, 0, 1e-40, 1e-37, 1e38, 1, 1, 0]]
    x[5, 3], x[6, 70], x[7] = np.nan, -np.inf, np.append(np.arange(95) - 47.5, 127)  # the last has ties
    return x.astype(DTYPES[type]).reshape(2, 4, 96)


@pytest.mark.parametrize(
    ("type", "dtype", "group"),
    [("f32", "i1", None), ("bf16", E4M3, None), ("f32", E5M2, 32), ("bf16", "i1", 40)],
    ids=str,
)
def test_hard_rows(type, dtype, group, device):
    x = hard_rows(type)
    for result, expected in zip(
        ops.quantise(x, dtype, group, device=device), quantised(x, np.dtype(dtype), group or 96), strict=True
    ):
        assert_same(result, expected)


def test_the_result_is_within_half_a_step(device):
    x = hard_rows("f32")
    q, scales = ops.quantise(x, "i1", device=device)
    is_finite = np.isfinite(x).all(-1)
    assert (abs(q * scales.astype(np.float64) - x) <= 0.5001 * scales)[is_finite].all()
    assert np.isnan(q * scales)[~is_finite].all()


@pytest.mark.parametrize("group", [None, 128])
def test_it_is_one_launch(group, monkeypatch):
    monkeypatch.setenv("REDUCEGEN_ARCH", "sm_90")
    assert len(ops.quantise.explain(np.empty((4096, 4096), DTYPES["bf16"]), E4M3, group)) == 1


def test_empty_rows():
    q, scales = ops.quantise(np.ones((3, 0), np.float32), np.int8, 4)
    assert (q.shape, scales.shape) == ((3, 0), (3, 0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(4, np.int32), np.int8), "`x` must hold rows of floats, not int32"),
        ((np.ones(4), np.uint8), "`dtype` must be int8, float8_e4m3fn or float8_e5m2, not uint8"),
        ((np.ones(4), np.int8, 0), "`group` must be None, or an int of at least 1"),
        ((np.ones(4), np.int8, 2.0), "`group` must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(LaunchError, match=message):
        ops.quantise(*arguments)
