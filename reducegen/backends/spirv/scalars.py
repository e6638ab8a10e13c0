"""The scalar operations as SPIR-V's own instructions, which for floats are looser than the language."""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.backends.spirv.writer import FunctionWriter, Id
from reducegen.ir.ops import Const, Opcode
from reducegen.ir.types import BOOL, F32, I64, U32, Scalar

# For signed integers, and for unsigned ones.
_INTEGER = {
    Opcode.ADD: ("OpIAdd", "OpIAdd"),
    Opcode.SUB: ("OpISub", "OpISub"),
    Opcode.MUL: ("OpIMul", "OpIMul"),
    Opcode.DIV: ("OpSDiv", "OpUDiv"),
    Opcode.REM: ("", "OpUMod"),
    Opcode.AND: ("OpBitwiseAnd", "OpBitwiseAnd"),
    Opcode.OR: ("OpBitwiseOr", "OpBitwiseOr"),
    Opcode.XOR: ("OpBitwiseXor", "OpBitwiseXor"),
    Opcode.SHL: ("OpShiftLeftLogical", "OpShiftLeftLogical"),
    Opcode.SHR: ("OpShiftRightArithmetic", "OpShiftRightLogical"),
    Opcode.EQ: ("OpIEqual", "OpIEqual"),
    Opcode.NE: ("OpINotEqual", "OpINotEqual"),
    Opcode.LT: ("OpSLessThan", "OpULessThan"),
}
_LOGICAL = {
    Opcode.AND: "OpLogicalAnd",
    Opcode.OR: "OpLogicalOr",
    Opcode.XOR: "OpLogicalNotEqual",
    Opcode.EQ: "OpLogicalEqual",
    Opcode.NE: "OpLogicalNotEqual",
}
_FLOAT = {Opcode.ADD: "OpFAdd", Opcode.SUB: "OpFSub", Opcode.MUL: "OpFMul", Opcode.DIV: "OpFDiv"}
_EXTENDED = {
    Opcode.SQRT: "Sqrt",
    Opcode.FAST_EXP2: "Exp2",
    Opcode.FAST_LOG2: "Log2",
    Opcode.FAST_RSQRT: "InverseSqrt",
    Opcode.FAST_SIN: "Sin",
    Opcode.FAST_COS: "Cos",
}


def native_operation(
    w: FunctionWriter, opcode: Opcode, source: Scalar, result: Scalar, operands: Sequence[Id], may_fuse: bool = False
) -> Id:
    match opcode:
        case Opcode.BITCAST | Opcode.COPY:
            return operands[0]
        case Opcode.SELECT:
            return w.select(*operands)
        case Opcode.CONVERT:
            return _convert(w, operands[0], source, result)
        case Opcode.FAST_RCP:
            return _float(w, Opcode.DIV, F32, [w.module.constant(Const.of(F32, 1)), *operands], may_fuse)
    if source.is_float:
        return _float(w, opcode, source, operands, may_fuse)
    if source is not BOOL:
        return _integer(w, opcode, source, operands)
    if opcode in _LOGICAL:
        return w.binary(_LOGICAL[opcode], *operands)
    value = _integer(w, opcode, U32, [_convert(w, operand, BOOL, U32) for operand in operands])
    return value if value.type == w.module.register_type(BOOL) else _convert(w, value, U32, BOOL)


def _float(w: FunctionWriter, opcode: Opcode, type: Scalar, operands: Sequence[Id], may_fuse: bool) -> Id:
    floats = [_as_float(w, operand, type) for operand in operands]
    if opcode in _EXTENDED:
        value = w.let(floats[0].type, "OpExtInst", "%glsl", _EXTENDED[opcode], *floats)
    else:
        value = w.binary(_FLOAT[opcode], *floats)
        if not may_fuse:
            w.module.decorations.append(f"OpDecorate {value} NoContraction")
    return w.let(w.module.register_type(type), "OpBitcast", value)


def _as_float(w: FunctionWriter, value: Id, type: Scalar) -> Id:
    w.float_widths.add(type.bits)
    return w.let(w.module.float(type), "OpBitcast", value)


