"""The scalar math functions, against wider arithmetic. REDUCEGEN_MATH_SAMPLES sets the length of the sweeps."""

import math
import os
import re
from fractions import Fraction
from functools import cache

import ml_dtypes
import mpmath
import numpy as np
import pytest

import reducegen
from oracle import DTYPES, FLOATS, assert_same
from reducegen.backends.nvptx import ptxas
from reducegen.targets import find_target
from support import ROOT, Runner

SAMPLES = int(os.environ.get("REDUCEGEN_MATH_SAMPLES", "256"))
FEW = SAMPLES // 8  # for the ends of the range, where the simulator's f64 fma is slow
ULP_BOUNDS = {
    **dict.fromkeys(("exp", "exp2", "tanh", "log", "log1p", "pow", "sin", "cos", "tan"), 1.0),
    **dict.fromkeys(("expm1", "log2", "log10", "erf"), 1.25),
    "rsqrt": 1.5,
}
UNARY = tuple(name for name in ULP_BOUNDS if name != "pow")
CALLS = {name: f"{name}(x)" for name in UNARY} | {"pow": "pow(x, y)"}
REFERENCE = Runner("reference", "sm_80")

each_precision = pytest.mark.parametrize("type", ["f32", "f64"])


@pytest.fixture(autouse=True)
def quiet_floating_point():
    with np.errstate(all="ignore"):
        yield


def source(type, *expressions):
    """A kernel with a row of results for each expression of x, y and z."""
    return f"""
        kernel k(xs: {type}[n], ys: {type}[n], zs: {type}[n], results: out {type}[{len(expressions)}, n])
        grid(ceil_div(n, 128)) block(128) {{
            let i = global_id.x;
            if i < n {{
                let (x, y, z) = (xs[i], ys[i], zs[i]);
                {" ".join(f"results[{row}, i] = {expression};" for row, expression in enumerate(expressions))}
            }}
        }}"""


@cache
def compiled(on, type, *expressions, **options):
    return on.compile(source(type, *expressions), **options)


def evaluate(on, type, expressions, *arguments, **options):
    x, y, z = (np.ascontiguousarray(array, DTYPES[type]) for array in (arguments * 3)[:3])
    return compiled(on, type, *expressions, **options).k(x, y, z)


def call(on, name, type, *arguments, **options):
    return evaluate(on, type, [CALLS[name]], *arguments, **options)[0]


def erf(x):
    if x.dtype == np.float64:
        return np.vectorize(math.erf)(x)
    with mpmath.workprec(80):
        exact = [mpmath.erf(float(value)) if 2.0**-40 < abs(value) < 7 else None for value in x]
        close = [0 if value is None else np.longdouble(str(value)) for value in exact]
    slope = np.longdouble("1.1283791670955125738961589")
    return np.where(abs(x) <= 2.0**-40, x * slope, np.where(abs(x) < 7, close, np.sign(x)))


def truth(name, *arguments):
    """With at least 11 more bits than the arguments have."""
    wide = np.longdouble if arguments[0].dtype == np.float64 else np.float64
    if wide is np.longdouble and np.finfo(wide).nmant < 63:
        pytest.skip("needs an extended long double")
    function = {"erf": erf, "rsqrt": lambda x: 1 / np.sqrt(x)}.get(name) or getattr(np, name)
    return function(*(argument.astype(wide) for argument in arguments))


def ulp_errors(actual, exact):
    """In units of the spacing at the exact value. Infinity counts as the step after the largest number."""
    limits = ml_dtypes.finfo(actual.dtype)
    one = exact.dtype.type(1)
    beyond = np.ldexp(one, limits.maxexp)
    actual, exact = np.clip(actual.astype(exact.dtype), -beyond, beyond), np.clip(exact, -beyond, beyond)
    exponent = np.frexp(np.clip(abs(exact), float(limits.tiny), float(limits.max)))[1]
    errors = abs(actual - exact) / np.ldexp(one, exponent - 1 - limits.nmant)
    return np.where(np.isnan(actual) & np.isnan(exact), 0, np.nan_to_num(errors, nan=np.inf))


