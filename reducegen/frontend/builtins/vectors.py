"""Vector loads and stores: neighbours along an array's last axis, moved 16 bytes at a time where they can be."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from reducegen.errors import CompileError
from reducegen.frontend.builtins.memory import address, require_writable, typed_elements, where_masked
from reducegen.frontend.calls import Call
from reducegen.frontend.coercion import coerce_scalar, constant_integer
from reducegen.frontend.items import Item, Registers, describe
from reducegen.frontend.registers import checked_shape, common_shape
from reducegen.ir.builder import Builder
from reducegen.ir.ops import TRUE, Aligned, Array, Const, Opcode, Operand, Value
from reducegen.ir.types import BOOL, I64, U64

Values = list[Operand]

_WIDEST_ACCESS = 16  # bytes
_MOST_ROTATED = 16  # LLVM may leave a longer loop rolled


class _Vector:
    def __init__(self, b: Builder, array: Array, indices: Values, count: int) -> None:
        self.b, self.array, self.count = b, array, count
        *self.outer, self.start = indices
        self.width = 1 if array.element is BOOL else min(count & -count, _WIDEST_ACCESS // array.element.bytes)
        size = array.shape[-1]
        self.is_known_inside = (
            isinstance(size, Const) and isinstance(self.start, Const) and 0 <= self.start.number <= size.number - count
        )

    def at(self, offset: int) -> Values:
        return [*self.outer, self.b.add(self.start, offset) if offset else self.start]

    def is_aligned(self) -> Operand:
        operands, span = tuple(self.at(0)), self.b.span
        test = Aligned(results=(Value(BOOL),), operands=operands, array=self.array, count=self.width, span=span)
        return self.b.emit(test)[0]

    def read(self, width: int) -> Values:
        return [value for at in range(0, self.count, width) for value in self.b.load(self.array, self.at(at), width)]

    def write(self, values: Values, width: int) -> Values:
        for at in range(0, self.count, width):
            self.b.store(self.array, self.at(at), values[at : at + width])
        return []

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

    def move(self, whole: Callable[[int], Values], outside: Values, one_by_one: Callable[[], Values]) -> Values:
        """`whole` moves every element, so many at a time.

        Where the axis is known to divide into vectors, none straddles its end, and LLVM drops the slow way.
        """
        b, wide = self.b, partial(whole, self.width)
        if self.is_known_inside:
            return b.branch(self.is_aligned() if self.width > 1 else TRUE, wide, partial(whole, 1))
        if self.width == 1:
            return one_by_one()
        starts = b.compute(Opcode.MAX, b.sub(self.array.shape[-1], self.count - 1), 0)
        inside = b.lt(b.bitcast(self.start, U64), b.bitcast(starts, U64))
        divides = b.eq(b.and_(b.or_(self.start, self.array.shape[-1]), self.count - 1), 0)
        is_whole = b.or_(divides, inside) if self.count.bit_count() == 1 else inside
        is_wide = b.and_(is_whole, self.is_aligned())
        return b.branch(is_wide, lambda: b.branch(inside, wide, lambda: outside), one_by_one)

    def load(self, fill: Operand) -> Values:
        fills = [fill] * self.count
        return self.move(self.read, fills, partial(self.each, fills, lambda at, _: self.b.load(self.array, at)[0]))

    def store(self, values: Values) -> None:
        def store_one(indices: Values, value: Operand) -> Operand:
            self.b.store(self.array, indices, [value])
            return value

        def one_by_one() -> Values:
            self.each(values, store_one)
            return []

        self.move(partial(self.write, values), [], one_by_one)


def _load_all(b: Builder, vectors: Sequence[_Vector], fill: Operand) -> Values:
    """With no bounds to test, one branch serves all the vectors, so that their loads are in flight together."""
    if vectors[0].width == 1 or not all(vector.is_known_inside for vector in vectors):
        return [value for vector in vectors for value in vector.load(fill)]

    def read(width: int) -> Values:
        return [value for vector in vectors for value in vector.read(width)]

    are_aligned = reduce(b.and_, (vector.is_aligned() for vector in vectors))
    return b.branch(are_aligned, partial(read, vectors[0].width), partial(read, 1))


def load(call: Call, array: Array) -> Item:
    """`x.load<8>(row, column, fill=0)`: elements beyond the last axis are `fill`."""
    if len(call.generics) != 1 or set(call.keywords) - {"fill"}:
        hint = f"call it as `{array.name}.load<8>(index, fill=0)`"
        raise CompileError("`load` takes a length, an index for each axis, and `fill=`", call.span, hint=hint)
    b, (length,) = call.builder, call.generics
    count = constant_integer(call.cx, length, "the length of a register array")
    source = address(call.cx, array, call.positional, call.span)
    shape = checked_shape((*source.shape, count), length.span)
    fill = coerce_scalar(call.cx, call.keywords["fill"], array.element) if call.keywords else Const(array.element, 0)
    vectors = [_Vector(b, array, at, count) for at in source.elements(source.shape)]
    return Registers(tuple(_load_all(b, vectors, fill)), shape)


def store(call: Call, array: Array) -> Item:
    """`y.store(row, column, values, where=mask)`: elements beyond the last axis are dropped."""
    require_writable(array, call.span)
    last = call.positional[-1] if call.positional and set(call.keywords) <= {"where"} else None
    if last is None or not isinstance(last.item, Registers):
        found = f", not {describe(last.item)}" if last else ", and `where=`"
        raise CompileError(f"`store` takes an index for each axis, then a register array{found}", call.span)
    b, count = call.builder, last.item.shape[-1]
    target = address(call.cx, array, call.positional[:-1], call.span)
    shape = common_shape([*target.indices, *call.keywords.values()], call.span)
    values = typed_elements(call.cx, last, array.element, checked_shape((*shape, count), last.span))
    stores = [
        partial(_Vector(b, array, at, count).store, values[k * count : (k + 1) * count])
        for k, at in enumerate(target.elements(shape))
    ]
    where_masked(call, shape, stores)
    return ()
