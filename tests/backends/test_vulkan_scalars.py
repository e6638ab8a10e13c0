"""Every scalar operation through a Vulkan driver, bit for bit, where Vulkan itself promises much less."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from oracle import COMBINE, DTYPES, INTEGERS, assert_same, hard_values
from support import Runner, per_thread
from vendors import ON_VULKAN, runner, validated

COUNT = 1 << 14


@pytest.fixture(params=ON_VULKAN)
def device(request):
    with np.errstate(all="ignore"):
        yield runner(request.param)


def check(device, inputs, expected):
    """`expected` maps each expression to its values."""
    names = {dtype: name for name, dtype in DTYPES.items()}
    body = "".join(f"let y{at} = {expression};" for at, expression in enumerate(expected))
    outputs = {f"y{at}": names[values.dtype] for at, values in enumerate(expected.values())}
    source = per_thread(body, {name: names[values.dtype] for name, values in inputs.items()}, outputs, 64)
    results = validated(device.compile(source)).k(*inputs.values())
    for result, expression in zip(results if len(expected) > 1 else [results], expected, strict=True):
        assert_same(result, expected[expression], expression)


def awkward_floats(type, seed, count=COUNT):
    """Exponents from the ends and the middle of the range, few set bits so that ties are common, and edge values."""
    random, limits = np.random.default_rng(seed), ml_dtypes.finfo(DTYPES[type])
    top, precision = 2 * limits.maxexp - 1, limits.nmant + 1
    centres = random.choice([0, 0, top // 4, top // 2, top // 2, top // 2 + precision, top], count)
    field = (centres + random.integers(-precision - 4, precision + 4, count)).clip(0, top - 1).astype("u8")
    fraction = random.integers(0, 1 << limits.nmant, count, "u8")
    cut = random.integers(0, precision, count, "u8")
    fraction = np.choose(random.integers(0, 4, count), [fraction, fraction >> cut, fraction >> cut << cut, ~cut])
    bits = random.integers(0, 2, count, "u8") << limits.bits - 1 | field << limits.nmant | fraction % 2**limits.nmant
    values = bits.astype(f"u{limits.bits // 8}").view(DTYPES[type])
    return np.where(random.random(count) < 0.2, random.permutation(hard_values(type, count, seed)), values)


def exact_fma(a, b, c):
    limits, result = np.finfo(a.dtype), np.where(np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0), c, a * b + c)
    for at in np.flatnonzero(np.isfinite(a) & np.isfinite(b) & np.isfinite(c) & (a != 0) & (b != 0)):
        total = Fraction(float(a[at])) * Fraction(float(b[at])) + Fraction(float(c[at]))
        size = abs(total.numerator).bit_length() - total.denominator.bit_length()
        unit = max(size, limits.minexp) - limits.nmant
        result[at] = math.copysign(np.ldexp(float(round(total / Fraction(2) ** unit)), unit), (total >= 0) - 0.5)
    return result


@pytest.mark.parametrize("type", ["f32", "f64"])
def test_float_arithmetic(device, type):
    a, b = awkward_floats(type, 0), awkward_floats(type, 1)
    a[:512] = b[:512] * b[:512]
    b[512:1024] = np.nextafter(a[512:1024], 0)
    expected = {"a + b": a + b, "a - b": a - b, "a * b": a * b, "a / b": a / b, "sqrt(a)": np.sqrt(a), "-a": -a}
    expected |= {"a * b + a": a * b + a, "a == b": a == b, "a != b": a != b, "a < b": a < b, "a >= b": a >= b}
    expected |= {f"{name}(a, b)": COMBINE[name](a, b) for name in ("min", "max", "nanmin", "nanmax")}
    expected |= {f"{name}(a)": getattr(np, name)(a) for name in ("abs", "floor", "ceil", "trunc", "round")}
    check(device, {"a": a, "b": b}, expected)


@pytest.mark.parametrize("type", ["f32", "f64"])
def test_fma_rounds_once(device, type):
    a, b, c = (awkward_floats(type, seed) for seed in range(3))
    c[::4] = -(a * b)[::4]
    c[1::8] = np.ldexp(a * b, np.random.default_rng(0).integers(-110, 56, COUNT))[1::8]
    check(device, {"a": a, "b": b, "c": c}, {"fma(a, b, c)": exact_fma(a, b, c)})


def saturated(values, type):
    limits = np.iinfo(DTYPES[type])
    return np.array([0 if x != x else int(min(max(x, limits.min), limits.max)) for x in values.tolist()], limits.dtype)


@pytest.mark.parametrize("type", ["f32", "f64"])
def test_conversions_from_floats(device, type):
    a = awkward_floats(type, 0, 4096)
    a[:1024] = np.ldexp(awkward_floats("f16", 1, 1024).astype(a.dtype), np.arange(1024) % 64)
    a[1024:1536] = awkward_floats("f16", 2, 512).astype(a.dtype) * (1 + 2.0**-11)
    a[1536:2048] = awkward_floats("f32", 3, 512).astype(a.dtype) * (1 + 2.0**-24)
    expected = {f"{name}(a)": saturated(a, name) for name in INTEGERS}
    expected |= {f"{name}(a)": a.astype("f4").astype(DTYPES[name]) for name in ("f16", "bf16", "f32")}
    check(device, {"a": a}, expected | {"f64(a)": a.astype("f8")})


def test_every_half_widens_exactly(device):
    bits = np.arange(1 << 16, dtype="u2")
    a, b = bits.view(DTYPES["f16"]), bits.view(DTYPES["bf16"])
    check(device, {"a": a, "b": b}, {"f32(a)": a.astype("f4"), "f32(b)": b.astype("f4"), "a * a": a * a})


@pytest.mark.parametrize("type", ["i8", "u16", "i32", "u32", "i64", "u64"])
def test_integers(device, type):
    random, bits = np.random.default_rng(0), 8 * DTYPES[type].itemsize
    a, b = (random.permutation(hard_values(type, 1024, seed)) for seed in range(2))
    a[:256] >>= random.integers(0, bits, 256).astype(a.dtype)
    a[256:320] = np.array((1 << bits - 2) + (1 << max(bits - 26, 0)) + 1, a.dtype)  # rounding twice goes wrong here
    b, k = np.where(b == 0, 1, b).astype(a.dtype), random.integers(0, bits + 3, 1024).astype(a.dtype)
    unsigned, remainder = a.view(f"u{a.itemsize}"), np.fmod(a, b)
    expected = {"a + b": a + b, "a * b": a * b, "a / b": (a - remainder) // b, "a % b": remainder, "abs(a)": abs(a)}
    expected |= {"a << k": a << k, "a >> k": a >> k, "a < b": a < b, "a <= b": a <= b, "min(a, b)": np.minimum(a, b)}
    expected |= {"popcount(a)": np.bitwise_count(unsigned).astype(a.dtype), "(a < b) != (a < k)": (a < b) != (a < k)}
    expected |= {"leading_zeros(a)": np.array([bits - x.bit_length() for x in unsigned.tolist()], a.dtype)}
    expected |= {f"{name}(a)": a.astype(DTYPES[name]) for name in ("u8", "i64", "f32", "f64")}
    check(device, {"a": a, "b": b, "k": k}, expected | {"f32(a < b)": (a < b).astype("f4")})


@pytest.mark.parametrize("type, body", [("f32", "exp(x) + log(x)"), ("f64", "exp(x)")])
def test_math_functions_have_the_bits_of_their_definitions(device, type, body):
    source, x = per_thread(f"let y = {body};", {"x": type}, {"y": type}), awkward_floats(type, 0, 1024)
    assert_same(device.compile(source).k(x), Runner("reference", device.arch).compile(source).k(x))


def test_approximations_and_fast_math_are_close(device):
    x = np.linspace(0.1, 3, 128, dtype="f4")
    expected = {
        "exp2": np.exp2(x),
        "log2": np.log2(x),
        "rcp": 1 / x,
        "rsqrt": x**-0.5,
        "sin": np.sin(x),
        "cos": np.cos(x),
    }
    body = "".join(f"let y{name} = fast_{name}(x) * x + x;" for name in expected)
    source = per_thread(body, {"x": "f32"}, {f"y{name}": "f32" for name in expected})
    for result, values in zip(validated(device.compile(source, fast_math=True)).k(x), expected.values(), strict=True):
        np.testing.assert_allclose(result, values * x + x, atol=2e-3)
