"""Access to arrays: elements, runs of neighbours, and atomic updates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reducegen import limits
from reducegen.errors import CompileError, Span
from reducegen.frontend.calls import Call
from reducegen.frontend.coercion import coerce, coerce_scalar, constant_integer, integer
from reducegen.frontend.items import Item, Located, Registers, RegistersType, describe, flatten
from reducegen.ir.builder import Builder
from reducegen.ir.ops import Aligned, Array, Atomic, AtomicOperator, Const, Opcode, Operand, Value
from reducegen.ir.types import BOOL, I64, U64

Values = list[Operand]

_WIDEST_ACCESS = 16  # bytes
_MOST_ROTATED = 16  # LLVM may leave a longer loop rolled

ATOMICS: dict[str, AtomicOperator] = {
    "atomic_add": "add",
    "atomic_min": "min",
    "atomic_max": "max",
    "atomic_and": "and",
    "atomic_or": "or",
    "atomic_xor": "xor",
    "atomic_exchange": "exchange",
    "atomic_cas": "cas",
}


@dataclass(frozen=True, slots=True)
class Element:
    array: Array
    indices: tuple[Operand, ...]


def element(b: Builder, array: Array, indices: Sequence[Located], span: Span) -> Element:
    if len(indices) != len(array.shape):
        hint = f"write `{array.name}[i, j]`, with an index for each axis" if len(indices) < len(array.shape) else None
        raise CompileError(f"`{array.name}` takes {len(array.shape)} index(es), not {len(indices)}", span, hint=hint)
    return Element(array, tuple(b.convert(integer(b, index, "an index"), I64) for index in indices))


def require_writable(array: Array, span: Span) -> None:
    if array.access == "in":
        raise CompileError(f"`{array.name}` is read-only", span, hint=f"declare it `{array.name}: out` or `inout`")


def register_count(b: Builder, value: Located) -> int:
    count = constant_integer(b, value, "the length of a register array")
    if not 1 <= count <= limits.REGISTERS:
        raise CompileError(f"a register array holds 1 to {limits.REGISTERS} elements, not {count}", value.span)
    return count


def atomic(call: Call, target: Element) -> Item:
    b, array, operator = call.builder, target.array, ATOMICS[call.name]
    require_writable(array, call.span)
    if array.access == "out":
        hint = f"declare it `{array.name}: inout`, and pass the starting values"
        raise CompileError(f"an atomic reads `{array.name}`, but an `out` array starts undefined", call.span, hint=hint)
    if array.element.bits < 32 or (array.element.is_float and operator not in ("add", "exchange")):
        hint = "atomics take 32- and 64-bit integers; `atomic_add` and `atomic_exchange` take f32 and f64 too"
        raise CompileError(f"`{call.name}` does not take {array.element}", call.span, hint=hint)
    values = call.arguments("element", *(["expected"] if operator == "cas" else []), "value")[1:]
    operands = (*target.indices, *(coerce_scalar(b, value, array.element) for value in values))
    update = Atomic(results=(Value(array.element),), operands=operands, array=array, operator=operator, span=call.span)
    return b.emit(update)[0]


class _Run:
    """Neighbours along the last axis. They move 16 bytes at a time where they can, and one by one where not."""

    def __init__(self, call: Call, array: Array, indices: Sequence[Located], count: int) -> None:
        self.b, self.array, self.count = call.builder, array, count
        *self.outer, self.start = element(self.b, array, indices, call.span).indices
        self.width = 1 if array.element is BOOL else min(count & -count, _WIDEST_ACCESS // array.element.bytes)

    def at(self, offset: int) -> Values:
        return [*self.outer, self.b.add(self.start, offset)]

    def each(self, values: Values, step: Callable[[Values, Operand], Operand]) -> Values:
        """The values, with `step(indices, value)` in place of each that is inside the axis.

        A loop that rotates them: LLVM unrolls it where it is reachable, and until then it costs little to compile.
        """
        b = self.b

        def visit(offset: Operand, value: Operand) -> Operand:
            indices = [*self.outer, b.add(self.start, offset)]
            exists = b.lt(b.bitcast(indices[-1], U64), b.bitcast(self.array.shape[-1], U64))
            return b.branch(exists, lambda: [step(indices, value)], lambda: [value])[0]

        if self.width == 1 or self.count > _MOST_ROTATED:
            return [visit(Const(I64, offset), value) for offset, value in enumerate(values)]
        counter, *slots = (b.variable(value) for value in (Const(I64, 0), *values))

        def one_round() -> Operand:
            offset, first, *rest = (b.variables[variable] for variable in (counter, *slots))
            b.variables.update(zip((counter, *slots), (b.add(offset, 1), *rest, visit(offset, first)), strict=True))
            return b.lt(b.variables[counter], self.count)

        b.loop(one_round, [counter, *slots])
        return [b.variables.pop(variable) for variable in (counter, *slots)][1:]

    def move(
        self, wide: Callable[[], Values], nothing: Callable[[], Values], one_by_one: Callable[[], Values]
    ) -> Values:
        """Where the axis is known to divide into runs, none straddles its end, and LLVM drops the slow way."""
        if self.width == 1:
            return one_by_one()
        b = self.b
        starts = b.compute(Opcode.MAX, b.sub(self.array.shape[-1], self.count - 1), 0)
        inside = b.lt(b.bitcast(self.start, U64), b.bitcast(starts, U64))
        test = Aligned(
            results=(Value(BOOL),), operands=tuple(self.at(0)), array=self.array, count=self.width, span=b.span
        )
        divides = b.eq(b.and_(b.or_(self.start, self.array.shape[-1]), self.count - 1), 0)
        is_whole = b.or_(divides, inside) if self.count.bit_count() == 1 else inside
        return b.branch(b.and_(is_whole, b.emit(test)[0]), lambda: b.branch(inside, wide, nothing), one_by_one)


def load_run(call: Call, array: Array, generics: Sequence[Located]) -> Item:
    """`x.load<8>(row, column, fill=0)`: elements beyond the last axis are `fill`."""
    if len(generics) != 1 or set(call.keywords) - {"fill"}:
        hint = f"call it as `{array.name}.load<8>(index, fill=0)`"
        raise CompileError("`load` takes a length, an index for each axis, and `fill=`", call.span, hint=hint)
    b = call.builder
    run = _Run(call, array, call.positional, register_count(b, generics[0]))
    fill = coerce_scalar(b, call.keywords["fill"], array.element) if call.keywords else Const(array.element, 0)

    def wide() -> Values:
        return [value for at in range(0, run.count, run.width) for value in b.load(array, run.at(at), run.width)]

    def one_by_one() -> Values:
        return run.each([fill] * run.count, lambda indices, _: b.load(array, indices)[0])

    return Registers(tuple(run.move(wide, lambda: [fill] * run.count, one_by_one)))


def store_run(call: Call, array: Array) -> Item:
    """`y.store(row, column, values)`: elements beyond the last axis are dropped."""
    require_writable(array, call.span)
    last = call.positional[-1] if call.positional and not call.keywords else None
    if last is None or not isinstance(last.item, Registers):
        found = f", not {describe(last.item)}" if last else ""
        raise CompileError(f"`store` takes an index for each axis, then a register array{found}", call.span)
    b = call.builder
    values = flatten(coerce(b, last, RegistersType(array.element, len(last.item.elements))))
    run = _Run(call, array, call.positional[:-1], len(values))

    def wide() -> Values:
        for at in range(0, run.count, run.width):
            b.store(array, run.at(at), values[at : at + run.width])
        return []

    def store(indices: Values, value: Operand) -> Operand:
        b.store(array, indices, [value])
        return value

    def one_by_one() -> Values:
        run.each(values, store)
        return []

    run.move(wide, list, one_by_one)
    return ()
