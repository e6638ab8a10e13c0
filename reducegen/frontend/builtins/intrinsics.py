"""The built-in scalar functions and conversions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

from reducegen.errors import CompileError
from reducegen.frontend.calls import Call, Handler, type_argument
from reducegen.frontend.coercion import coerce_scalar, common_scalar, has_default_float, lift
from reducegen.frontend.functions import call_library
from reducegen.frontend.items import Defaulted, Item, Literal, Located, Pending
from reducegen.frontend.operators import require_kind
from reducegen.frontend.twins import checked_against_twin
from reducegen.ir.builder import Builder
from reducegen.ir.fold import convert
from reducegen.ir.ops import Const, Opcode, Operand
from reducegen.ir.types import BOOL, F32, F64, I32, Scalar, unsigned

_FLOATS = ("float",)
_INTEGERS = ("signed", "unsigned")
_NUMBERS = _INTEGERS + _FLOATS

# Written in .rk from exactly rounded operations, so that they need no toolkit and give the same bits everywhere.
_MATH_FILES = {
    "exponential": ("exp", "exp2", "expm1", "tanh"),
    "logarithm": ("log", "log2", "log10", "log1p"),
    "power": ("pow",),
    "trigonometric": ("sin", "cos", "tan"),
    "error_function": ("erf",),
}


def conversion(call: Call, type: Scalar) -> Item:
    """`f32(x)`."""
    (value,) = call.arguments("value")
    cx, item = call.cx, value.item
    if literal := _literal(item):
        if type.is_float or (type.is_integer and isinstance(literal.number, int)):
            return Const.of(type, literal.number)
        return convert(Const.of(F64, literal.number), type)
    if isinstance(item, Pending) and type is not BOOL and type.is_float == item.default.is_float:
        return item.build(type)
    if type is F64 and common_scalar([value], value.span) is F32:
        return coerce_scalar(cx, value, F64)
    return _leaving_floats(call, value, type, lambda operand: cx.builder.convert(operand, type))


def _literal(item: Item) -> Literal | None:
    if isinstance(item, Defaulted) and item.literal:
        return Literal(float(item.literal.number))
    return item if isinstance(item, Literal) else None


def _leaving_floats(call: Call, value: Located, type: Scalar, finish: Callable[[Operand], Operand]) -> Item:
    def run(default: Scalar) -> Operand:
        return finish(coerce_scalar(call.cx, value, common_scalar([value], value.span, default)))

    return (
        checked_against_twin(call.cx, run, call.span) if has_default_float([value]) and not type.is_float else run(F32)
    )


def _bitcast(call: Call) -> Item:
    value, target = call.arguments("value", "type")
    type = type_argument(target)
    if isinstance(value.item, Literal) and isinstance(value.item.number, int) and value.item.number >= 0:
        operand = coerce_scalar(call.cx, value, unsigned(max(8, type.bits)))
    else:
        operand = coerce_scalar(call.cx, value, common_scalar([value], value.span, F64 if type.bits == 64 else F32))
    if operand.type.bits != type.bits:
        raise CompileError(f"cannot bitcast {operand.type} to {type}: their sizes differ", call.span)
    return call.builder.bitcast(operand, type)


def _saturate(call: Call) -> Item:
    """The nearest value of an integer type, or the nearest finite one of an FP8 type."""
    value, target = call.arguments("value", "type")
    b, type = call.builder, type_argument(target)
    if not type.is_fp8:
        require_kind(type, _INTEGERS, call.name, target.span)

    def nearest(operand: Operand) -> Operand:
        if type.is_fp8:
            wide, bound = operand if operand.type is F64 else b.convert(operand, F32), type.greatest_finite
            return b.convert(b.compute(Opcode.MIN, b.compute(Opcode.MAX, wide, -bound), bound), type)
        if operand.type.is_float:
            return b.convert(b.compute(Opcode.ROUND, operand), type)
        if operand.type.lowest < type.lowest:
            operand = b.compute(Opcode.MAX, operand, type.lowest)
        if operand.type.highest > type.highest:
            operand = b.compute(Opcode.MIN, operand, type.highest)
        return b.convert(operand, type)

    if (literal := _literal(value.item)) and isinstance(literal.number, float):
        return nearest(Const.of(F64, literal.number))
    return _leaving_floats(call, value, type, nearest)


def _of_type(answer: Callable[[Scalar], Const], call: Call) -> Item:
    return answer(type_argument(call.arguments("type")[0]))


def _elementwise(parameters: str, kinds: tuple[str, ...], apply: Opcode | Callable[..., Operand]) -> Handler:
    """A function of scalars of one type. `apply` takes the builder, then the operands."""

    def handle(call: Call) -> Item:
        def checked(*operands: Operand) -> Operand:
            require_kind(operands[0].type, kinds, call.name, call.span)
            b = call.builder
            return b.compute(apply, *operands) if isinstance(apply, Opcode) else apply(b, *operands)

        return lift(call.cx, call.arguments(*parameters.split()), call.span, checked, call.name, kinds == _FLOATS)

    return handle


def _extreme(opcode: Opcode, call: Call) -> Item:
    values = call.positional if len(call.positional) > 2 and not call.keywords else call.arguments("a", "b")

    def apply(a: Operand, b: Operand) -> Operand:
        plain = Opcode(opcode.removeprefix("nan"))
        if a.type is BOOL:
            return call.builder.compute(Opcode.AND if plain is Opcode.MIN else Opcode.OR, a, b)
        return call.builder.compute(opcode if a.type.is_float else plain, a, b)

    return lift(call.cx, values, call.span, lambda *operands: reduce(apply, operands))


def _predicate(test: Callable[[Builder, Operand], Operand], call: Call) -> Item:
    b, (value,) = call.builder, call.arguments("x")
    return _leaving_floats(call, value, BOOL, lambda x: test(b, x if x.type is F64 else b.convert(x, F32)))


def _ceil_div(b: Builder, dividend: Operand, divisor: Operand) -> Operand:
    quotient, remainder = b.compute(Opcode.DIV, dividend, divisor), b.compute(Opcode.REM, dividend, divisor)
    fell_short = b.and_(b.ne(remainder, 0), b.eq(b.lt(remainder, 0), b.lt(divisor, 0)))
    return b.add(quotient, b.convert(fell_short, quotient.type))


def _copysign(b: Builder, magnitude: Operand, sign: Operand) -> Operand:
    bits, top = unsigned(sign.type.bits), 1 << (sign.type.bits - 1)
    return b.bitcast(b.or_(b.and_(b.bitcast(magnitude, bits), ~top), b.and_(b.bitcast(sign, bits), top)), sign.type)


def _in_f32(apply: Callable[..., Operand]) -> Callable[..., Operand]:
    """Runs a function of several steps on narrow floats in f32, and rounds once."""

    def widened(b: Builder, *operands: Operand) -> Operand:
        type = operands[0].type
        return b.convert(apply(b, *(b.convert(x, type.carrier) for x in operands)), type)

    return widened


def _library(file: str, parameters: str, call: Call) -> Item:
    def apply(b: Builder, *operands: Operand) -> Operand:
        arguments = [Located(operand, call.span) for operand in operands]
        result = call_library(call.cx, file, f"{call.name}_{operands[0].type}", arguments, call.span)
        assert isinstance(result, Operand)
        return result

    return _elementwise(parameters, _FLOATS, _in_f32(apply))(call)


def _approximate(parameters: str, apply: Opcode | Callable[..., Operand], call: Call) -> Item:
    def checked(b: Builder, *operands: Operand) -> Operand:
        if operands[0].type is F64:
            raise CompileError(f"`{call.name}` does not take f64", call.span, hint="convert it with `f32(...)`")
        return b.compute(apply, *operands) if isinstance(apply, Opcode) else apply(b, *operands)

    return _elementwise(parameters, _FLOATS, _in_f32(checked))(call)


_APPROXIMATIONS: dict[str, Opcode | Callable[..., Operand]] = {
    "fast_exp": lambda b, x: b.compute(Opcode.FAST_EXP2, b.mul(x, math.log2(math.e))),
    "fast_exp2": Opcode.FAST_EXP2,
    "fast_log": lambda b, x: b.mul(b.compute(Opcode.FAST_LOG2, x), math.log(2)),
    "fast_log2": Opcode.FAST_LOG2,
    "fast_rcp": Opcode.FAST_RCP,
    "fast_rsqrt": Opcode.FAST_RSQRT,
    "fast_sin": Opcode.FAST_SIN,
    "fast_cos": Opcode.FAST_COS,
}

INTRINSICS: dict[str, Handler] = {
    "bitcast": _bitcast,
    "saturate": _saturate,
    "lowest": partial(_of_type, lambda type: Const.of(type, type.lowest)),
    "highest": partial(_of_type, lambda type: Const.of(type, type.highest)),
    "size_of": partial(_of_type, lambda type: Const.of(I32, type.bytes)),
    "isnan": partial(_predicate, Builder.is_nan),
    "isinf": partial(_predicate, lambda b, x: b.eq(b.compute(Opcode.ABS, x), math.inf)),
    "isfinite": partial(_predicate, lambda b, x: b.lt(b.compute(Opcode.ABS, x), math.inf)),
    "abs": _elementwise("x", _NUMBERS, lambda b, x: x if x.type.kind == "unsigned" else b.compute(Opcode.ABS, x)),
    "clamp": _elementwise(
        "x low high", _NUMBERS, lambda b, x, low, high: b.compute(Opcode.MIN, b.compute(Opcode.MAX, x, low), high)
    ),
    "ceil_div": _elementwise("dividend divisor", _INTEGERS, _ceil_div),
    "popcount": _elementwise("x", _INTEGERS, Opcode.POPCOUNT),
    "leading_zeros": _elementwise("x", _INTEGERS, Opcode.LEADING_ZEROS),
    "trailing_zeros": _elementwise(
        "x", _INTEGERS, lambda b, x: b.compute(Opcode.POPCOUNT, b.and_(b.not_(x), b.sub(x, 1)))
    ),
    "fma": _elementwise("a b c", _FLOATS, Opcode.FMA),
    "copysign": _elementwise("magnitude sign", _FLOATS, _copysign),
    "rsqrt": _elementwise("x", _FLOATS, _in_f32(lambda b, x: b.compute(Opcode.DIV, 1, b.compute(Opcode.SQRT, x)))),
    "fast_div": partial(_approximate, "dividend divisor", lambda b, x, y: b.mul(x, b.compute(Opcode.FAST_RCP, y))),
    **{name: partial(_extreme, Opcode(name)) for name in ("min", "max", "nanmin", "nanmax")},
    **{name: _elementwise("x", _FLOATS, Opcode(name)) for name in ("sqrt", "floor", "ceil", "trunc", "round")},
    **{name: partial(_approximate, "x", apply) for name, apply in _APPROXIMATIONS.items()},
    **{
        name: partial(_library, file, "x y" if name == "pow" else "x")
        for file, names in _MATH_FILES.items()
        for name in names
    },
}
