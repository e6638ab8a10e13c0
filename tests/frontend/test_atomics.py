"""How atomics and fences are spelled. What they promise is tested with the executor."""

import re

import numpy as np
import pytest

import reducegen
from reducegen import CompileError
from reducegen.errors import Source
from reducegen.frontend.program import Program
from reducegen.ir.ops import walk
from reducegen.targets import find_target


def kernel(statement):
    return f"""kernel k(r: i32[4], x: inout i32[4], h: inout f16[4]) grid(1) block(1) {{
        shared s: i32[4]; let (release, grid) = (1, 2); {statement} }}"""


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("atomic_add(x[0], 1);", "Atomic relaxed grid"),
        ("atomic_add(s[0], 1);", "Atomic relaxed block"),
        ("atomic_cas(x[0], grid, release, order=release, scope=cluster);", "Atomic release cluster"),
        ("atomic_max(x[0], 1, scope=block, order=acq_rel);", "Atomic acq_rel block"),
        ("x[1] = atomic_load(x[0], order=acquire);", "Load acquire grid"),
        ("x[1] = atomic_load(s[0]);", "Load relaxed block"),
        ("atomic_store(x[0], 1, order=release, scope=grid);", "Store release grid"),
        ("fence();", "Fence acq_rel grid"),
        ("fence(order=acquire, scope=block);", "Fence acquire block"),
    ],
)
def test_the_order_and_scope_reach_the_ir(statement, expected):
    op = next(walk(Program(Source("k", kernel(statement)), find_target("sm_90")).translate("k", {}).body))
    assert f"{type(op).__name__} {op.order} {op.scope}" == expected


def test_atomic_loads_and_stores_move_values(on):
    source = """kernel k(x: inout f64[2], y: out f64[2]) grid(1) block(1) {
        atomic_store(y[arange<2>()], atomic_load(x[1 - arange<2>()], order=acquire) + 0.1, order=release);
        fence();
    }"""
    assert on.compile(source).k(np.array([1.0, 2.0])).tolist() == [2.1, 1.1]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("atomic_load(x[0], order=release);", "cannot be `release`: only a write can release"),
        ("atomic_load(x[0], order=acq_rel);", "cannot be `acq_rel`"),
        ("atomic_store(x[0], 1, order=acquire);", "cannot be `acquire`: only a read can acquire"),
        ("fence(order=relaxed);", "it would order nothing"),
        ("fence(acquire);", "takes only named arguments"),
        ("fence(order=seq_cst);", "the orders are relaxed, acquire, release, acq_rel"),
        ("fence(scope=subgroup);", "the scopes are block, cluster, grid"),
        ("fence(scope=grid, scope=block);", "given twice"),
        ("atomic_add(s[0], 1, scope=grid);", "only its own block can see it"),
        ("atomic_load(r[0]);", "`r` is read-only"),
        ("atomic_store(r[0], 1);", "`r` is read-only"),
        ("atomic_load(h[0]);", "does not take f16"),
        ("let v = atomic_store(x[0], 1);", "gives no value"),
        ("atomic_load(x);", "takes an element of an array"),
    ],
)
def test_what_makes_no_sense_is_refused(statement, message):
    with pytest.raises(CompileError, match=re.escape(message)):
        reducegen.compile(kernel(statement))
