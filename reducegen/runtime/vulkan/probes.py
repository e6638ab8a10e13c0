"""Code that asks a driver what it really does, where Vulkan lets it say one thing and do another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reducegen.errors import Span
from reducegen.ir.builder import Builder
from reducegen.ir.ops import (
    TRUE,
    Array,
    Atomic,
    Barrier,
    Const,
    Fence,
    Kernel,
    Load,
    Loop,
    Op,
    Operand,
    Region,
    Store,
    Value,
    Vote,
    walk,
)
from reducegen.ir.rewrite import Rewriter
from reducegen.ir.types import I64, U32, U64
from reducegen.sim.scalars import Data


def roll_call(threads: int, subgroup_size: int, span: Span) -> tuple[Kernel, Data]:
    """A kernel in which each thread writes which lanes are beside it, and what it must write."""
    b, array = Builder(span), Array("present", U64, (Const(I64, threads),), "out", span)
    (lanes,) = b.emit(
        Vote(results=(Value(U64 if subgroup_size > 32 else U32),), operands=(TRUE,), kind="ballot", span=span)
    )
    b.store(array, [b.coordinate("thread_id")], [b.convert(lanes, U64)])
    kernel = Kernel("roll_call", (array,), (), (threads, 1, 1), 1, Region(()), b.region(), (), span)
    counts = (min(subgroup_size, threads - rank + rank % subgroup_size) for rank in range(threads))
    return kernel, np.array([(1 << count) - 1 for count in counts], np.uint64)


def uneven_fences(subgroup_size: int, span: Span) -> tuple[Kernel, Data]:
    """A kernel whose second subgroup passes more fences than its first before a barrier, and what it must write."""
    threads = 2 * subgroup_size
    b, array = Builder(span), Array("arrived", U32, (Const(I64, 2 * threads),), "inout", span)
    rank = b.convert(b.coordinate("thread_id"), I64)
    rounds = b.variable(Const(I64, 0))

    def one_round() -> Operand:
        b.fence()
        b.variables[rounds] = b.add(b.variables[rounds], 1)
        return b.lt(b.variables[rounds], rank)

    b.loop(one_round, [rounds])
    b.store(array, [rank], [Const(U32, 1)])
    b.emit(Barrier(span=span))
    b.store(array, [b.add(rank, threads)], b.load(array, [b.xor(rank, subgroup_size)]))
    kernel = Kernel("uneven_fences", (array,), (), (threads, 1, 1), 1, Region(()), b.region(), (), span)
    return kernel, np.ones(2 * threads, np.uint32)


def repeated_ordering(kernel: Kernel) -> Op | None:
    """The first release, acquire or fence in a loop. A float add is a loop of compare-and-swaps."""
    looped = (op for loop in walk(kernel.body) if isinstance(loop, Loop) for op in walk(loop.body))
    adds = (op for op in walk(kernel.body) if isinstance(op, Atomic) and op.operator == "add")
    for op in (*looped, *(op for op in adds if op.array.element.is_float)):
        if isinstance(op, Load | Store | Atomic | Fence) and (op.order.acquires or op.order.releases):
            return op
    return None


def with_watched_loops(kernel: Kernel) -> Kernel:
    """The kernel with one more array, whose only word is set if a thread is thrown out of a loop."""
    alarm = Array("alarm", U32, (Const(I64, 1),), "out", kernel.span)
    watch = _LoopWatch(Builder(kernel.span), alarm)
    watch.inline(kernel.body)
    return replace(kernel, parameters=(*kernel.parameters, alarm), body=watch.builder.region())


class _LoopWatch(Rewriter):
    def __init__(self, builder: Builder, alarm: Array) -> None:
        super().__init__(builder)
        self.alarm = alarm

    def rewrite(self, op: Op, operands: list[Operand]) -> Sequence[Operand]:
        if not isinstance(op, Loop):
            return super().rewrite(op, operands)
        b = self.builder
        carried = [b.variable(value) for value in (Const(U32, 0), *operands)]

        def body() -> Operand:
            again, *following = self.inline(op.body, [b.variables[variable] for variable in carried[1:]])
            # A sum, since the driver knows that the condition itself is false after the loop.
            owed = b.add(b.and_(b.variables[carried[0]], -2), b.convert(again, U32))
            b.variables.update(zip(carried, (owed, *following), strict=True))
            return again

        b.loop(body, carried)
        owed, *results = (b.variables.pop(variable) for variable in carried)
        b.branch(b.ne(owed, 0), lambda: b.store(self.alarm, [Const(I64, 0)], [owed]))
        return results
