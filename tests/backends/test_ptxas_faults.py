"""Code that ptxas or LLVM gets wrong unless it is steered. With no GPU, the steering is looked for in the PTX."""

import re

import numpy as np
import pytest

import reducegen
from oracle import DTYPES, FLOATS, assert_same, hard_values
from support import per_thread

# The body gives LLVM no closed form, and its shuffle stops LLVM from unrolling.
LOOP = """kernel k(a: {type}, b: {type}, y: out u32[1]) grid(1) block(1) {{
    var v: u32 = 1;
    for _ in range({range}) {{ v = subgroup.shuffle_xor(v, 0) * 3; }}
    y[0] = v;
}}"""
WIDE_RANGES = [
    ("i32", -2_000_000_000, 2_000_000_000, 10_000_000),
    ("i32", 2_000_000_000, -2_000_000_000, -10_000_000),
    ("i32", 2_147_483_646, 5, -1_073_741_826),
    ("i32", 3, 2_147_483_000, 1_073_741_826),
    ("u32", 32, 4_000_000_000, 2_147_483_650),
    ("u32", 0, 4_000_000_000, 10_000_000),
    ("i16", 13, -32768, -16386),
    ("i64", -(2**62) - 9, 2**62 + 9, 2**56 + 1),
    ("u64", 1, 2**64 - 1, 2**63 + 2),
]


def lets_ptxas_unroll(type, bounds):
    return not re.search(r"^\.pragma", reducegen.compile(LOOP.format(type=type, range=bounds), "sm_80").ptx, re.M)


@pytest.mark.parametrize(("type", "start", "stop", "step"), WIDE_RANGES)
def test_a_loop_over_a_wide_range_runs_each_round(on, type, start, stop, step):
    module = on.compile(LOOP.format(type=type, range=f"a, b, {step}"))
    assert module.k(start, stop)[0] == pow(3, len(range(start, stop, step)), 2**32)


def test_only_loops_that_could_overflow_are_kept_rolled():
    risky = [("i32", "a, b, 1000"), ("i32", "a, b"), ("u32", "b"), ("u32", "a, b, 1 << 30"), ("i64", "a, b, 1 << 60")]
    safe = [("i32", "b"), ("i32", "1000"), ("u32", "a, b, 1000"), ("i64", "a, b"), ("i64", "a, b, 1000")]
    assert [case for case in risky + safe if lets_ptxas_unroll(*case)] == safe


@pytest.mark.parametrize("type", ["i8", "i16", "u16"])
def test_narrow_negation_min_and_max(on, type):
    limits = np.iinfo(DTYPES[type])
    x = np.resize([limits.min, limits.min + 1, limits.max, 0, 1, -1, 7, -7], 128).astype(DTYPES[type])
    body = """let y = i32(-x < 5) + 2 * i32(max(x, 0) == 0) + 4 * i32(min(x, 0) == 0) + 8 * i32(abs(x) < 5)
        + 16 * i32(min(x, 100));"""
    module = on.compile(per_thread(body, {"x": type}, {"y": "i32"}))
    expected = (-x < 5) + 2 * (x <= 0) + 4 * (x >= 0) + 8 * (abs(x) < 5) + 16 * np.minimum(x, 100).astype("i4")
    np.testing.assert_array_equal(module.k(x), expected)
    assert not re.search(r"(neg|abs|min|max)\.[su]16", module.ptx)


@pytest.mark.parametrize("type", ["i32", "i64"])
def test_abs_of_the_lowest_integer_is_negative(on, type):
    limits = np.iinfo(DTYPES[type])
    x = np.resize([limits.min, limits.min + 1, limits.max, 0, 1, -1, 7, -7], 128).astype(DTYPES[type])
    body = f"let y = if abs(x) < 0 {{ {type}(rank) }} else {{ 200 }}; let z = abs(x) % (rank + 1);"
    module = on.compile(per_thread(body, {"x": type}, {"y": type, "z": type}))
    y, z = module.k(x)
    np.testing.assert_array_equal(y, np.where(x == limits.min, np.arange(128), 200))
    np.testing.assert_array_equal(z, np.fmod(abs(x), np.arange(1, 129)))
    assert "abs." not in module.ptx


