"""Atomic min and max of f32 and f64, and atomic add of f16 and bf16."""

import math

import ml_dtypes
import numpy as np
import pytest

import reducegen
from reducegen import CompileError
from support import Runner
from vendors import ON_VULKAN, emitted, runner

DEVICES = ["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def extreme(choose, values):
    return math.nan if any(map(math.isnan, values)) else choose(values, key=lambda v: (v, math.copysign(1, v)))


@pytest.mark.parametrize("device", [*DEVICES, *ON_VULKAN])
@pytest.mark.parametrize(("dtype", "order"), [(np.float32, "relaxed"), (np.float64, "acq_rel")])
def test_min_and_max_pass_nan_on_and_order_the_zeros(device, dtype, order):
    on = runner(device) if "vulkan" in device else Runner(device, "sm_80")
    order = "relaxed" if "vulkan" in device else order  # lavapipe is refused a release in a loop
    module = on.compile(f"""kernel k<T>(x: T[m, n], low: inout T[m], high: inout T[m]) grid(n) block(64) {{
        if thread_id.x < m {{
            atomic_min(low[thread_id.x], x[thread_id.x, block_id.x]);
            atomic_max(high[thread_id.x], x[thread_id.x, block_id.x], order={order});
        }}
    }}""")
    special = [0.0, -0.0, np.nan, -np.nan, -np.inf, 1e-45, -2.5]
    table = np.array([[first, second, first] for first in special for second in special], dtype)
    # Many elements with few updates each, and one with many, take different ways through the executor.
    for rows in (table, np.array([[-0.0] * 9 + [0.0] * 9 + [-0.0]], dtype)):
        low, high = rows[:, 0].copy(), rows[:, 0].copy()
        module.k(rows[:, 1:].copy(), low, high)
        assert repr(low.tolist()) == repr([extreme(min, row) for row in rows.tolist()])
        assert repr(high.tolist()) == repr([extreme(max, row) for row in rows.tolist()])


def test_each_thread_gets_a_value_that_the_element_held(on):
    source = """kernel k(x: f32[64], old: out f32[64], best: out f32[1]) grid(1) block(64) {
        shared most: f32[1];
        if thread_id.x == 0 { most[0] = -1; }
        block.barrier();
        old[thread_id.x] = atomic_max(most[0], x[thread_id.x]);
        block.barrier();
        if thread_id.x == 0 { best[0] = most[0]; }
    }"""
    x = np.random.default_rng(0).permutation(64).astype(np.float32)
    old, best = on.compile(source).k(x)
    raisers = sorted((before, given) for before, given in zip(old.tolist(), x.tolist(), strict=True) if given > before)
    assert [before for before, _ in raisers] + best.tolist() == [-1] + [given for _, given in raisers]
    assert best.tolist() == [63]


HALVES = """kernel k<T>(y: inout T[3], old: out T[64]) grid(1) block(64) {
    old[thread_id.x] = atomic_add(y[1], 1, order=release, scope=block);
    if thread_id.x == 0 { atomic_add(y[2], 0.5); }
}"""


@pytest.mark.parametrize(("dtype", "limit"), [(np.float16, 2048), (ml_dtypes.bfloat16, 256)])
def test_each_add_of_16_bits_is_rounded(on_each_floor, dtype, limit):
    y = np.array([7, limit - 10, 1], dtype)
    old = on_each_floor.compile(HALVES).k(y)
    assert y.tolist() == [7, limit, 1.5]
    assert sorted(old.tolist()) == [min(limit - 10 + count, limit) for count in range(64)]


@pytest.mark.parametrize(
    ("arch", "type", "instruction"),
    [
        ("sm_50", "f16", "cas.b32"),
        ("sm_70", "f16", "add.noftz.f16"),
        ("sm_80", "bf16", "cas.b32"),
        ("sm_90", "bf16", "add.noftz.bf16"),
        ("gfx1100", "bf16", "cmpswap"),
    ],
)
def test_the_instruction_that_adds_16_bits(arch, type, instruction):
    module = reducegen.compile(HALVES, arch, params={"T": type})
    assert instruction in emitted(module, None)
    assert module.prove().ok and "refuted" not in [result.verdict for result in module.prove().results]


def test_vulkan_cannot_add_16_bits():
    with pytest.raises(CompileError, match="vulkan-8 has no `atomic_add` for f16"):
        reducegen.compile(HALVES, "vulkan-8", params={"T": "f16"})


@pytest.mark.parametrize("arch", ["sm_60", "sm_80"])
def test_the_orders_of_a_float_max_are_proved(arch):
    source = """kernel k(y: inout f32[3]) grid(1) block(32) {
        atomic_max(y[0], atomic_load(y[1], order=acquire), order=release);
    }"""
    assert reducegen.compile(source, arch).prove(strict=True).ok
