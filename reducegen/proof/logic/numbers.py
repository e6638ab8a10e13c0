"""Typed arithmetic on terms, as both the source's operations and PTX's instructions need it."""

from __future__ import annotations

import math

from reducegen.ir.types import BF16, F32, Scalar
from reducegen.proof.logic.build import any_of, apply, build, compare, concat, ite, not_, resize
from reducegen.proof.logic.concrete import FLOATS, ones
from reducegen.proof.logic.terms import Term, const, serial


def negate(value: Term, type: Scalar) -> Term:
    if type.is_float:
        sign = const(type.bits, 1 << (type.bits - 1))
        if value.op == "xor" and len(value.args) == 2 and sign in value.args:
            return value.args[value.args[0] is sign]
        return apply("xor", value, sign)
    return apply("sub", const(type.bits, 0), value)


def absolute(value: Term, type: Scalar) -> Term:
    if type.is_float:
        return apply("and", value, const(type.bits, ones(type.bits - 1)))
    return ite(less(value, const(type.bits, 0), type), negate(value, type), value)


def less(left: Term, right: Term, type: Scalar) -> Term:
    return compare("flt" if type.is_float else "slt" if type.is_signed else "ult", left, right)


def equal(left: Term, right: Term, type: Scalar) -> Term:
    return compare("feq" if type.is_float else "eq", left, right)


def at_most(left: Term, right: Term, type: Scalar) -> Term:
    return any_of(less(left, right, type), equal(left, right, type)) if type.is_float else not_(less(right, left, type))


def add(left: Term, right: Term, type: Scalar) -> Term:
    return apply("fadd" if type.is_float else "add", left, right)


def subtract(left: Term, right: Term, type: Scalar) -> Term:
    return apply("fadd", left, negate(right, type)) if type.is_float else apply("sub", left, right)


def _with_positive_constant(left: Term, right: Term) -> tuple[Term, Term]:
    """Two float factors. LLVM moves a sign from one to the other."""
    if any(factor.op == "const" and factor.param >> (factor.width - 1) for factor in (left, right)):
        return negate(left, FLOATS[left.width]), negate(right, FLOATS[left.width])
    return left, right


def multiply(left: Term, right: Term, type: Scalar) -> Term:
    if type.is_float:
        left, right = _with_positive_constant(left, right)
        for factor, other in ((left, right), (right, left)):
            if factor is const(type.bits, type.encode(2)):
                return apply("fadd", other, other)
    return apply("fmul" if type.is_float else "mul", left, right)


def divide(left: Term, right: Term, type: Scalar) -> Term:
    if not type.is_float:
        return apply("sdiv" if type.is_signed else "udiv", left, right)
    if right.op == "const":
        fraction, exponent = math.frexp(type.decode(right.param))
        if abs(fraction) == 0.5 and abs(exponent) < 100:  # its reciprocal is exact
            return multiply(left, const(type.bits, type.encode(1 / type.decode(right.param))), type)
    return apply("fdiv", left, right)


def remainder(left: Term, right: Term, type: Scalar) -> Term:
    return apply("sub", left, apply("mul", divide(left, right, type), right))


def fused_multiply_add(left: Term, right: Term, addend: Term, fast_math: bool) -> Term:
    """Under fast math, code that fuses and code that does not count as the same."""
    if fast_math:
        return apply("fadd", multiply(left, right, FLOATS[left.width]), addend)
    return apply("fma", *sorted(_with_positive_constant(left, right), key=serial), addend)


def convert(value: Term, source: Scalar, result: Scalar) -> Term:
    """Integers wrap. Floats round to the nearest; to an integer they are cut and saturate, and NaN gives 0."""
    if (source, result) == (BF16, F32):
        return concat(const(16, 0), value)
    if source.is_float and result.is_float:
        return value if source is result else build("fconvert", result.bits, (value,), (source, result))
    if source.is_float:
        return build("ftoi", result.bits, (value,), result)
    if result.is_float:
        return build("stof", result.bits, (resize(value, 65, source.is_signed),), result)
    return resize(value, result.bits, source.is_signed)
