"""An element's offset in its array, as a sum whose terms neighbouring accesses share.

`x[r + 1, c]` is `r * size + c`, and then one more `size`. LLVM has two passes that would find that, but their time
grows with the square of the number of accesses or worse, and `driver` turns them off.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from reducegen.backends.llvm.text import FunctionWriter, Typed
from reducegen.ir.ops import Compute, Const, Opcode
from reducegen.ir.types import I32, I64


class Offsets:
    def __init__(self, writer: FunctionWriter) -> None:
        self.w = writer
        self.addends: dict[Typed, Sequence[Typed]] = {}  # of each sum of integers
        self.carried: set[Typed] = set()  # round a loop
        self._steps: dict[Typed, tuple[Typed, int]] = {}  # each integer that is another plus a constant
        self._widened: dict[Typed, Typed] = {}  # the i32 that an i64 came from

    def note(self, op: Compute, operands: Sequence[Typed], result: Typed) -> None:
        """Is told of each operation that gives an integer."""
        first, last = op.operands[0], op.operands[-1]
        if op.opcode is Opcode.ADD:
            self.addends[result] = operands
            if first.type.is_signed and isinstance(last, Const):
                self._steps[result] = operands[0], int(last.number)
            elif first.type.is_signed and isinstance(first, Const):
                self._steps[result] = operands[1], int(first.number)
        elif op.opcode is Opcode.SUB and first.type is I64 and isinstance(last, Const):
            self._steps[result] = operands[0], -int(last.number)
        elif op.opcode is Opcode.CONVERT and (first.type, op.results[0].type) == (I32, I64):
            self._widened[result] = operands[0]

    def strided(self, indices: Sequence[Typed], strides: Sequence[Typed]) -> list[Typed]:
        starts, steps = [], []
        for index, stride in zip(indices, strides, strict=True):
            start, step = self._start_and_step(index)
            parts = self.addends.get(start)
            starts += [
                self.w.binary("mul", x, stride) for x in (parts if parts and parts[1] in self.carried else [start])
            ]
            steps += [self.w.binary("mul", stride, step)] if step else []
        return starts + steps

    def row_major(self, indices: Sequence[Typed], shape: Sequence[Typed]) -> list[Typed]:
        w, (starts, steps) = self.w, zip(*map(self._start_and_step, indices), strict=True)
        offset = starts[0]
        for start, size in zip(starts[1:], shape[1:], strict=True):
            offset = w.binary("add", w.binary("mul", offset, size), start)
        scaled = partial(reduce, partial(w.binary, "mul"))
        return [
            offset,
            *(scaled(shape[axis + 1 :], Typed("i64", str(step))) for axis, step in enumerate(steps) if step),
        ]

    def _start_and_step(self, index: Typed) -> tuple[Typed, int]:
        if (narrow := self._widened.get(index)) in self._steps:
            start, step = self._steps[narrow]
            # Had a step up wrapped, the index would be negative, and the access outside its array.
            return (self.w.cast("sext", start, index.type), step) if step > 0 else (index, 0)
        return self._steps.get(index, (index, 0))
