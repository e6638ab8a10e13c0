"""The scalar operations in target-neutral LLVM IR. Divisions and shifts have been guarded already."""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.backends.llvm.text import FunctionWriter, Typed, constant, llvm_type, suffix
from reducegen.ir.ops import Const, Opcode
from reducegen.ir.types import Scalar

# For signed integers, for unsigned ones and bool, and for floats.
_INSTRUCTIONS = {
    Opcode.ADD: ("add", "add", "fadd"),
    Opcode.SUB: ("sub", "sub", "fsub"),
    Opcode.MUL: ("mul", "mul", "fmul"),
    Opcode.DIV: ("sdiv", "udiv", "fdiv"),
    Opcode.REM: ("srem", "urem", ""),
    Opcode.AND: ("and", "and", ""),
    Opcode.OR: ("or", "or", ""),
    Opcode.XOR: ("xor", "xor", ""),
    Opcode.SHL: ("shl", "shl", ""),
    Opcode.SHR: ("ashr", "lshr", ""),
    Opcode.EQ: ("icmp eq", "icmp eq", "fcmp oeq"),
    Opcode.NE: ("icmp ne", "icmp ne", "fcmp une"),
    Opcode.LT: ("icmp slt", "icmp ult", "fcmp olt"),
    Opcode.LE: ("icmp sle", "icmp ule", "fcmp ole"),
}
_INTRINSICS = {
    Opcode.MIN: ("smin", "umin", "minimum"),
    Opcode.MAX: ("smax", "umax", "maximum"),
    Opcode.NANMIN: ("", "", "minimumnum"),
    Opcode.NANMAX: ("", "", "maximumnum"),
    Opcode.ABS: ("abs", "", "fabs"),
    Opcode.POPCOUNT: ("ctpop", "ctpop", ""),
    Opcode.LEADING_ZEROS: ("ctlz", "ctlz", ""),
    Opcode.FMA: ("", "", "fma"),
    Opcode.SQRT: ("", "", "sqrt"),
    Opcode.FLOOR: ("", "", "floor"),
    Opcode.CEIL: ("", "", "ceil"),
    Opcode.TRUNC: ("", "", "trunc"),
    Opcode.ROUND: ("", "", "roundeven"),
}
_NEVER_POISON = Typed("i1", "false")


def scalar_operation(
    w: FunctionWriter, opcode: Opcode, source: Scalar, result: Scalar, operands: Sequence[Typed], fast_math: bool
) -> Typed:
    column = 2 if source.is_float else 0 if source.is_signed else 1
    if opcode in _INSTRUCTIONS:
        may_fuse = fast_math and source.is_float and opcode in (Opcode.ADD, Opcode.SUB, Opcode.MUL)
        return w.binary(_INSTRUCTIONS[opcode][column] + (" contract" if may_fuse else ""), operands[0], operands[1])
    if opcode in _INTRINSICS:
        name = _INTRINSICS[opcode][column]
        extra = [_NEVER_POISON] if name in ("abs", "ctlz") else []
        return w.pure_call(llvm_type(result), f"llvm.{name}.{suffix(result)}", *operands, *extra)
    match opcode:
        case Opcode.NEG if source.is_float:
            return w.pure(operands[0].type, f"fneg {operands[0]}")
        case Opcode.NEG:
            return w.binary("sub", constant(Const(source, 0)), operands[0])
        case Opcode.SELECT:
            return w.select(*operands)
        case Opcode.BITCAST:
            return w.cast("bitcast", operands[0], llvm_type(result))
    assert opcode is Opcode.CONVERT, opcode
    return _convert(w, operands[0], source, result)


def _convert(w: FunctionWriter, value: Typed, source: Scalar, result: Scalar) -> Typed:
    type, grows = llvm_type(result), result.bits > source.bits
    if source.is_float and result.is_float:
        return w.cast("fpext" if grows else "fptrunc", value, type)
    if source.is_float:
        return w.pure_call(type, f"llvm.fpto{'s' if result.is_signed else 'u'}i.sat.{suffix(result)}.{source}", value)
    if result.is_float:
        return w.cast("sitofp" if source.is_signed else "uitofp", value, type)
    return w.cast("trunc" if not grows else "sext" if source.is_signed else "zext", value, type)
