"""From the arguments of a reduction or a scan to its monoid, and to the values that the monoid combines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reducegen.errors import CompileError
from reducegen.frontend.arguments import operand_type
from reducegen.frontend.calls import Call, apply
from reducegen.frontend.coercion import coerce, common_scalar, in_each_default, type_of
from reducegen.frontend.context import Context
from reducegen.frontend.finishing import finished
from reducegen.frontend.items import (
    Function,
    Item,
    Located,
    RegistersType,
    Type,
    assemble,
    describe,
    flatten,
    leaves,
    scalars_in,
    with_leaves,
)
from reducegen.ir.monoids import arg_monoid, builtin_monoid
from reducegen.ir.ops import Const, Monoid, Operand, Value
from reducegen.ir.rewrite import is_arithmetic
from reducegen.ir.types import BOOL, U32, Scalar


@dataclass(frozen=True, slots=True)
class Combination:
    monoid: Monoid
    type: Type  # of one value that is combined, before the monoid widens it
    parts: Sequence[Located]  # for each scalar of that type: a scalar, or a register array of them

    def operands(self, cx: Context, elements: Sequence[Located]) -> list[Operand]:
        """One element of each part, typed."""
        pairs = zip(elements, scalars_in(self.type), strict=True)
        return [operand for element, type in pairs for operand in flatten(coerce(cx, element, type))]


Finish = Callable[[Combination], Item]  # emits the reduction or the scan


def _element_type(value: Located, default: Scalar) -> Scalar:
    type = type_of(value, default)
    return type.element if isinstance(type, RegistersType) else common_scalar([value], value.span, default)


def by_operator(operator: str, call: Call, arguments: Sequence[Located], finish: Finish) -> Item:
    """Each part of a tuple is combined by itself."""
    (value,) = arguments

    def of_part(part: Located) -> Item:
        return in_each_default(call.cx, [part], lambda default: finish(_builtin(call, operator, part, default)))

    return with_leaves(value.item, (of_part(Located(part, value.span)) for part in leaves(value.item)))


def by_index(operator: str, call: Call, arguments: Sequence[Located], finish: Finish) -> Item:
    value, index = arguments
    return in_each_default(call.cx, [value], lambda default: finish(_arg(call, operator, value, index, default)))


def by_combiner(call: Call, arguments: Sequence[Located], finish: Finish) -> Item:
    value, combiner, identity = arguments
    return in_each_default(call.cx, [value], lambda default: finish(_user(call, value, combiner, identity, default)))


def _builtin(call: Call, operator: str, value: Located, default: Scalar) -> Combination:
    type = _element_type(value, default)
    if type.is_float and operator in ("and", "or", "xor"):
        raise CompileError(f"`{call.name}` does not take {type}", value.span, hint="`bitcast` it first")
    if type is BOOL and operator in ("add", "mul"):
        hint = f"to count, write `{call.name}(i32(flag))`; for logic, use the `or` and `and` operators"
        raise CompileError(f"`{call.name}` does not take bool", value.span, hint=hint)
    return Combination(builtin_monoid(operator, type, call.span), type, [value])


def _arg(call: Call, operator: str, value: Located, index: Located, default: Scalar) -> Combination:
    type, index_type = _element_type(value, default), _element_type(index, default)
    if not index_type.is_integer:
        raise CompileError(f"the index must be an integer, not {index_type}", index.span)
    monoid = arg_monoid(operator, U32 if type is BOOL else type.carrier, index_type.carrier, call.span)
    return Combination(monoid, (type, index_type), [value, index])


def _user(call: Call, value: Located, combiner: Located, identity: Located, default: Scalar) -> Combination:
    type = operand_type(call.cx, combiner, value, default)
    parts = _parts(call.cx, value, type)
    return Combination(_user_monoid(call, type, combiner, identity), type, parts)


def _parts(cx: Context, value: Located, type: Type) -> list[Located]:
    """Where the combiner takes a scalar, a register array may stand."""
    if isinstance(type, Scalar):
        return [value]
    if isinstance(type, tuple) and isinstance(value.item, tuple) and len(type) == len(value.item):
        pairs = zip(value.item, type, strict=True)
        return [part for item, wanted in pairs for part in _parts(cx, Located(item, value.span), wanted)]
    return [Located(operand, value.span) for operand in flatten(coerce(cx, value, type))]


def _user_monoid(call: Call, type: Type, combiner: Located, identity: Located) -> Monoid:
    b = call.builder
    parts = flatten(coerce(call.cx, identity, type))
    constants = tuple(part for part in parts if isinstance(part, Const))
    if len(constants) < len(parts):
        raise CompileError("the identity must be known at compile time", identity.span)
    parameters = [Value(scalar) for scalar in scalars_in(type) * 2]
    remaining = iter(parameters)
    pair = [Located(assemble(type, remaining), combiner.span) for _ in range(2)]
    with b.inside(b.arm()):
        combined = Located(apply(call.cx, combiner, pair), combiner.span)
        combine = finished(call.cx, b.region(flatten(coerce(call.cx, combined, type)), parameters))
    if not is_arithmetic(combine, loops=True):
        hint = "it cannot use memory, thread ids, collectives, `print` or `assert`"
        raise CompileError("a combiner must compute from its two arguments alone", combiner.span, hint=hint)
    name = combiner.item.definition.name if isinstance(combiner.item, Function) else describe(combiner.item).strip("`")
    return Monoid(name, combine, constants, builtin=False)
