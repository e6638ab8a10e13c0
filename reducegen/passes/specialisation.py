"""Puts the assumptions of a call into a lowered kernel, and drops the slow paths that they rule out.

A size becomes a constant or is masked, and an array gains its alignment or its strides. The pass then tracks how many
low bits of each integer are zero, which settles the tests around vector accesses. LLVM would find the same, but only
after most of the time that it takes had gone into the dead code.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from reducegen.ir.builder import Builder
from reducegen.ir.ops import (
    TRUE,
    VECTOR_BYTES,
    Aligned,
    Argument,
    Array,
    Assert,
    Assumptions,
    Atomic,
    Compute,
    Const,
    Kernel,
    Load,
    Op,
    Opcode,
    Operand,
    Prefetch,
    Store,
    Value,
)
from reducegen.ir.rewrite import Editor
from reducegen.ir.types import I64

_ALL_BITS = 64


def apply_assumptions(kernel: Kernel, assumptions: Assumptions) -> Kernel:
    """The kernel keeps its arguments, but its arrays are new ones of the same names."""
    return _Specialiser(kernel, assumptions).rewritten()


class _Specialiser(Editor):
    def __init__(self, kernel: Kernel, assumptions: Assumptions) -> None:
        super().__init__(Builder(kernel.span))
        self.kernel, self.assumptions = kernel, assumptions
        self.arrays: dict[Array, Array] = {}
        self.strides: list[Argument] = []
        self.zeros: dict[Operand, int] = {}  # how many low bits are known to be zero

    def rewritten(self) -> Kernel:
        kernel, b = self.kernel, self.builder
        self.replacements.update((dimension.value, self._size(dimension)) for dimension in kernel.dimensions)
        prologue = b.region(self.inline(kernel.prologue))
        self.arrays = {array: self._placed(array) for array in kernel.arrays}
        b.ops = []
        self.inline(kernel.body)
        parameters = tuple(self.arrays[p] if isinstance(p, Array) else p for p in kernel.parameters)
        return replace(kernel, parameters=parameters, strides=tuple(self.strides), prologue=prologue, body=b.region())

    def _size(self, dimension: Argument) -> Operand:
        if (size := dict(self.assumptions.fixed).get(dimension.name)) is not None:
            return Const(I64, size)
        if (mask := dict(self.assumptions.masks).get(dimension.name)) is None:
            return dimension.value
        masked = self.builder.and_(dimension.value, mask)
        self.zeros[masked] = self._zeros(Const(I64, mask))
        return masked

    def _placed(self, array: Array) -> Array:
        array = replace(array, shape=tuple(self.read(array.shape)))
        if array.name in self.assumptions.aligned:
            array = replace(array, alignment=VECTOR_BYTES)
        if array.name in self.assumptions.strided:
            added = [Argument(f"{array.name}.stride{axis}", Value(I64), array.span) for axis in range(len(array.shape))]
            self.strides += added
            array = replace(array, strides=tuple(stride.value for stride in added))
        return array

    def rewrite(self, op: Op, operands: list[Operand]) -> Sequence[Operand]:
        if isinstance(op, Compute):
            return super().rewrite(op, operands) if op.results[0].type.is_float else [self._compute(op, operands)]
        if isinstance(op, Load | Store | Aligned | Prefetch | Atomic) and op.array in self.arrays:
            op = replace(op, array=self.arrays[op.array])
        if isinstance(op, Aligned) and self._is_aligned(op, operands):
            return [TRUE]
        if isinstance(op, Assert) and operands[0] == TRUE:
            return []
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
        array = op.array
        starts_aligned = array.access == "shared" or array.alignment == VECTOR_BYTES
        steps = [indices[-1], array.shape[-1]] if len(indices) > 1 else indices
        return starts_aligned and not array.strides and all(1 << self._zeros(step) >= op.count for step in steps)

    def _zeros(self, operand: Operand) -> int:
        if isinstance(operand, Const):
            return (operand.bits & -operand.bits).bit_length() - 1 if operand.bits else _ALL_BITS
        return min(self.zeros.get(operand, 0), _ALL_BITS)
