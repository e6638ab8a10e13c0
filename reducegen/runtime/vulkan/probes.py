"""Code that asks a driver what it really does, where Vulkan lets it say one thing and do another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reducegen.errors import Span
from reducegen.ir.builder import Builder
from reducegen.ir.ops import TRUE, Array, Const, Kernel, Loop, Op, Operand, Region, Value, Vote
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
