"""Types, constants and scalar operations in C++. `rg` is the prelude.

No float step is one that nvcc would fuse or flush.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from reducegen.ir.ops import APPROXIMATIONS, Const, Opcode
from reducegen.ir.types import BF16, BOOL, F16, F32, F64, I32, I64, U32, U64, Scalar, unsigned

_PLAIN = {BOOL: "bool", I32: "int", U32: "unsigned", F32: "float", F64: "double"}
_SUFFIXES = {I32: "", U32: "u", I64: "ll", U64: "ull"}
_SIGNS = {Opcode.ADD: "+", Opcode.SUB: "-", Opcode.MUL: "*", Opcode.DIV: "/", Opcode.REM: "%", Opcode.SHL: "<<"}
_SIGNS |= {Opcode.SHR: ">>", Opcode.AND: "&", Opcode.OR: "|", Opcode.XOR: "^"}
_TESTS = {Opcode.EQ: "==", Opcode.NE: "!=", Opcode.LT: "<", Opcode.LE: "<="}
_MAY_OVERFLOW = (Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.SHL)
_ROUNDED = (Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.DIV, Opcode.SQRT)
_MAY_FLUSH = (*_ROUNDED, *_TESTS, Opcode.FMA, Opcode.NEG, Opcode.ABS, Opcode.FLOOR, Opcode.CEIL)
_IN_LIBM = {Opcode.ABS: "fabs", Opcode.FLOOR: "floor", Opcode.CEIL: "ceil", Opcode.TRUNC: "trunc", Opcode.ROUND: "rint"}
_IN_LIBM |= {Opcode.FMA: "fma", Opcode.SQRT: "sqrt"}
_ON_THE_HOST = {Opcode.MIN: "::fmin", Opcode.MAX: "::fmax", Opcode.NANMIN: "::fmin", Opcode.NANMAX: "::fmax"}


def cpp_type(type: Scalar) -> str:
    return _PLAIN.get(type) or f"rg::{type}"


def literal(constant: Const) -> str:
    type, number = constant.type, constant.number
    if type is BOOL:
        return "true" if number else "false"
    if type.is_float:
        if type.is_narrow_float or not math.isfinite(number):
            return f"rg::bitcast<{cpp_type(type)}>({literal(Const(unsigned(type.bits), constant.bits))})"
        return _shortest(constant) + "f" * (type is F32)
    if type not in _SUFFIXES:
        return f"{cpp_type(type)}({number})"
    if type.is_signed and number == type.lowest:  # the minus is no part of a literal
        return f"({number + 1}{_SUFFIXES[type]} - 1)"
    return f"{number if type.is_signed or number < 256 else hex(int(number))}{_SUFFIXES[type]}"


def _shortest(constant: Const) -> str:
    number = float(constant.number)
    if 0 < abs(number) < 1e-37:  # a compiler warns of a decimal that is subnormal
        return number.hex()
    digits = (repr(float(f"{number:.{count}g}")) for count in range(1, 18))
    return next(text for text in digits if constant.type.encode(float(text)) == constant.bits)


def enclosed(expression: str) -> str:
    """In parentheses, if it has an operator outside any."""
    outside = expression
    while (shorter := re.sub(r"\([^()]*\)|\[[^\[\]]*\]|(?<=\w)<[\w:, ]*>", "", outside)) != outside:
        outside = shorter
    return expression if re.fullmatch(r"[\w.:]*", outside) else f"({expression})"


def operation(
    opcode: Opcode, source: Scalar, result: Scalar, operands: Sequence[str], *, may_fuse: bool, is_on_host: bool
) -> str:
    listed, parts = ", ".join(operands), [enclosed(operand) for operand in operands]
    if opcode is Opcode.COPY:
        return operands[0]
    if opcode is Opcode.SELECT:
        return "{} ? {} : {}".format(*parts)
    if opcode is Opcode.BITCAST:
        is_plain = source.is_integer and result.is_integer
        return f"{cpp_type(result)}({listed})" if is_plain else f"rg::bitcast<{cpp_type(result)}>({listed})"
    is_in_ptx = not (may_fuse or is_on_host)
    if is_in_ptx and opcode is Opcode.CONVERT and {source, result} == {F32, F64}:
        return f"rg::to_{result}({listed})"
    is_nan_test = opcode is Opcode.NE and operands[0] == operands[1]
    if is_in_ptx and source is F32 and opcode in _MAY_FLUSH and not is_nan_test:
        return f"rg::f{opcode}({listed})"
    if opcode is Opcode.CONVERT:
        return _converted(operands[0], source, result)
    if opcode in _TESTS:
        return _TESTS[opcode].join([f"{parts[0]} ", f" {parts[1]}"])
    if source.is_float:
        return _on_floats(opcode, source, listed, parts, may_fuse, is_on_host)
    if source is BOOL:
        if opcode is Opcode.XOR:
            return f"!{parts[0]}" if parts[1] == "true" else f"{parts[0]} != {parts[1]}"
        # Of `&&` and `||`, nvcc makes branches that it does not always take out again.
        return f"bool({parts[0]} {'&' if opcode in (Opcode.AND, Opcode.MIN) else '|'} {parts[1]})"
    if opcode not in _SIGNS or (opcode in _MAY_OVERFLOW and source not in (U32, U64)):
        return f"rg::{opcode}({listed})"
    infix = f"{parts[0]} {_SIGNS[opcode]} {parts[1]}"
    return infix if source.bits >= 32 else f"{cpp_type(result)}({infix})"


def _on_floats(
    opcode: Opcode, type: Scalar, listed: str, parts: Sequence[str], may_fuse: bool, is_on_host: bool
) -> str:
    if opcode is Opcode.NEG:
        return f"-{parts[0]}"
    if opcode in _SIGNS and (may_fuse or is_on_host):
        return f"{parts[0]} {_SIGNS[opcode]} {parts[1]}"
    if opcode in _ROUNDED and not is_on_host:
        return f"__{'f' if type is F32 else 'd'}{opcode}_rn({listed})"
    if opcode in _IN_LIBM or (is_on_host and opcode in _ON_THE_HOST):
        name = _ON_THE_HOST.get(opcode) or f"::{_IN_LIBM[opcode]}"
        return f"{name}{'f' * (type is F32)}({listed})"
    assert opcode in APPROXIMATIONS or opcode in _ON_THE_HOST, opcode
    return f"rg::{'float_' * (opcode in (Opcode.MIN, Opcode.MAX))}{opcode}({listed})"


def _converted(value: str, source: Scalar, result: Scalar) -> str:
    assert not source.is_fp8 and not result.is_fp8, "a pass has written these out"
    if {source, result} & {F16, BF16}:
        return f"rg::to_{result}({value})"
    if source.is_float and not result.is_float:
        ends = (literal(Const.of(result, end)) for end in (result.lowest, result.highest))
        return f"rg::to_integer({value}, {', '.join(ends)})"
    return f"{cpp_type(result)}({value})"
