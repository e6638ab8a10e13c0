"""Calls on `subgroup`, `block` and the wider scopes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

from reducegen.errors import CompileError
from reducegen.frontend.builtins.combiners import Combination, by_combiner, by_index, by_operator
from reducegen.frontend.calls import Call, Handler
from reducegen.frontend.coercion import (
    coerce,
    coerce_scalar,
    constant_integer,
    in_each_default,
    integer,
    scalar,
    type_of,
)
from reducegen.frontend.items import Item, Located, Registers, assemble, flatten, leaves, with_leaves
from reducegen.frontend.registers import each
from reducegen.ir.monoids import ARG_OPERATORS, OPERATORS
from reducegen.ir.ops import (
    Barrier,
    Collective,
    Kind,
    Monoid,
    Opcode,
    Operand,
    Scope,
    ShuffleCall,
    ShuffleMode,
    Strategy,
    Value,
    Vote,
)
from reducegen.ir.types import BOOL, I32, U32, U64, Scalar, unsigned

_KINDS = {
    Scope.SUBGROUP: tuple(Kind),
    Scope.BLOCK: tuple(Kind),
    Scope.CLUSTER: (Kind.REDUCE, Kind.REDUCE_ALL, Kind.INCLUSIVE, Kind.EXCLUSIVE),
    Scope.GRID: (Kind.REDUCE, Kind.INCLUSIVE, Kind.EXCLUSIVE),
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
        self.log2_size = self._log2_size(given.pop()) if len(given) > len(names) else call.cx.target.log2_subgroup_size
        self.head = [given.pop(1)] if kind is Kind.SEGMENTED else []
        self.arguments = given
        if scope is Scope.GRID and not kind.is_reduction and not call.cx.target.has_forward_progress:
            raise CompileError(
                f"`{call.name}` makes a block wait for others, which {call.cx.target.name} does not allow",
                call.span,
                hint="use three launches: `block.reduce` of each tile, a scan of those totals, and a block scan",
            )

    def _log2_size(self, value: Located) -> int:
        log2_size, target = constant_integer(self.call.cx, value, "`log2_size`"), self.call.cx.target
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

    def emit(self, monoid: Monoid, operands: Sequence[Operand], head: Sequence[Located]) -> list[Operand]:
        b = self.call.builder
        collective = Collective(
            results=tuple(map(Value, monoid.types)),
            operands=(
                *map(b.convert, operands, monoid.types),
                *(coerce_scalar(self.call.cx, flag, BOOL) for flag in head),
            ),
            call=self.call.name,
            scope=self.scope,
            kind=self.kind,
            monoid=monoid,
            log2_size=self.log2_size,
            strategy=self.call.choice("strategy", tuple(Strategy)),
            span=self.call.span,
        )
        return [b.convert(result, operand.type) for result, operand in zip(b.emit(collective), operands, strict=True)]

    def emit_each(self, combination: Combination) -> Item:
        """A collective for each element of the register arrays."""
        count = len(combination.parts)

        def one(*values: Located) -> Item:
            operands = combination.operands(self.call.cx, values[:count])
            return assemble(combination.type, iter(self.emit(combination.monoid, operands, values[count:])))

        return each([*combination.parts, *self.head], self.call.span, one, pure=False)


def _builtin(scope: Scope, kind: Kind, operator: str, call: Call) -> Item:
    request = _Request(call, scope, kind, "value")
    return by_operator(operator, call, request.arguments, request.emit_each)


def _arg(scope: Scope, kind: Kind, operator: str, call: Call) -> Item:
    request = _Request(call, scope, kind, "value", "index")
    return by_index(operator, call, request.arguments, request.emit_each)


def _user(scope: Scope, kind: Kind, call: Call) -> Item:
    request = _Request(call, scope, kind, "value", "combine", "identity")
    return by_combiner(call, request.arguments, request.emit_each)


def _shuffle(mode: ShuffleMode, parameter: str, call: Call) -> Item:
    value, source = call.arguments("value", parameter)
    if not isinstance(source.item, Registers):
        return _shuffle_all(mode, parameter, call, value, source)
    one = partial(_shuffle_all, mode, parameter, call)
    moved = (each([Located(part, value.span), source], call.span, one, pure=False) for part in leaves(value.item))
    return with_leaves(value.item, moved)


def _shuffle_all(
    mode: ShuffleMode, parameter: str, call: Call, value: Located, source: Located, scope: Scope = Scope.SUBGROUP
) -> Item:
    b, size = call.builder, call.cx.target.subgroup_size

    def move(default: Scalar) -> Item:
        type = type_of(value, default)
        operands, distance = flatten(coerce(call.cx, value, type)), integer(call.cx, source, f"the {parameter}")
        if mode in (ShuffleMode.DOWN, ShuffleMode.UP) and distance.type.bits > 32:
            distance = b.compute(Opcode.MIN, b.bitcast(distance, unsigned(distance.type.bits)), size)
        results = tuple(Value(operand.type) for operand in operands)
        operands.append(b.convert(distance, I32))
        b.emit(
            ShuffleCall(
                results=results, operands=tuple(operands), call=call.name, mode=mode, scope=scope, span=call.span
            )
        )
        return assemble(type, iter(results))

    return in_each_default(call.cx, [value], move)


def _broadcast(call: Call) -> Item:
    b, (value, source) = call.builder, call.arguments("value", "rank")
    given, threads = integer(call.cx, source, "the rank"), math.prod(call.cx.block or (1,))
    rank = b.compute(Opcode.REM, b.convert(given, given.type.carrier), threads)
    if rank.type.is_signed:
        rank = b.select(b.lt(rank, 0), b.add(rank, threads), rank)
    return _shuffle_all(ShuffleMode.INDEX, "rank", call, value, Located(rank, source.span), Scope.BLOCK)


def _ballot_type(call: Call) -> Scalar:
    return U64 if call.cx.target.subgroup_size > 32 else U32


def _match_any(call: Call) -> Item:
    def one(value: Located) -> Item:
        b, operand = call.builder, scalar(call.cx, value)
        bits = operand if operand.type is BOOL else b.bitcast(operand, unsigned(operand.type.bits))
        return b.emit(Vote(results=(Value(_ballot_type(call)),), operands=(bits,), kind="match_any", span=call.span))[0]

    return each(call.arguments("value"), call.span, one)


def _vote(kind: Literal["ballot", "any", "all"], call: Call) -> Item:
    type = _ballot_type(call) if kind == "ballot" else BOOL

    def one(condition: Located) -> Item:
        flag = coerce_scalar(call.cx, condition, BOOL)
        return call.builder.emit(Vote(results=(Value(type),), operands=(flag,), kind=kind, span=call.span))[0]

    return each(call.arguments("condition"), call.span, one)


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
    "subgroup.match_any": _match_any,
    "block.broadcast": _broadcast,
    "block.barrier": _barrier,
}
