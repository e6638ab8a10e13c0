"""Calls on `subgroup`, `block` and the wider scopes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Literal

from reducegen.errors import CompileError
from reducegen.frontend.calls import Call
from reducegen.frontend.coercion import coerce, coerce_scalar, constant_integer, integer, scalar, settle, type_of
from reducegen.frontend.intrinsics import Handler
from reducegen.frontend.items import Function, Item, Located, Type, assemble, describe, flatten, scalars_in
from reducegen.ir.monoids import ARG_OPERATORS, OPERATORS, arg_monoid, builtin_monoid, carrier
from reducegen.ir.ops import (
    Barrier,
    Collective,
    Const,
    Kind,
    Monoid,
    Opcode,
    Operand,
    Scope,
    ShuffleCall,
    ShuffleMode,
    Value,
    Vote,
)
from reducegen.ir.rewrite import is_arithmetic, without_dead_code
from reducegen.ir.types import BOOL, I32, U32, U64, unsigned

_KINDS = {
    Scope.SUBGROUP: tuple(Kind),
    Scope.BLOCK: (Kind.REDUCE, Kind.REDUCE_ALL, Kind.INCLUSIVE, Kind.EXCLUSIVE),
    Scope.CLUSTER: (Kind.REDUCE, Kind.REDUCE_ALL),
    Scope.GRID: (Kind.REDUCE,),
}
_SHUFFLES = {
    "shuffle": (ShuffleMode.INDEX, "lane"),
    "shuffle_xor": (ShuffleMode.XOR, "mask"),
    "shuffle_down": (ShuffleMode.DOWN, "delta"),
    "shuffle_up": (ShuffleMode.UP, "delta"),
}


class _Request:
    """The parts that every reduction and scan has in common."""

    def __init__(self, call: Call, scope: Scope, kind: Kind, *names: str) -> None:
        self.call, self.scope, self.kind = call, scope, kind
        names = (names[0], "head", *names[1:]) if kind is Kind.SEGMENTED else names
        given = call.arguments(*names, optional="log2_size" if scope is Scope.SUBGROUP else None)
        self.log2_size = (
            self._log2_size(given.pop()) if len(given) > len(names) else call.host.target.log2_subgroup_size
        )
        self.head = [coerce_scalar(call.builder, given.pop(1), BOOL)] if kind is Kind.SEGMENTED else []
        self.arguments = given

    def _log2_size(self, value: Located) -> int:
        log2_size, target = constant_integer(self.call.builder, value, "`log2_size`"), self.call.host.target
        if log2_size < 0:
            raise CompileError("`log2_size` must not be negative", value.span)
        if log2_size > target.log2_subgroup_size:
            raise CompileError(
                f"log2_size {log2_size} asks for a group wider than the subgroup, "
                f"which has {target.subgroup_size} lanes on {target.name}",
                value.span,
                hint=f"`log2_size` is an exponent, here 0 to {target.log2_subgroup_size}; for more threads use `block`",
            )
        return log2_size

    def emit(self, monoid: Monoid, operands: Sequence[Operand]) -> list[Operand]:
        b = self.call.builder
        collective = Collective(
            results=tuple(map(Value, monoid.types)),
            operands=(*map(b.convert, operands, monoid.types), *self.head),
            call=self.call.name,
            scope=self.scope,
            kind=self.kind,
            monoid=monoid,
            log2_size=self.log2_size,
            strategy=self.call.strategy,
            span=self.call.span,
        )
        return [b.convert(result, operand.type) for result, operand in zip(b.emit(collective), operands, strict=True)]


def _builtin(scope: Scope, kind: Kind, operator: str, call: Call) -> Item:
    """Each scalar of a tuple or a register array gets a collective of its own."""
    request = _Request(call, scope, kind, "value")
    (value,) = request.arguments
    if scope is Scope.GRID and len(scalars_in(type_of(value))) > 1:
        hint = "for several, use `grid.reduce` with a combiner over a tuple"
        raise CompileError(f"`{call.name}` takes one scalar", value.span, hint=hint)
    results = []
    for operand in flatten(settle(call.builder, value)):
        if operand.type.is_float and operator in ("and", "or", "xor"):
            raise CompileError(f"`{call.name}` does not take {operand.type}", value.span, hint="`bitcast` it first")
        if operand.type is BOOL and operator in ("add", "mul"):
            hint = f"to count, write `{call.name}(i32(flag))`; for logic, use the `or` and `and` operators"
            raise CompileError(f"`{call.name}` does not take bool", value.span, hint=hint)
        results += request.emit(builtin_monoid(operator, operand.type, call.span), [operand])
    return assemble(type_of(value), iter(results))


def _arg(scope: Scope, kind: Kind, operator: str, call: Call) -> Item:
    request = _Request(call, scope, kind, "value", "index")
    value, index = scalar(call.builder, request.arguments[0]), integer(call.builder, request.arguments[1], "the index")
    monoid = arg_monoid(operator, U32 if value.type is BOOL else carrier(value.type), carrier(index.type), call.span)
    return tuple(request.emit(monoid, [value, index]))


def _user(scope: Scope, kind: Kind, call: Call) -> Item:
    request = _Request(call, scope, kind, "value", "combine", "identity")
    value, combiner, identity = request.arguments
    type = call.host.operand_type(combiner, value)
    operands = flatten(coerce(call.builder, value, type))
    return assemble(type, iter(request.emit(_user_monoid(call, type, combiner, identity), operands)))


def _user_monoid(call: Call, type: Type, combiner: Located, identity: Located) -> Monoid:
    b = call.builder
    parts = flatten(coerce(b, identity, type))
    constants = tuple(part for part in parts if isinstance(part, Const))
    if len(constants) < len(parts):
        raise CompileError("the identity must be known at compile time", identity.span)
    parameters = [Value(scalar) for scalar in scalars_in(type) * 2]
    remaining = iter(parameters)
    pair = [Located(assemble(type, remaining), combiner.span) for _ in range(2)]
    with b.inside(b.arm()):
        combined = Located(call.host.apply(combiner, pair, combiner.span), combiner.span)
        combine = without_dead_code(b.region(flatten(coerce(b, combined, type)), parameters))
    if not is_arithmetic(combine, loops=True):
        hint = "it cannot use memory, thread ids, collectives or `print`"
        raise CompileError("a combiner must compute from its two arguments alone", combiner.span, hint=hint)
    name = combiner.item.definition.name if isinstance(combiner.item, Function) else describe(combiner.item).strip("`")
    return Monoid(name, combine, constants, builtin=False)


def _shuffle(mode: ShuffleMode, parameter: str, call: Call) -> Item:
    value, source = call.arguments("value", parameter)
    b, size = call.builder, call.host.target.subgroup_size
    operands, distance = flatten(settle(b, value)), integer(b, source, f"the {parameter}")
    if mode in (ShuffleMode.DOWN, ShuffleMode.UP) and distance.type.bits > 32:
        distance = b.compute(Opcode.MIN, b.bitcast(distance, unsigned(distance.type.bits)), size)
    results = tuple(Value(operand.type) for operand in operands)
    operands.append(b.convert(distance, I32))
    b.emit(ShuffleCall(results=results, operands=tuple(operands), call=call.name, mode=mode, span=call.span))
    return assemble(type_of(value), iter(results))


def _vote(kind: Literal["ballot", "any", "all"], call: Call) -> Item:
    flag = coerce_scalar(call.builder, call.arguments("condition")[0], BOOL)
    type = BOOL if kind != "ballot" else U64 if call.host.target.subgroup_size > 32 else U32
    return call.builder.emit(Vote(results=(Value(type),), operands=(flag,), kind=kind, span=call.span))[0]


def _barrier(call: Call) -> Item:
    call.arguments()
    call.builder.emit(Barrier(span=call.span))
    return ()


def _with_recipes() -> dict[str, Handler]:
    handlers: dict[str, Handler] = {}
    for scope, kinds in _KINDS.items():
        for kind in kinds:
            handlers[f"{scope}.{kind}" + ("" if kind.is_reduction else "_scan")] = partial(_user, scope, kind)
            handlers |= {f"{scope}.{kind}_{name}": partial(_builtin, scope, kind, name) for name in OPERATORS}
            if kind.is_reduction:
                handlers |= {f"{scope}.{kind}_{name}": partial(_arg, scope, kind, name) for name in ARG_OPERATORS}
    return handlers


REDUCTIONS_AND_SCANS = _with_recipes()
COLLECTIVES: dict[str, Handler] = {
    **REDUCTIONS_AND_SCANS,
    **{f"subgroup.{name}": partial(_shuffle, *how) for name, how in _SHUFFLES.items()},
    "subgroup.ballot": partial(_vote, "ballot"),
    "subgroup.any": partial(_vote, "any"),
    "subgroup.all": partial(_vote, "all"),
    "block.barrier": _barrier,
}
