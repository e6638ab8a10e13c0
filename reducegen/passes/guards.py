"""Guards the scalar operations whose edge cases the hardware or LLVM leave undefined.

Afterwards no integer division is by zero or overflows, and every shift count is below the width. An `Assert` stands
before each division, so that the CPU executor still reports a zero. Every other value and array keeps its identity.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from reducegen.ir.builder import Builder
from reducegen.ir.ops import DIVISIONS, FALSE, Assert, Compute, Const, Kernel, Op, Opcode, Operand
from reducegen.ir.rewrite import substitute
from reducegen.ir.types import unsigned

_SHIFTS = (Opcode.SHL, Opcode.SHR)


def guard_edge_cases(kernel: Kernel) -> Kernel:
    prologue, body = (substitute(region, _guarded) for region in (kernel.prologue, kernel.body))
    return replace(kernel, prologue=prologue, body=body, is_guarded=True)


def _guarded(op: Op) -> Sequence[Op] | None:
    if not (isinstance(op, Compute) and _has_edge_cases(op)):
        return None
    b = Builder(op.span)
    result = (_shift if op.opcode in _SHIFTS else _divide)(b, op.opcode, *op.operands)
    return [*b.ops, replace(op, opcode=Opcode.COPY, operands=(result,))]


def _has_edge_cases(op: Compute) -> bool:
    last = op.operands[-1]
    if op.opcode in _SHIFTS:
        return not (isinstance(last, Const) and last.bits < last.type.bits)
    is_division = op.opcode in DIVISIONS and last.type.is_integer
    return is_division and not (isinstance(last, Const) and last.number not in (0, -1))


def _shift(b: Builder, opcode: Opcode, value: Operand, count: Operand) -> Operand:
    type = value.type
    in_range = b.lt(b.bitcast(count, unsigned(type.bits)), type.bits)
    if opcode is Opcode.SHR and type.is_signed:
        return b.shr(value, b.select(in_range, count, type.bits - 1))
    return b.select(in_range, b.compute(opcode, value, b.and_(count, type.bits - 1)), 0)


def _divide(b: Builder, opcode: Opcode, dividend: Operand, divisor: Operand) -> Operand:
    b.emit(Assert(operands=(b.ne(divisor, 0),), problem="divides an integer by zero", span=b.span))
    is_minus_one = b.eq(divisor, -1) if divisor.type.is_signed else FALSE
    is_ordinary = b.not_(b.or_(b.eq(divisor, 0), is_minus_one))
    result = b.compute(opcode, dividend, b.select(is_ordinary, divisor, 1))
    return b.select(is_ordinary, result, b.mul(dividend, divisor) if opcode is Opcode.DIV else 0)