@pytest.mark.parametrize("type", FLOATS)
def test_the_low_bits_of_a_float_are_stored_as_they_are(on, type):
    x = np.linspace(0.1, 300, 128).astype(DTYPES[type])
    bits = 8 * x.itemsize
    widths = [width for width in (8, 16, 32) if width < bits]
    body = "".join(f"let y{width} = u{width}(bitcast(x * x, u{bits}));" for width in widths)
    module = on.compile(per_thread(body, {"x": type}, {f"y{width}": f"u{width}" for width in widths}))
    results = module.k(x) if len(widths) > 1 else [module.k(x)]
    with np.errstate(over="ignore"):
        for width, result in zip(widths, results, strict=True):
            assert_same(result, (x * x).view(f"u{x.itemsize}").astype(f"u{width // 8}"))
    assert not re.search(r"st\.\S*(b8\s.*%r|b16\s.*, %rd?\d|b32\s.*, %rd)\w*;", module.ptx)


@pytest.mark.parametrize("name", ["min", "max"])
def test_a_negation_among_three_values_keeps_its_sign(on, name):
    a, b, c = (np.random.default_rng(seed).permutation(hard_values("i32", 512, seed)) for seed in range(3))
    source = per_thread(f"let y = {name}({name}(-a, -b), c);", dict.fromkeys("abc", "i32"), {"y": "i32"})
    module = on.compile(source)
    assert_same(module.k(a, b, c), getattr(np, name)([-a, -b, c], axis=0))
    assert "neg.s32" not in module.ptx


@pytest.mark.parametrize("type", ["f16", "f32", "f64"])
def test_nan_capped_at_one_is_one(on, type):
    x = hard_values(type, 1024)
    body = f"let capped = if x < 1 {{ x }} else {{ 1 }}; let y = if capped > 0 {{ capped }} else {{ {type}(0) }};"
    module = on.compile(per_thread(body, {"x": type}, {"y": type}))
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(module.k(x), np.where(x < 1, np.where(x > 0, x, 0), 1))
    assert "min.f" not in module.ptx


def test_the_magnitude_of_nan_is_above_nothing(on):
    x = hard_values("f32", 1024)
    module = on.compile(per_thread("let y = abs(x) > -5;", {"x": "f32"}, {"y": "bool"}))
    assert_same(module.k(x), ~np.isnan(x))
    assert "setp.gt.f32" not in module.ptx


@pytest.mark.parametrize(
    ("value", "if_true", "if_false"),
    [
        ("floor(bitcast(u16(x > 9), f16))", 0.0, 0.0),
        ("-f16(x > 9 || rank > 200)", -1.0, -0.0),
        ("f16(f32(bitcast(u16(x > 9), f16)) * 16777216)", 1.0, 0.0),
    ],
)
def test_a_flag_as_a_float(on, value, if_true, if_false):
    x = np.arange(128, dtype="i4")
    source = per_thread(f"let y = {value}; let z = 1 / f32(x);", {"x": "i32"}, {"y": "f16", "z": "f32"})
    module = on.compile(source)  # ptxas goes wrong only in a kernel with a branch, which a division has
    with np.errstate(divide="ignore"):
        assert_same(module.k(x)[0], np.where(x > 9, if_true, if_false).astype("f2"))
    assert not re.search(r"selp\S+\s+%\w+, (1, 0|0, 1),", module.ptx)


@pytest.mark.parametrize("type", ["i32", "u64"])
def test_a_large_integer_with_few_bits_overflows_f16(on, type):
    x = np.arange(128).astype(DTYPES[type])
    shift = 8 * x.itemsize - 2
    module = on.compile(per_thread(f"let y = f32(f16(x << {shift}));", {"x": type}, {"y": "f32"}))
    with np.errstate(over="ignore"):
        assert_same(module.k(x), (x << shift).astype("f2").astype("f4"))
    assert "cvt.rn.f16.f32" in module.ptx