def assert_within(bound, name, actual, *arguments):
    errors = ulp_errors(actual, truth(name, *arguments))
    worst = errors.argmax()
    report = f"{name} {actual.dtype}: {errors[worst]:.3f} ulp at {[float(x[worst]) for x in arguments]}"
    print(report)
    assert errors[worst] <= bound, report


def any_bits(random, type, count):
    return np.frombuffer(random.bytes(count * DTYPES[type].itemsize), DTYPES[type])


def edges(type):
    limits = ml_dtypes.finfo(DTYPES[type])
    sizes = np.array([0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 2.5, 3, limits.max, np.inf], DTYPES[type])
    return np.concatenate([sizes, -sizes, np.array([np.nan], DTYPES[type])])


def all_pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def unary_arguments(type):
    random, limits = np.random.default_rng(1), np.finfo(DTYPES[type])
    extremes = np.array([limits.max, limits.tiny, limits.smallest_subnormal], np.float64)
    thresholds = np.array([*np.log(extremes), *np.log2(extremes), 1, -1, 0.5**0.5, 2**0.5, 2.0**16, 2.0**40])
    nudges = random.uniform(-1, 1, SAMPLES) * 2 ** random.uniform(-limits.nmant, -2, SAMPLES)
    parts = [
        any_bits(random, type, FEW),
        random.uniform(1, 2, SAMPLES) * 2.0 ** random.integers(0, limits.maxexp - 1, SAMPLES),
        random.uniform(-1, 3, SAMPLES),
        random.uniform(-20, 20, SAMPLES),
        random.uniform(-1.2, 1.2, SAMPLES) * limits.maxexp,
        random.uniform(-1, 1, SAMPLES) * 2 ** random.uniform(-60, 60, SAMPLES),
        random.uniform(-2, 2, FEW) * float(limits.tiny),
        random.choice(thresholds, SAMPLES) * (1 + nudges),
        np.round(2 ** random.uniform(0, 44, SAMPLES)) * (np.pi / 2),
        # The f32 and the f64 that lie closest to a multiple of pi/2.
        np.array([math.ldexp(16367173, 72), math.ldexp(6381956970095103, 797)]),
        edges(type),
    ]
    return (np.concatenate([part.astype(DTYPES[type]) for part in parts]),)


def power_arguments(type):
    """Most exponents are chosen to spread the results over the whole range."""
    random, limits = np.random.default_rng(2), np.finfo(DTYPES[type])
    near_one = 1 + random.uniform(-1, 1, SAMPLES) * 2 ** random.uniform(-limits.nmant, -1, SAMPLES)
    x = np.concatenate([abs(any_bits(random, type, SAMPLES)), random.uniform(0.5, 2, 3 * SAMPLES), near_one])
    x = x.astype(DTYPES[type])
    y = (random.uniform(-1.2, 1.05, len(x)) * limits.maxexp / np.log2(x)).astype(x.dtype)
    wild_x, wild_y = any_bits(random, type, 2 * FEW).reshape(2, -1)
    return np.concatenate([x, -x, wild_x]), np.concatenate([y, np.round(y), wild_y])


def arguments_of(name, type):
    return power_arguments(type) if name == "pow" else unary_arguments(type)


@each_precision
@pytest.mark.parametrize("name", CALLS)
def test_accuracy_and_the_same_bits_on_every_device(on, name, type):
    arguments = arguments_of(name, type)
    actual = call(on, name, type, *arguments)
    if on == REFERENCE:
        assert_within(ULP_BOUNDS[name], name, actual, *arguments)
    else:
        assert_same(actual, call(REFERENCE, name, type, *arguments))


@each_precision
@pytest.mark.parametrize("name", CALLS)
def test_special_values(on, name, type):
    arguments = all_pairs(edges(type)) if name == "pow" else (edges(type),)
    actual, exact = call(on, name, type, *arguments), truth(name, *arguments)
    expected = exact.astype(actual.dtype)
    is_special = ~np.isfinite(expected) | (expected == 0) | (abs(exact) == 1)
    assert_same(actual[is_special], expected[is_special])
    assert ulp_errors(actual, exact).max() <= ULP_BOUNDS[name]


