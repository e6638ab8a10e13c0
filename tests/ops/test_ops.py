import numpy as np
import pytest

import reducegen
from oracle import DTYPES, FLOATS, assert_same, hard_values
from reducegen import ops

TOLERANCES = {"f32": 2e-6, "f16": 1e-3, "bf16": 8e-3, "f64": 1e-14}


def normal(shape, type, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(DTYPES[type])


def softmax(x):
    with np.errstate(invalid="ignore"):
        e = np.exp(x - x.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)


def rms_norm(x, eps=1e-5):
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps)


def layer_norm(x, eps=1e-5):
    return rms_norm(x - x.mean(axis=-1, keepdims=True), eps)


@pytest.mark.parametrize(
    "type, shape, axis",
    [
        *((type, (3, 520), 1) for type in ("bool", "i8", "u32", "i64", "f16", "f64")),
        *(("f32", shape, -1) for shape in [(1,), (70, 3), (5, 8200)]),
        *(("bf16", shape, axis) for shape, axis in [((4, 130, 40), 1), ((1100, 2), 0), ((40, 501), None), ((), None)]),
    ],
)
@np.errstate(invalid="ignore")
def test_reductions_match_numpy(device, type, shape, axis):
    x = hard_values(type, int(np.prod(shape))).reshape(shape)
    exact = x.astype(np.float64) if type in FLOATS else x
    for name in ("argmin", "argmax"):
        assert_same(getattr(ops, name)(x, axis, device=device), getattr(np, name)(exact, axis), name)
    for name in ("min", "max"):
        actual = getattr(ops, name)(x, axis, keepdims=True, device=device)
        assert actual.dtype == x.dtype
        np.testing.assert_array_equal(
            actual.astype(exact.dtype), getattr(np, name)(exact, axis, keepdims=True), strict=True
        )
    if type in FLOATS:
        x = abs(normal(shape, type))
        np.testing.assert_allclose(
            ops.sum(x, axis, device=device).astype("f8"), x.astype("f8").sum(axis), TOLERANCES[type]
        )
    else:
        assert_same(ops.sum(x, axis, device=device), x.sum(axis))


def test_a_row_that_takes_a_cluster(device):
    x = normal((2, 2**19 + 4), "f32")
    assert ops.argmax(x, 1, device=device).tolist() == x.argmax(axis=1).tolist()


def test_inputs_that_other_libraries_got_wrong(device):
    def of(name, values, type, **options):
        return getattr(ops, name)(np.array(values, DTYPES[type]), device=device, **options).tolist()

    assert [of("argmax", values, "f32") for values in ([np.nan, np.inf], [np.inf, np.nan], [0, 1, 1, 1])] == [0, 1, 1]
    assert of("argmax", [-np.inf] * 3, "f32") == 0
    assert of("max", [1, 0x80000000], "u32") == 0x80000000
    assert of("min", [np.inf] * 10, "f32") == np.inf
    assert of("sum", np.zeros((1, 0)), "f32", axis=1) == [0]
    assert of("sum", np.zeros((0, 5)), "f32", axis=1) == []
    assert of("sum", np.zeros((0, 2)), "i32", axis=0) == [0, 0]
    assert ops.softmax(np.zeros((3, 0), "f4"), device=device).shape == (3, 0)


@pytest.mark.parametrize(
    "type, shape",
    [
        ("f32", (7,)),
        ("f32", (2, 3, 1000)),
        ("bf16", (70, 32)),
        ("f16", (3, 1030)),
        ("f32", (2, 6148)),
        ("bf16", (2, 8192)),
        ("bf16", (2, 40_000)),
        ("f16", (2, 300_000)),
    ],
)
def test_normalisations_match_numpy(device, type, shape):
    x, weight, bias = (
        normal(shape, type) + DTYPES[type].type(3),
        normal(shape[-1], type, 1),
        normal(shape[-1], "f32", 2),
    )
    wide, gain = x.astype("f8"), weight.astype("f8")
    for actual, expected, floor in [
        (ops.softmax(x, device=device), softmax(wide), 1e-7 * (type == "f16")),
        (ops.rms_norm(x, weight, 0.5, device=device), rms_norm(wide, 0.5) * gain, 1e-7),
        (ops.layer_norm(x, weight, bias, device=device), layer_norm(wide) * gain + bias, 1e-5),
    ]:
        assert (actual.dtype, actual.shape) == (x.dtype, x.shape)
        np.testing.assert_allclose(actual.astype("f8"), expected, TOLERANCES[type], floor)


@pytest.mark.parametrize("cols", [24, 40_000])
def test_softmax_of_masked_huge_and_invalid_rows(device, cols):
    x = normal((5, cols), "bf16").astype("f4")
    x[0, 3:], x[1], x[2, 5], x[3, 1], x[4, :2] = -np.inf, -np.inf, np.nan, np.inf, (3e38, -3e38)
    actual = ops.softmax(x.astype(DTYPES["bf16"]), device=device)
    np.testing.assert_allclose(actual.astype("f8"), softmax(x.astype("f8")), TOLERANCES["bf16"])


@pytest.mark.parametrize("cols", [1000, 20_001])
def test_layer_norm_keeps_a_small_variance_beside_a_large_mean_or_an_odd_start(device, cols):
    x = normal((4, cols), "f32")
    x[0], x[1, :16], x[2] = x[0] + 1000, 30, 0.1
    actual, expected = ops.layer_norm(x, device=device), layer_norm(x.astype("f8"))
    np.testing.assert_allclose(actual[0], expected[0], atol=1e-3)
    np.testing.assert_allclose(actual[1:], expected[1:], 1e-6, 1e-5)


def test_a_rows_bits_do_not_depend_on_its_batch_or_layout(device):
    x = normal((37, 1000), "f32")
    for operation in (ops.softmax, ops.layer_norm, lambda x, device: ops.sum(x, -1, device=device)):
        whole = operation(x, device=device)
        assert_same(operation(x[20:21], device=device), whole[20:21])
        assert_same(operation(np.asfortranarray(x), device=device), whole)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: ops.max(np.zeros((3, 0), "f4"), 1), "no elements"),
        (lambda: ops.sum(np.zeros(3, "f4"), 1), "axis 1 is out of range"),
        (lambda: ops.sum(np.zeros((3, 3), "f4"), (0, -2)), "names an axis twice"),
        (lambda: ops.sum([1, 2]), "`x` must be an array"),
        (lambda: ops.max(np.zeros(3, complex)), "complex128"),
        (lambda: ops.softmax(np.zeros(3, "i4")), "takes f32, f16 and bf16"),
        (lambda: ops.rms_norm(np.zeros(3, "f4"), np.zeros(4, "f4")), r"`weight` has shape \(4,\)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(reducegen.LaunchError, match=message):
        call()
