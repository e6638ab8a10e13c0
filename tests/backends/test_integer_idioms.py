"""Chains of integer operations that optimisers fuse into one. NVIDIA's Vulkan driver gets these kinds wrong."""

import numpy as np
import pytest

from oracle import DTYPES, INTEGERS, hard_values
from support import Runner, per_thread
from vendors import ON_VULKAN, runner


def idioms(type):
    """Each expression, with its value on Python's integers before it wraps."""
    limits, wide = np.iinfo(DTYPES[type]), f"{type[0]}64"
    low, high, large = limits.min, limits.max, limits.max // 2 + 3

    def wrapped(number):
        return (number - low) % 2**limits.bits + low

    table = {
        "(a & 1) * b": lambda a, b: (a & 1) * b,
        "(a & 1) * 6 - 3": lambda a, b: (a & 1) * 6 - 3,
        "max(a, b) - b": lambda a, b: max(a - b, 0),
        f"max(a, {large}) - {large}": lambda a, b: max(a - large, 0),
        "if a > b { a - b } else { 0 }": lambda a, b: max(a - b, 0),
        "min(a, ~b) + b": lambda a, b: min(a, wrapped(~b)) + b,
        f"if a == {high} {{ a }} else {{ a + 1 }}": lambda a, b: min(a + 1, high),
        f"{type}(a > b) - {type}(a < b)": lambda a, b: (a > b) - (a < b),
        f"if a < b {{ ~{type}(0) }} else {{ {type}(a != b) }}": lambda a, b: (a > b) - (a < b),
        f"if a < b {{ ~{type}(0) }} else {{ {type}(!(a <= b)) }}": lambda a, b: (a > b) - (a < b),
        f"{type}((a & (a - 1)) == 0)": lambda a, b: (a % 2**limits.bits).bit_count() < 2,
        f"{type}(popcount(u32(u8(a) + u8(b))))": lambda a, b: ((a + b) % 256).bit_count(),
        f"{type}((i8(a) & 1) * i8(b))": lambda a, b: (a & 1) * ((b + 128) % 256 - 128),
        f"{type}(bitcast(u32(a < b), f32))": lambda a, b: 0,
        "-a >> 2": lambda a, b: wrapped(-a) >> 2,
        f"{type}(i64(0 - a) >> 16)": lambda a, b: np.array(wrapped(-a)).astype("i8").item() >> 16,
        f"{type}(i64(abs(a)) >> 16)": lambda a, b: np.array(wrapped(abs(a))).astype("i8").item() >> 16,
        f"{type}((i32(a) & 1) * 3)": lambda a, b: (a & 1) * 3,
        f"(a + {type}(b > 9)) & 1": lambda a, b: (a + (b > 9)) & 1,
        f"{type}(u32(u64(f32(u32(a)) * 4)))": lambda a, b: int(np.float32(a % 2**32)) * 4 % 2**32,
        f"(a << 8) | {type}(u8(a >> 8))": lambda a, b: a << 8 | a >> 8 & 255,
    }
    if limits.bits < 64:
        table[f"{type}({wide}(a) * {wide}(b) > {high})"] = lambda a, b: a * b > high
        table[f"{type}(u64(i64(a) + i64(b) - i64({low})) > {high - low})"] = lambda a, b: not low <= a + b <= high
    if not low:
        table[f"{type}({high} / (a | 1) < b)"] = lambda a, b: (a | 1) * b > high
    return {expression: lambda a, b, exact=exact: wrapped(exact(a, b)) for expression, exact in table.items()}


@pytest.mark.parametrize("device", [*ON_VULKAN, pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("type", INTEGERS)
def test_idioms_keep_their_meaning(device, type):
    on, random = Runner("cuda", "sm_80") if device == "cuda" else runner(device), np.random.default_rng(0)
    a, b = (random.permutation(hard_values(type, 512, seed)) for seed in range(2))
    wrong = []
    for expression, meaning in idioms(type).items():
        # A kernel each, as shared parts are not fused. NVIDIA's driver fuses more beside a 64-bit division.
        body = f"let y = {expression}; let z = at / n;"
        y, _ = on.compile(per_thread(body, {"a": type, "b": type}, {"y": type, "z": "i64"})).k(a, b)
        wrong += [expression] * (y.tolist() != list(map(meaning, a.tolist(), b.tolist())))
    assert not wrong
