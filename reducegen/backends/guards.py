"""Rewrites the scalar operations whose edge cases the hardware or LLVM leave undefined.

Afterwards no integer division is by zero or overflows, and every shift count is below the width.
`print` is dropped.
"""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.backends.assumed import Assuming
from reducegen.ir.ops import FALSE, Compute, Kernel, Op, Opcode, Operand, Print
from reducegen.ir.types import unsigned


def guard_edge_cases(kernel: Kernel) -> Kernel:
    """The kernel, with its prologue as the start of its body."""
    return _Guards(kernel).rewritten()


class _Guards(Assuming):
    def rewrite(self, op: Op, operands: list[Operand]) -> Sequence[Operand]:
        if isinstance(op, Print):
            return []
        if isinstance(op, Compute) and op.results[0].type.is_integer:
            if op.opcode in (Opcode.SHL, Opcode.SHR):
                return [self._shift(op.opcode, *operands)]
            if op.opcode in (Opcode.DIV, Opcode.REM):
                return [self._divide(op.opcode, *operands)]
        return super().rewrite(op, operands)

    def _shift(self, opcode: Opcode, value: Operand, count: Operand) -> Operand:
        b, type = self.builder, value.type
        in_range = b.lt(b.bitcast(count, unsigned(type.bits)), type.bits)
        if opcode is Opcode.SHR and type.is_signed:
            return b.shr(value, b.select(in_range, count, type.bits - 1))
        return b.select(in_range, b.compute(opcode, value, b.and_(count, type.bits - 1)), 0)

    def _divide(self, opcode: Opcode, dividend: Operand, divisor: Operand) -> Operand:
        b = self.builder
        is_minus_one = b.eq(divisor, -1) if divisor.type.is_signed else FALSE
        is_ordinary = b.not_(b.or_(b.eq(divisor, 0), is_minus_one))
        result = b.compute(opcode, dividend, b.select(is_ordinary, divisor, 1))
        return b.select(is_ordinary, result, b.mul(dividend, divisor) if opcode is Opcode.DIV else 0)
