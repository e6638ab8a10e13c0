"""Runs the recipes on a type and a monoid that stand in for C++'s template parameters, and prints what they emit."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from reducegen.backends.cuda_header.printer import Printer
from reducegen.backends.cuda_header.scalars import enclosed
from reducegen.errors import Source, Span
from reducegen.ir.builder import Builder
from reducegen.ir.ops import (
    Array,
    Collective,
    Compute,
    Const,
    Coordinate,
    Kind,
    Load,
    Monoid,
    Op,
    Opcode,
    Operand,
    PredicatedStore,
    Scope,
    Shuffle,
    ShuffleMode,
    Value,
)
from reducegen.ir.rewrite import without_dead_code
from reducegen.ir.types import F64, I16, I32, I64, U16, Scalar
from reducegen.passes.recipes.lanes import Lanes, Values
from reducegen.passes.request import Request
from reducegen.targets import Target

SPAN = Span(Source("<header>", ""), 1, 1, 0)
# No recipe makes a value of these types itself. `T` is one of the first two, by whether it is a float.
ANY_INTEGER, ANY_FLOAT, ANY_INDEX = I16, F64, U16
OWN_KIND = "KIND"
_PARTS = "totals", "heads"
_COMBINE, _IDENTITY = Opcode.MUL, 7  # any that nothing folds


def stand_in(name: str, is_float: bool) -> Monoid:
    """It has all that a recipe may ask of a monoid: its name, whether it is built in, and whether it takes floats."""
    return _monoid(name, ANY_FLOAT if is_float else ANY_INTEGER)


def _monoid(name: str, type: Scalar) -> Monoid:
    b, sides = Builder(SPAN), (Value(type), Value(type))
    return Monoid(name, b.region([b.compute(_COMBINE, *sides)], sides), (Const.of(type, _IDENTITY),), name != "user")


class TemplateLanes(Lanes):
    """Values cross lanes and shared memory whole, and a narrower collective stays a call."""

    def __init__(self, target: Target, threads: int, kind: Kind | None = None) -> None:
        super().__init__(Builder(SPAN), threads, target)
        self.b.branch_free, self.kind = True, kind
        self.arrays: list[Array] = []

    def serve(self, requests: Sequence[Request], values: Sequence[Values]) -> list[Values]:
        (request,), (part,) = requests, values
        is_own = request.kind is self.kind and bool(self.arrays)  # after the barrier, so `reduce_all` has the same text
        return [self._call(OWN_KIND * is_own, request.kind, request.monoid, request.log2_size, part)]

    def extreme(self, opcode: Opcode, value: Operand, log2_size: int) -> Operand:
        """Over the group of the collective that asks for it."""
        return self._call(opcode, Kind.REDUCE_ALL, _monoid(opcode, value.type), log2_size, [value])[0]

    def _call(self, call: str, kind: Kind, monoid: Monoid, log2_size: int, values: Values) -> Values:
        collective = Collective(
            results=tuple(map(Value, monoid.types)),
            operands=tuple(values),
            call=call,
            scope=Scope.SUBGROUP,
            kind=kind,
            monoid=monoid,
            log2_size=log2_size,
            strategy=None,
            span=SPAN,
        )
        return list(self.b.emit(collective))

    def shuffle(
        self, mode: ShuffleMode, values: Values, source: Operand | int, log2_width: int | None = None
    ) -> Values:
        width = self.log2_size if log2_width is None else log2_width
        source = Const.of(I32, source) if isinstance(source, int) else source
        moves = (
            Shuffle(results=(Value(value.type),), operands=(value, source), mode=mode, log2_width=width, span=SPAN)
            for value in values
        )
        return [self.b.emit(move)[0] for move in moves]

    def slots(self, types: Sequence[Scalar], count: int, *, takes_turns: bool = True) -> _TypedSlots:
        """All take turns, since calls of one type and size share their memory."""
        size = (Const(I64, 1 << (count - 1).bit_length()),)
        names = ("result",) if self.arrays else ("values",) if count == self.threads else _PARTS
        arrays = [Array(name, type, size, "shared", SPAN) for name, type in zip(names, types, strict=False)]
        self.arrays += arrays
        return _TypedSlots(self.b, arrays)

    def printed(self, inputs: Mapping[Operand, str], results: Values, types: Mapping[Scalar, str]) -> tuple[str, ...]:
        """A function's body. `types` names the stand-ins."""
        printer = _TemplatePrinter(
            dict([*inputs.items(), *((array, array.name) for array in self.arrays)]), types, self.subgroups
        )
        for part, array in enumerate(self.arrays):
            type, count = printer.type(array.element), array.shared_bytes // array.element.bytes
            printer.line(f"{type}* const {array.name} = detail::scratch<{type}, {count}, {part}>(turn);")
        found = printer.run(without_dead_code(self.b.region(results)))
        printer.line(f"return {found[0] if len(found) == 1 else '{' + ', '.join(found) + '}'};")
        return tuple(line[2:].replace("rg::", "detail::") for line in printer.lines)


