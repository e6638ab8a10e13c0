"""The meaning of a combiner, as the source wrote it, on terms."""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.ir.ops import Compute, Const, If, Opcode, Operand, Region
from reducegen.ir.types import Scalar
from reducegen.proof.logic import numbers
from reducegen.proof.logic.build import apply, build, compare, ite, not_, resize
from reducegen.proof.logic.terms import Term, const
from reducegen.proof.outcomes import UnmodelledError

_TYPED = {
    Opcode.ADD: numbers.add,
    Opcode.SUB: numbers.subtract,
    Opcode.MUL: numbers.multiply,
    Opcode.EQ: numbers.equal,
    Opcode.LT: numbers.less,
    Opcode.LE: numbers.at_most,
}
_ROUNDINGS = {Opcode.FLOOR: "rmi", Opcode.CEIL: "rpi", Opcode.TRUNC: "rzi", Opcode.ROUND: "rni"}
_APPROXIMATIONS = {
    Opcode.FAST_EXP2: "ex2",
    Opcode.FAST_LOG2: "lg2",
    Opcode.FAST_RCP: "rcp",
    Opcode.FAST_RSQRT: "rsqrt",
    Opcode.FAST_SIN: "sin",
    Opcode.FAST_COS: "cos",
}


def constant(value: Const) -> Term:
    return const(value.type.bits, value.bits)


def interpret(region: Region, arguments: Sequence[Term], fast_math: bool) -> tuple[Term, ...]:
    values: dict[Operand, Term] = dict(zip(region.parameters, arguments, strict=True))

    def read(operands: Sequence[Operand]) -> list[Term]:
        return [constant(operand) if isinstance(operand, Const) else values[operand] for operand in operands]

    def run(inner: Region) -> list[Term]:
        for op in inner.ops:
            operands = read(op.operands)
            if isinstance(op, If):
                results = [ite(operands[0], *pair) for pair in zip(run(op.then), run(op.otherwise), strict=True)]
            elif isinstance(op, Compute):
                results = [compute(op, operands, fast_math)]
            else:
                raise UnmodelledError("its combiner holds a loop")
            values.update(zip(op.results, results, strict=True))
        return read(inner.yields)

    return tuple(run(region))


def compute(op: Compute, operands: Sequence[Term], fast_math: bool) -> Term:
    opcode, type, result = op.opcode, op.operands[0].type, op.results[0].type
    first, last = operands[0], operands[-1]
    if opcode in _TYPED:
        return _TYPED[opcode](first, last, type)
    if opcode in _ROUNDINGS:
        return build("fround", type.bits, (first,), _ROUNDINGS[opcode])
    if opcode in _APPROXIMATIONS:
        return build("approximate", 32, (first,), _APPROXIMATIONS[opcode])
    match opcode:
        case Opcode.COPY | Opcode.BITCAST:
            return first
        case Opcode.SELECT:
            return ite(*operands)
        case Opcode.CONVERT:
            return numbers.convert(first, type, result)
        case Opcode.NE:
            return not_(numbers.equal(first, last, type))
        case Opcode.AND | Opcode.OR | Opcode.XOR:
            return apply(opcode.value, first, last)
        case Opcode.MIN | Opcode.MAX | Opcode.NANMIN | Opcode.NANMAX:
            return apply(("f" if type.is_float else "s" if type.is_signed else "u") + opcode.value, first, last)
        case Opcode.NEG:
            return numbers.negate(first, type)
        case Opcode.ABS:
            return numbers.absolute(first, type)
        case Opcode.SHL | Opcode.SHR:
            return apply("shl" if opcode is Opcode.SHL else "ashr" if type.is_signed else "lshr", first, last)
        case Opcode.POPCOUNT | Opcode.LEADING_ZEROS:
            return resize(build("popc" if opcode is Opcode.POPCOUNT else "clz", 32, (first,)), type.bits)
        case Opcode.DIV if type.is_float:
            return numbers.divide(first, last, type)
        case Opcode.DIV | Opcode.REM:
            return _divide(opcode is Opcode.DIV, first, last, type)
        case Opcode.FMA:
            return numbers.fused_multiply_add(first, operands[1], last, fast_math)
        case Opcode.SQRT:
            return apply("fsqrt", first)
    raise UnmodelledError(f"its combiner uses `{opcode}`, which is not modelled")


def _divide(gives_quotient: bool, dividend: Term, divisor: Term, type: Scalar) -> Term:
    """A divisor of 0 gives 0, and the one quotient that overflows wraps."""
    zero = const(type.bits, 0)
    result = (numbers.divide if gives_quotient else numbers.remainder)(dividend, divisor, type)
    if type.is_signed:
        negated = numbers.negate(dividend, type) if gives_quotient else zero
        result = ite(compare("eq", divisor, const(type.bits, -1)), negated, result)
    return ite(compare("eq", divisor, zero), zero, result)
