"""Puts what the runtime knows of a call into the kernel, and drops the slow paths that it rules out.

LLVM would find them dead too, but only after most of the time that it takes had gone into them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from reducegen.ir.builder import Builder
from reducegen.ir.ops import (
    TRUE,
    Aligned,
    Array,
    Atomic,
    Compute,
    Const,
    Kernel,
    Load,
    Op,
    Opcode,
    Operand,
    Region,
    Store,
)
from reducegen.ir.rewrite import Rewriter
from reducegen.ir.types import I64

_ALL_BITS = 64


class Assuming(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(Builder(kernel.span))
        self.kernel = kernel
        self.arrays: dict[Array, Array] = {}
        self.zeros: dict[Operand, int] = {}  # how many low bits are known to be zero

    def rewritten(self) -> Kernel:
        """The kernel, with its prologue as the start of its body."""
        kernel, fixed, masks = self.kernel, dict(self.kernel.assumptions.fixed), dict(self.kernel.assumptions.masks)
        for dimension in kernel.dimensions:
            if dimension.name in fixed:
                self.replacements[dimension.value] = Const(I64, fixed[dimension.name])
            elif dimension.name in masks:
                self.replacements[dimension.value] = size = self.builder.and_(dimension.value, masks[dimension.name])
                self.zeros[size] = self._zeros(Const(I64, masks[dimension.name]))
        self.inline(kernel.prologue)
        self.arrays = {array: replace(array, shape=tuple(self.read(array.shape))) for array in kernel.arrays}
        self.inline(kernel.body)
        parameters = tuple(self.arrays[p] if isinstance(p, Array) else p for p in kernel.parameters)
        return replace(kernel, parameters=parameters, prologue=Region(()), body=self.builder.region())

    def rewrite(self, op: Op, operands: list[Operand]) -> Sequence[Operand]:
        if isinstance(op, Compute) and not op.results[0].type.is_float:
            return [self._compute(op, operands)]
        if isinstance(op, Load | Store | Aligned | Atomic) and op.array in self.arrays:
            op = replace(op, array=self.arrays[op.array])
        if isinstance(op, Aligned) and self._is_aligned(op, operands):
            return [TRUE]
        return super().rewrite(op, operands)

    def _compute(self, op: Compute, operands: list[Operand]) -> Operand:
        first, last = operands[0], operands[-1]
        if op.opcode is Opcode.OR and TRUE in operands:
            return TRUE
        if op.opcode is Opcode.AND and isinstance(last, Const) and last.bits.bit_length() <= self._zeros(first):
            return Const(last.type, 0)
        (result,) = super().rewrite(op, operands)
        if op.opcode is Opcode.MUL:
            self.zeros[result] = self._zeros(first) + self._zeros(last)
        elif op.opcode in (Opcode.ADD, Opcode.SUB, Opcode.OR, Opcode.CONVERT) and first.type.is_integer:
            self.zeros[result] = min(self._zeros(first), self._zeros(last)) if result.type.is_integer else 0
        return result

    def _is_aligned(self, op: Aligned, indices: list[Operand]) -> bool:
        array, assumptions = op.array, self.kernel.assumptions
        is_packed = array.access == "shared" or (
            array.name in assumptions.aligned and array.name not in assumptions.strided
        )
        steps = [indices[-1], array.shape[-1]] if len(indices) > 1 else indices
        return is_packed and all(1 << self._zeros(step) >= op.count for step in steps)

    def _zeros(self, operand: Operand) -> int:
        if isinstance(operand, Const):
            return (operand.bits & -operand.bits).bit_length() - 1 if operand.bits else _ALL_BITS
        return min(self.zeros.get(operand, 0), _ALL_BITS)
