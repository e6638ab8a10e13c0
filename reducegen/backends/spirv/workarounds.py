"""Keeps a driver from fusing an integer operation with its neighbours, by mixing in a zero that it cannot know.

NVIDIA's driver 580 fuses each of these, and then at some widths gives a wrong result or refuses the kernel:

- a saturating sum or difference, a three-way comparison, a test for overflow or for a power of two;
- a byte swap, or a count of a widened value's bits;
- an 8-bit or 16-bit negation or `abs`, with what reads its sign;
- the lowest bit of a 64-bit value, with a product or a sum;
- a conversion from a float, with one that drops the high bits, or with a choice of the bits 1 or 0.
"""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.backends.spirv.regions import RegionEmitter
from reducegen.backends.spirv.writer import Id
from reducegen.ir.ops import Opcode
from reducegen.ir.types import U32, Scalar


class DriverWorkarounds:
    def __init__(self, code: RegionEmitter, grid_dim: Id, block_id: Id) -> None:
        self.code, self.w = code, code.w
        w, word = code.w, code.module.register_type(U32)
        self._zeros: list[Id] = []  # one for each side of an operation, since the same on both could cancel
        for axis in (0, 1):
            size, place = (w.let(word, "OpCompositeExtract", vector, axis) for vector in (grid_dim, block_id))
            # The sign of a positive number, spread so that no bit is known.
            self._zeros.append(w.binary("OpShiftRightArithmetic", w.binary("OpISub", size, place), w.module.u32(31)))

    def compute(self, opcode: Opcode, source: Scalar, result: Scalar, operands: Sequence[Id]) -> Id:
        w = self.w
        if source.is_integer:
            if opcode is Opcode.BITCAST and result.is_float:
                return self.hidden(operands[0], source)
            if opcode is Opcode.ABS:
                opcode, operands = Opcode.MAX, [*operands, self.code.exact(Opcode.NEG, source, result, operands)]
            operands = self._operands(opcode, source, operands)
        value = self.code.exact(opcode, source, result, operands)
        if opcode is Opcode.CONVERT and result.is_integer and (source.is_float or source.bits == 64 > result.bits):
            # A driver can move a cut to fewer bits through an xor, but not through a shift.
            return w.binary("OpShiftRightLogical", value, w.binary("OpBitwiseAnd", self._zeros[0], w.module.u32(1)))
        return value

    def _operands(self, opcode: Opcode, type: Scalar, operands: Sequence[Id]) -> Sequence[Id]:
        first, last = operands[0], operands[-1]
        match opcode:
            case Opcode.LT | Opcode.MIN | Opcode.MAX | Opcode.SHR:
                return self.hidden(first, type), self.hidden(last, type, 1)
            case Opcode.AND if type.bits == 64:
                return self.hidden(first, type), self.hidden(last, type, 1)
            # Two different comparisons of the same operands could make a three-way one.
            case Opcode.LE:
                return self.hidden(first, type, 1), self.hidden(last, type)
            case Opcode.EQ | Opcode.NE:
                return self.w.binary("OpBitwiseXor", first, last), self._zero(type, 0)
            # A constant divisor or factor stays one, for its speed.
            case Opcode.DIV | Opcode.REM:
                return self.hidden(first, type), last
            case Opcode.MUL if type.bits == 64:
                constants = self.w.module.globals
                return [x if x.name in constants else self.hidden(x, type, side) for side, x in enumerate(operands)]
            case Opcode.CONVERT if type.bits < 32:
                return [self.hidden(first, type)]
            case Opcode.POPCOUNT | Opcode.LEADING_ZEROS:
                return [self.hidden(first, type)]
        return operands

    def _zero(self, type: Scalar, side: int) -> Id:
        return self.w.resize(self._zeros[side], type, "OpSConvert")

    def hidden(self, value: Id, type: Scalar, side: int = 0) -> Id:
        return self.w.binary("OpBitwiseXor", value, self._zero(type, side))
