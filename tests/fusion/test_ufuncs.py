"""Every ufunc that can be traced gives NumPy's type, and its value on hard inputs."""

import numpy as np
import pytest

from oracle import DTYPES, hard_values
from reducegen import CompileError, fuse
from reducegen.fusion.trace.array import HANDLERS

UFUNCS = sorted((key for key in HANDLERS if isinstance(key, np.ufunc) and not key.signature), key=str)
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, 7.25, 1e-30, 90, -1e30, np.inf, -np.inf, np.nan]


def operands(type, count):
    """For two operands, every pair."""
    if type.startswith("f"):
        values = np.array([*SPECIAL, *np.random.default_rng(0).normal(size=6)], DTYPES[type])
    else:
        values = np.concatenate([hard_values(type, 12), np.array([0, 1, 2, 3, 7]).astype(DTYPES[type])])
    return [values] if count == 1 else [values[:, None], values]


def results_of(ufuncs, *arrays):
    parts = []
    for ufunc in ufuncs:
        given = [arrays[0], arrays[1] & 7] if ufunc is np.power and arrays[0].dtype.kind in "iub" else arrays
        results = ufunc(*given)
        parts += [(ufunc.__name__, part) for part in (results if isinstance(results, tuple) else [results])]
    return parts


def has_loop(ufunc, dtype):
    try:
        result = ufunc.resolve_dtypes((dtype,) * ufunc.nin + (None,) * ufunc.nout)[-1]
    except TypeError:
        return False
    if ufunc is np.reciprocal:  # of an integer 0, NumPy's depends on the processor
        return dtype.kind == "f"
    return dtype.kind == "f" or result.kind != "f" or ufunc in (np.divide, np.sqrt)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("type", ["f32", "f64", "i8", "u32", "i64", "bool"])
@np.errstate(all="ignore")
def test_each_ufunc(nvidia, type, count):
    ufuncs = tuple(ufunc for ufunc in UFUNCS if ufunc.nin == count and has_loop(ufunc, DTYPES[type]))
    arrays = operands(type, count)
    actual = fuse(results_of, **nvidia)(ufuncs, *arrays)
    assert len(actual) >= 10
    for (name, ours), (_, theirs) in zip(actual, results_of(ufuncs, *arrays), strict=True):
        assert ours.dtype == theirs.dtype, name
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, name)
            continue
        limits = np.finfo(theirs.dtype)
        np.testing.assert_allclose(ours, theirs, 8 * limits.eps, limits.eps * name.startswith("logadd"), err_msg=name)
        is_zero = (theirs == 0) & (name not in ("maximum", "minimum", "fmax", "fmin"))  # NumPy leaves those open
        np.testing.assert_array_equal(np.signbit(ours[is_zero]), np.signbit(theirs[is_zero]), name)


def test_promotion_is_numpys():
    def mixed(*arrays):
        return [a + b for a in arrays for b in (*arrays, 2, 0.5, np.float32(2))]

    arrays = [np.ones(1, DTYPES[type]) for type in ("bool", "i8", "u8", "i32", "u64", "f16", "f32")]
    assert [(y.dtype, y[0]) for y in fuse(mixed, device="cpu")(*arrays)] == [(y.dtype, y[0]) for y in mixed(*arrays)]


@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_halves_are_rounded_only_at_astype_and_at_the_end(type):
    @fuse(device="cpu")
    def both(x, tiny):
        return x + tiny - x, (x + tiny).astype(x.dtype) - x, x * np.float32(1)

    x, tiny = np.array([1], DTYPES[type]), np.array([2**-12], DTYPES[type])
    assert [(y.dtype, y[0]) for y in both(x, tiny)] == [(x.dtype, 2**-12), (x.dtype, 0), (np.float32, 1)]


def test_a_ufunc_with_no_loop_for_the_type_is_refused():
    with pytest.raises(CompileError, match=r"`np.bitwise_and` does not take float32 and int"):
        fuse(lambda x: x & 1, device="cpu")(np.ones(3, "f4"))