class _TypedSlots:
    def __init__(self, b: Builder, arrays: Sequence[Array]) -> None:
        self.b, self.arrays = b, arrays

    def write(self, condition: Operand, slot: Operand, values: Values) -> None:
        for array, value in zip(self.arrays, values, strict=True):
            self.b.emit(PredicatedStore(operands=(condition, slot, value), array=array, span=SPAN))

    def read(self, first: Operand, count: int) -> list[Values]:
        covering = 1 << (count - 1).bit_length()
        loads = (
            Load(
                results=tuple(Value(array.element) for _ in range(covering)), operands=(first,), array=array, span=SPAN
            )
            for array in self.arrays
        )
        return [list(slot) for slot in zip(*map(self.b.emit, loads), strict=True)][:count]


class _TemplatePrinter(Printer):
    longest_walk = math.inf  # a user's type may have no default constructor, and these functions are short

    def __init__(self, names: Mapping[Operand | Array, str], types: Mapping[Scalar, str], warps: int) -> None:
        super().__init__(names)
        self.types = types
        # Spelt so, blocks of several sizes have the same text.
        self.bounds = (
            {(Opcode.LT, warps): "THREADS / 32", (Opcode.MIN, warps - 1): "THREADS / 32 - 1"} if warps > 1 else {}
        )

    def type(self, type: Scalar) -> str:
        return self.types.get(type) or super().type(type)

    def read(self, operand: Operand) -> str:
        if not (isinstance(operand, Const) and operand.type in self.types):
            return super().read(operand)
        if operand.type is ANY_INDEX:
            assert operand.number == ANY_INDEX.highest
            return f"builtin<operation::min, {self.type(ANY_INDEX)}>::identity()"
        return {_IDENTITY: "monoid.identity()", 0: "T(0)"}[int(operand.number)]

    def coordinate(self, op: Coordinate) -> str:
        return "rg::subgroup_id(turn)" if op.name == "subgroup_id" else super().coordinate(op)

    def expression(self, op: Compute, operands: list[str]) -> str:
        if self.types.get(op.results[0].type) == "T":
            if op.opcode is _COMBINE:
                return f"monoid.combine({', '.join(operands)})"
            if op.opcode is Opcode.XOR:
                return f"T({' ^ '.join(map(enclosed, operands))})"
        if isinstance(last := op.operands[-1], Const) and (bound := self.bounds.get((op.opcode, last.bits))):
            operands = [*operands[:-1], bound]
        assert op.opcode is not Opcode.CONVERT or last.type not in self.types, "a stand-in has no bits"
        return super().expression(op, operands)

    def statement(self, op: Op, operands: list[str]) -> None:
        if isinstance(op, Collective):
            own = f"builtin<operation::{op.call}, {self.type(op.results[0].type)}>{{}}"
            monoid, size = (own, "LOG2_SIZE") if op.call in (Opcode.MIN, Opcode.MAX) else ("monoid", op.log2_size)
            kind = op.call if op.call == OWN_KIND else f"kind::{op.kind}"
            call = f"in_subgroup<{kind}, {size}, THREADS>({', '.join([monoid, *operands])})"
            self.define(op.results[0], call)
        elif isinstance(op, Load) and len(op.results) > 1:
            self.take_apart(op.results, f"detail::neighbours<{len(op.results)}>(&{self.element(op.array, operands)})")
        else:
            super().statement(op, operands)
