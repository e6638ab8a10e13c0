"""Integer operations in a form that a driver cannot fuse with their neighbours.

NVIDIA's driver 580 recognises a saturating sum or difference, a byte swap, a three-way comparison, a test for
overflow or for a power of two, and a product with one bit. At some widths it then gives a wrong result, or refuses the
kernel. Each of those has a comparison, a minimum or maximum, a right shift, a division or a 64-bit product in it, so
operands of these are xor-ed with a zero that is known only at run time.
"""

from __future__ import annotations

from reducegen.backends.spirv.scalars import native_operation
from reducegen.backends.spirv.writer import FunctionWriter, Id
from reducegen.ir.ops import Opcode
from reducegen.ir.types import U32, Scalar


class Unfused:
    def __init__(self, w: FunctionWriter, grid_dim: Id, block_id: Id) -> None:
        """A zero for each side of an operation, since the same one on both could cancel."""
        self.w, self.zeros = w, list[Id]()
        for axis in (0, 1):
            size, place = (w.let(w.module.held(U32), "OpCompositeExtract", ids, axis) for ids in (grid_dim, block_id))
            # The sign of a positive number, spread so that no bit is known.
            self.zeros.append(w.binary("OpShiftRightArithmetic", w.binary("OpISub", size, place), w.module.u32(31)))

    def binary(self, opcode: Opcode, type: Scalar, left: Id, right: Id) -> Id:
        w = self.w

        def zero(side: int) -> Id:
            return w.resize(self.zeros[side], type, "OpSConvert")

        def hidden(value: Id, side: int) -> Id:
            return w.binary("OpBitwiseXor", value, zero(side))

        match opcode:
            case Opcode.LT | Opcode.MIN | Opcode.MAX:
                left, right = hidden(left, 0), hidden(right, 1)
            # Two different comparisons of the same operands could make a three-way one.
            case Opcode.LE:
                left, right = hidden(left, 1), hidden(right, 0)
            case Opcode.EQ | Opcode.NE:
                left, right = w.binary("OpBitwiseXor", left, right), zero(0)
            case Opcode.SHR:
                right = hidden(right, 1)
            case Opcode.DIV | Opcode.REM:  # a constant divisor stays one, for its speed
                left = hidden(left, 0)
            case Opcode.MUL if type.bits == 64:  # and so does a constant factor
                left, right = (x if x.name in w.module.globals else hidden(x, at) for at, x in enumerate((left, right)))
        return native_operation(w, opcode, type, type, [left, right])