def _integer(w: FunctionWriter, opcode: Opcode, type: Scalar, operands: Sequence[Id]) -> Id:
    first = operands[0]
    match opcode:
        case Opcode.NEG:
            return w.let(first.type, "OpSNegate", first)
        case Opcode.MIN | Opcode.MAX:
            is_less = _integer(w, Opcode.LT, type, operands)
            return w.select(is_less, *(operands if opcode is Opcode.MIN else operands[::-1]))
        case Opcode.LE:
            return w.let(w.module.register_type(BOOL), "OpLogicalNot", _integer(w, Opcode.LT, type, operands[::-1]))
        case Opcode.LT if type is I64:
            return _is_less_by_halves(w, operands)
        case Opcode.REM if type.is_signed:  # Vulkan leaves OpSRem of a negative number undefined
            return w.binary("OpISub", first, w.binary("OpIMul", w.binary("OpSDiv", *operands), operands[1]))
        case Opcode.POPCOUNT | Opcode.LEADING_ZEROS:
            return w.resize(_count_bits(w, opcode, type, first), type)
    return w.binary(_INTEGER[opcode][not type.is_signed], *operands)


def _high_word(w: FunctionWriter, value: Id) -> Id:
    return w.resize(w.binary("OpShiftRightLogical", value, w.module.u32(32)), U32)


def _is_less_by_halves(w: FunctionWriter, operands: Sequence[Id]) -> Id:
    """Mesa 22 wrongly narrows a signed comparison with a widened i32, and NVIDIA's driver loses flipped sign bits."""
    highs = [_high_word(w, operand) for operand in operands]
    by_lows = w.binary("OpULessThan", *(w.resize(operand, U32) for operand in operands))
    return w.select(w.binary("OpIEqual", *highs), by_lows, w.binary("OpSLessThan", *highs))


def _count_bits(w: FunctionWriter, opcode: Opcode, type: Scalar, value: Id) -> Id:
    """Vulkan counts the bits of 32-bit words only."""
    u32 = w.module.u32
    words = [w.resize(value, U32)]
    if type.bits == 64:
        words.append(_high_word(w, value))
    if opcode is Opcode.POPCOUNT and type.bits < 32:  # NVIDIA's driver miscounts a narrow zero's trailing zeros
        filled = w.binary("OpBitwiseOr", words[0], u32(2**32 - 2**type.bits))
        return w.binary("OpISub", w.let(filled.type, "OpBitCount", filled), u32(32 - type.bits))
    if opcode is Opcode.POPCOUNT:
        counts = [w.let(word.type, "OpBitCount", word) for word in words]
        return w.binary("OpIAdd", *counts) if type.bits == 64 else counts[0]
    word, last = words[0], u32(type.bits - 1)
    if type.bits == 64:
        is_low = w.binary("OpIEqual", words[1], u32(0))
        word, last = w.select(is_low, *words), w.select(is_low, last, u32(31))
    return w.binary("OpISub", last, w.let(word.type, "OpExtInst", "%glsl", "FindUMsb", word))  # -1 for no bit


def _convert(w: FunctionWriter, value: Id, source: Scalar, result: Scalar) -> Id:
    """Never between two floats, and from a float only when it is in range."""
    module, extend = w.module, "OpSConvert" if source.is_signed else "OpUConvert"
    if source is BOOL:
        return w.select(value, module.constant(Const.of(result, 1)), module.constant(Const(result, 0)))
    if result is BOOL:
        return w.binary("OpINotEqual", value, module.constant(Const(source, 0)))
    if source.is_float:
        opcode = "OpConvertFToS" if result.is_signed else "OpConvertFToU"
        whole = w.let(module.register_type(result if result.bits == 64 else U32), opcode, _as_float(w, value, source))
        return w.resize(whole, result)
    if not result.is_float:
        return w.resize(value, result, extend)
    w.float_widths.add(result.bits)
    value = value if source.bits == 64 else w.resize(value, U32, extend)
    converted = w.let(module.float(result), "OpConvertSToF" if source.is_signed else "OpConvertUToF", value)
    return w.let(module.register_type(result), "OpBitcast", converted)