@each_precision
def test_results_that_should_be_exact(on, type):
    limits = np.finfo(DTYPES[type])
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    powers = np.ldexp(1.0, exponents)
    assert (call(on, "exp2", type, exponents) == powers).all()
    assert (call(on, "log2", type, powers) == exponents).all()
    assert (call(on, "pow", type, np.full(len(powers), 2), exponents) == powers).all()
    assert call(on, "log10", type, [10**n for n in range(11)]).tolist() == list(range(11))
    bases, small = (array.ravel() for array in np.mgrid[-15:16, 0:7])
    assert (call(on, "pow", type, bases, small) == bases**small).all()


@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_half_precision_is_computed_in_f32_and_rounded_once(on, type):
    x, y = any_bits(np.random.default_rng(3), type, 1024).reshape(2, -1)
    names = ("exp", "log", "pow", "rsqrt")
    for name, actual in zip(names, evaluate(on, type, map(CALLS.get, names), x, y), strict=True):
        assert_same(actual, call(on, name, "f32", x, y).astype(x.dtype), name)


@each_precision
def test_constant_arguments_give_the_same_bits(on, type):
    cases = [
        ("exp", "-100"),
        ("tanh", "0.1"),
        ("log", "0"),
        ("log2", "3"),
        ("pow", "0.7"),
        ("sin", "1e30"),
        ("erf", "2"),
    ]
    expressions = [re.sub(r"\b[xy]\b", literal, CALLS[name]) for name, literal in cases]
    expected = [call(on, name, type, [float(literal)]) for name, literal in cases]
    assert_same(evaluate(on, type, expressions, [0]), expected)


@pytest.mark.gpu
@each_precision
@pytest.mark.parametrize("name", CALLS)
def test_fusing_costs_little_accuracy(name, type):
    arguments = arguments_of(name, type)
    assert_within(2, name, call(Runner("cuda", "sm_80"), name, type, *arguments, fast_math=True), *arguments)


@each_precision
def test_the_ptx_needs_no_library_and_no_approximation(type):
    ptx = reducegen.compile(source(type, *CALLS.values()), arch="sm_75").ptx
    assert not re.search(r"\.extern|\bcall\b|\.approx|\.ftz|\.local", ptx)
    assert ("f64" in ptx) == (type == "f64")
    assert ptxas.to_cubin(ptx, find_target("sm_75"))


@pytest.mark.parametrize(("name", "most_instructions"), [("exp", 22), ("log", 32)])
def test_f32_exp_and_log_are_short_and_do_not_branch(name, most_instructions):
    def instructions(expression):
        kernel = f"kernel k(x: inout f32[1]) grid(1) block(1) {{ x[0] = {expression}; }}"
        return re.findall(r"^\s+([@a-z].*);", reducegen.compile(kernel, arch="sm_80").ptx, re.MULTILINE)

    used = instructions(f"{name}(x[0])")
    assert len(used) - len(instructions("-x[0]")) + 1 <= most_instructions
    assert not any(re.search(r"\b(bra|div|rcp)\b", instruction) for instruction in used)


@pytest.mark.parametrize("type", FLOATS)
def test_exactly_rounded_functions(on, type):
    random = np.random.default_rng(4)
    plain = np.concatenate([np.arange(-40, 40) / 4, random.normal(0, 100, 200)]).astype(DTYPES[type])
    x = np.concatenate([all_pairs(edges(type))[0], plain, any_bits(random, type, 500)])
    y = np.resize(edges(type), len(x))
    wide, sign = x.astype(np.float64), y.astype(np.float64)
    expected = {
        "sqrt(x)": np.sqrt(wide),
        "floor(x)": np.floor(wide),
        "ceil(x)": np.ceil(wide),
        "trunc(x)": np.trunc(wide),
        "round(x)": np.rint(wide),
        "abs(x)": abs(wide),
        "copysign(x, y)": np.copysign(wide, sign),
        "clamp(x, -1, 2.5)": np.clip(wide, -1, 2.5),
        f"{type}(isnan(x))": np.isnan(wide),
        f"{type}(isinf(x))": np.isinf(wide),
        f"{type}(isfinite(x))": np.isfinite(wide),
    }
    for (expression, wanted), actual in zip(expected.items(), evaluate(on, type, expected, x, y), strict=True):
        assert_same(actual, wanted.astype(np.float64).astype(x.dtype), expression)


