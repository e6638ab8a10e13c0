"""The verifier knows every operation: it passes each as the compiler makes it, and refuses each when it is spoilt."""

from dataclasses import replace
from functools import cache
from typing import get_args

import pytest

from reducegen import CompileError
from reducegen.ir.ops import (
    TRUE,
    Atomic,
    ClusterGather,
    Compute,
    Const,
    Exit,
    Fence,
    Load,
    Loop,
    Op,
    Opcode,
    Order,
    Region,
    Scope,
    Store,
    Value,
    walk,
)
from reducegen.ir.ops.operation import Operation
from reducegen.ir.rewrite import with_regions
from reducegen.ir.types import I8
from reducegen.ir.verify import verify
from reducegen.module import open_unit

SOURCE = """kernel k(x: f64[n], c: inout i32[n], y: out f64[1]) grid(2) block(64) CLUSTER {
    var v = subgroup.shuffle_xor(thread.reduce_add(x.load<2>(2 * thread_id.x)), 1);
    for at in range(n) { c[at] = atomic_add(c[0], 1) / c[1] + subgroup.reduce_all_add(c[2]); }
    if subgroup.any(v > 0) { print(v); fence(); x.prefetch(1); }
    v = subgroup.reduce_all_add(v);
    LAST
}"""


@cache
def kernels():
    wide = SOURCE.replace("CLUSTER", "cluster(2)").replace("LAST", "y[0] = cluster.reduce_all_max(v);")
    grid = SOURCE.replace("CLUSTER", "").replace("LAST", "y[0] = grid.reduce_max(v);")
    units = [open_unit(wide, "sm_90", "cpu", tune="latency", fast_math=True), open_unit(grid, "gfx942", "cpu")]
    return [kernel for unit in units for each in unit.kernels() for kernel in (each.written, each.lowered)]


def sample(kind):
    return next((kernel, op) for kernel in kernels() for op in walk(kernel.body) if type(op) is kind)


def edited(kernel, old, *new):
    def in_region(region):
        ops = (new if op is old else [with_regions(op, [*map(in_region, op.regions)])] for op in region.ops)
        return replace(region, ops=tuple(op for part in ops for op in part))

    return replace(kernel, body=in_region(kernel.body))


def test_the_union_holds_every_operation():
    """Or mypy would not ask for it wherever operations are matched."""
    assert {kind.__name__ for kind in get_args(Op)} == {kind.__name__ for kind in Operation.__subclasses__()}


@pytest.mark.parametrize("kind", get_args(Op), ids=lambda kind: kind.__name__)
def test_each_operation_is_held_to_its_types(kind):
    kernel, op = sample(kind)
    verify(edited(kernel, op, replace(op)))
    stranger = Const(I8, 0)
    spoilt = [replace(op, operands=(*op.operands, stranger)), replace(op, results=(*op.results, Value(I8)))]
    if op.operands and kind.__name__ != "Print":
        spoilt.append(replace(op, operands=(*op.operands[1:], stranger)))
    for wrong in spoilt:
        with pytest.raises(CompileError, match=f"internal: {kind.__name__} has operands or results of the wrong types"):
            verify(edited(kernel, op, wrong))


@pytest.mark.parametrize(
    ("kind", "spoil", "problem"),
    [
        (Compute, lambda op: [op, op], "defines a value twice"),
        (Compute, lambda op: [], "a value that is not defined"),
        (Compute, lambda op: [replace(op, opcode=Opcode.NANMAX)], "of the wrong types"),
        (Load, lambda op: [replace(op, array=replace(op.array))], "which is not the kernel's"),
        (Store, lambda op: [replace(op, order=Order.ACQUIRE)], "cannot be acquire"),
        (Atomic, lambda op: [replace(op, order=Order.PLAIN)], "cannot be plain"),
        (Fence, lambda op: [replace(op, order=Order.RELAXED)], "cannot be relaxed"),
        (Fence, lambda op: [replace(op, scope=Scope.SUBGROUP)], "at subgroup scope"),
        (ClusterGather, lambda op: [replace(op, mailbox=replace(op.mailbox))], "which is not the kernel's"),
        (Atomic, lambda op: [op, Exit(operands=(TRUE,), span=op.span)], "is inside a loop"),
        (Loop, lambda op: [replace(op, body=Region((), op.body.yields, op.body.parameters))], "yields a value"),
        (Loop, lambda op: [op, Exit(operands=op.body.yields[:1], span=op.span)], "a value that is not defined"),
    ],
)
def test_the_other_rules(kind, spoil, problem):
    kernel, op = sample(kind)
    with pytest.raises(CompileError, match=problem):
        verify(edited(kernel, op, *spoil(op)))
