"""Turns `atomic_min` and `atomic_max` on floats into loops of compare-and-swap.

No target has them with the language's rule for NaN and signed zeros. An integer `min` or `max` of the bits would lose a
NaN of one sign that the element already holds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from reducegen.ir.builder import Builder
from reducegen.ir.ops import TRUE, Atomic, Compute, Fence, Kernel, Op, Opcode, Operand, Order, walk
from reducegen.ir.rewrite import substitute
from reducegen.ir.types import unsigned


def expand_float_extremes(kernel: Kernel) -> Kernel:
    has_release = any(isinstance(op, Fence) and op.order.releases for op in walk(kernel.body))
    return replace(kernel, body=substitute(kernel.body, partial(_as_loop, has_release)))


def _as_loop(may_follow_a_release: bool, op: Op) -> Sequence[Op] | None:
    if not (isinstance(op, Atomic) and op.is_float_extreme):
        return None
    b, (*indices, value) = Builder(op.span), op.operands
    # Most updates change nothing, and then a load will do. But one that orders other accesses has to happen.
    must_write = may_follow_a_release or op.order is not Order.RELAXED
    latest = b.variable(b.load(op.array, indices, order=Order.RELAXED, scope=op.scope)[0])

    def differ(left: Operand, right: Operand) -> Operand:
        return b.ne(*(b.bitcast(each, unsigned(value.type.bits)) for each in (left, right)))

    def attempt() -> Operand:
        seen = b.variables[latest]
        wanted = b.compute(Opcode(op.operator), seen, value)
        (b.variables[latest],) = b.branch(
            TRUE if must_write else differ(wanted, seen),
            lambda: [b.atomic(op.array, "cas", indices, [seen, wanted], order=op.order, scope=op.scope)],
            lambda: [seen],
        )
        return differ(b.variables[latest], seen)

    b.loop(attempt, [latest])
    return [*b.ops, Compute(results=op.results, operands=(b.variables[latest],), opcode=Opcode.COPY, span=op.span)]