def nearest(exact, limits):
    """Rounds a fraction once, with ties to even."""
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    spacing = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    rounded = round(exact / spacing) * spacing
    size = math.inf if abs(rounded) > float(limits.max) else float(abs(rounded))
    return -size if exact < 0 else size


@each_precision
def test_fma_rounds_once(on, type):
    random, limits = np.random.default_rng(5), np.finfo(DTYPES[type])
    x, y = random.normal(size=(2, 200)).astype(DTYPES[type])
    # These products lie halfway between two floats, so the tiniest addend decides the rounding.
    odd = 1 + (2 * random.integers(0, 1000, 200) + 1) * float(limits.eps)
    groups = [
        (x, y, -x * y),
        (odd, np.full(200, 1.5), y * 2.0**-120),
        (x * limits.tiny, y, y[::-1] * limits.tiny),
        any_bits(random, type, 600).reshape(3, -1),
    ]
    arguments = np.concatenate(groups, axis=1).astype(DTYPES[type])
    arguments = arguments[:, np.isfinite(arguments).all(axis=0)]
    expected = [nearest(Fraction(a) * Fraction(b) + Fraction(c), limits) for a, b, c in arguments.T.tolist()]
    assert_same(evaluate(on, type, ["fma(x, y, z)"], *arguments)[0], np.array(expected, DTYPES[type]))


def ulps(count, exact):
    return count * np.spacing(abs(exact).astype(np.float32))


def fast_log_error(absolute, relative):
    return lambda x, exact: np.where((x >= 0.5) & (x <= 2), absolute, ulps(relative, exact))


# NVIDIA's bounds for __expf, __logf and their kin. It counts ulps from the rounded result, hence the extra half.
APPROXIMATIONS = {
    "fast_exp(x)": (np.exp, (-80, 80), lambda x, exact: ulps(2.5 + np.floor(abs(1.173 * x)), exact)),
    "fast_exp2(x)": (np.exp2, (-120, 120), lambda x, exact: ulps(2.5, exact)),
    "fast_log(x)": (np.log, (0.01, 10), fast_log_error(2**-21.41, 3.5)),
    "fast_log2(x)": (np.log2, (0.01, 10), fast_log_error(2**-22, 2.5)),
    "fast_rcp(x)": (np.reciprocal, (-100, 100), lambda x, exact: ulps(1.5, exact)),
    "fast_div(3, x)": (lambda x: 3 / x, (-100, 100), lambda x, exact: ulps(2.5, exact)),
    "fast_rsqrt(x)": (lambda x: x**-0.5, (0.01, 100), lambda x, exact: ulps(2.5, exact)),
    "fast_sin(x)": (np.sin, (-np.pi, np.pi), lambda x, exact: 2**-21.41),
    "fast_cos(x)": (np.cos, (-np.pi, np.pi), lambda x, exact: 2**-21.19),
}


@pytest.mark.parametrize("expression", APPROXIMATIONS)
def test_fast_functions(on, expression):
    function, interval, allowed = APPROXIMATIONS[expression]
    x = np.random.default_rng(6).uniform(*interval, 2000).astype(np.float32).astype(np.float64)
    exact = function(x)
    assert (abs(evaluate(on, "f32", [expression], x)[0] - exact) <= allowed(x, exact)).all()


@pytest.mark.parametrize(("type", "expression"), [("f64", "fast_exp(x)"), ("i32", "exp(x)")])
def test_wrong_types_are_refused(type, expression):
    with pytest.raises(reducegen.CompileError, match=f"does not take {type}"):
        reducegen.compile(source(type, expression), arch="sm_80")


def test_the_reference_states_the_tested_bounds():
    page = (ROOT / "docs" / "math.md").read_text(encoding="utf-8")
    stated = re.findall(r"^\| `(\w+)\(.*?\| ([\d.]+) \| [\d.]+ \| [\d.]+ \|$", page, re.MULTILINE)
    assert {name: float(bound) for name, bound in stated} == ULP_BOUNDS
