"""Writes a group's maps, loads and stores for one tile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from reducegen.fusion.graph.nodes import Access, Buffer, Constant, Gather, Map, Node, Parameter, in_order, operands_of
from reducegen.fusion.graph.sizes import Int
from reducegen.fusion.groups import Store
from reducegen.fusion.nest import Dimension, Nest
from reducegen.fusion.schedules.scalars import literal, spell
from reducegen.fusion.schedules.tiles import Along, Tile, Value, added, joined, times
from reducegen.ir.types import I64

_LONGEST_INLINE = 48  # characters


class Values:
    def __init__(self, nest: Nest, tile: Tile, vectored: Dimension | None) -> None:
        """`vectored` is the dimension that counts in vectors."""
        self.nest, self.tile, self.text, self.vectored = nest, tile, tile.text, vectored
        self.vector = tile.vector
        self.dimensions = nest.kept + nest.reduced
        self.coordinates: list[Value] = []  # for each dimension that has one so far
        self.offsets = Value("0")  # from the last coordinate. Kept apart, constant ones cost no instruction.
        self.whole_vectors: Value | None = None  # their offsets, where a ragged tile is wholly inside its row
        self.unclamped: tuple[Value, Value] | None = None  # a last coordinate and offsets that suit a masked store
        self.wrapped: tuple[Value, list[Value]] | None = None  # the elements that have other coordinates, and those
        self.known: dict[Node, Value] = {}
        self.positions: dict[str, Value] = {}
        self.uses = Counter([*nest.group.roots, *(operand for node in nest.nodes for operand in operands_of(node))])
        self.varying: set[Node] = set()  # along the rows
        for node in nest.nodes:
            is_leaf = isinstance(node, Access) and not nest.group.owns(node)
            if any(d.strides[node] != 0 for d in nest.reduced) if is_leaf else self.varying & {*operands_of(node)}:  # type: ignore[index]
                self.varying.add(node)

    def sizes(self, dimensions: Sequence[Dimension]) -> list[Int]:
        return [d.size // self.vector if d is self.vectored else d.size for d in dimensions]

    def missing(self, nodes: Iterable[Node]) -> list[Node]:
        """What must be worked out for the nodes, in order."""
        needed = in_order(nodes, lambda node: () if node in self.known else operands_of(node))
        return [node for node in needed if node not in self.known]

    def of(self, node: Node) -> Value:
        for needed in self.missing([node]):
            self.known[needed] = self._spelled(needed)
        return self.known[node]

    def named(self, node: Node, wish: str = "t") -> Value:
        value = self.of(node)
        self.known[node] = value if isinstance(node, Constant) else self.tile.let(wish, value)
        return self.known[node]

    def _spelled(self, node: Node) -> Value:
        match node:
            case Constant():
                return Value(literal(node))
            case Parameter():
                return Value(self.text.scalar(node.name, node.type, node.expression))
            case Access(source=Buffer() as buffer):
                return self.tile.let(f"{buffer.name}_tile", self._load(node, buffer))
            case Access():
                at = self._element_position(node, "index")
                return Value(f"i64({at})", at.along)
            case Gather(source=Buffer() as buffer):
                at = self.known[node.operands[0]]
                return self.tile.let(f"{buffer.name}_tile", Value(f"{self.text.array(buffer, 1)}[{at}]", at.along))
        assert isinstance(node, Map)
        operands = [self.known[operand] for operand in node.operands]
        value = Value(spell(node, [operand.text for operand in operands], self.text), joined(operands))
        return value if self.uses[node] == 1 and len(value.text) <= _LONGEST_INLINE else self.tile.let("t", value)

    def is_vector(self, leaf: Access) -> bool:
        return self.vectored is not None and self.nest.moves_as_vectors(leaf, self.vectored, self.vector)

    def _load(self, leaf: Access, buffer: Buffer) -> Value:
        if self.is_vector(leaf):
            at = self.position(leaf, buffer.name, self.vector)
            return Value(
                f"{self.text.array(buffer, self.vector)}.load<{self.vector}>({at}, 0)", at.along | Along.VECTOR
            )
        if self.whole_vectors and self.nest.moves_as_vectors(leaf, self.dimensions[-1], self.tile.sizes[Along.VECTOR]):
            count = self.tile.sizes[Along.VECTOR]
            with self.scope():
                self.offsets = Value("0")
                first = self.position(leaf, buffer.name)
            at = added(f"i64({first} >> {count.bit_length() - 1})", self.whole_vectors)
            return Value(f"{self.text.array(buffer, count)}.load<{count}>({at}, 0)", self.tile.whole)
        at = self._element_position(leaf, buffer.name)
        return Value(f"{self.text.array(buffer, 1)}[{at}]", at.along)

    def store(self, store: Store, mask: Value) -> None:
        """The mask is shaped like the indices."""
        value = self.of(store.value)
        with self.scope():
            if self.unclamped and isinstance(store.target, Access):
                self.coordinates[-1], self.offsets = self.unclamped
            self._store(store.target, value, mask)

    def _store(self, target: Node, value: Value, mask: Value) -> None:
        assert isinstance(target, Access | Gather)
        buffer = target.source
        assert isinstance(buffer, Buffer)
        if isinstance(target, Access) and self.is_vector(target):
            at = self.position(target, buffer.name, self.vector)
            at = self.tile.spread(at, joined([at, value, mask]) & ~Along.VECTOR, True)
            value, mask = self.tile.spread(value, at.along | Along.VECTOR), self.tile.spread(mask, at.along, True)
            if not at.along and len(self.tile.sizes) > 1:
                value = Value(f"reshape<{self.vector}>({value})")
            self.text.line(f"{self.text.array(buffer, self.vector, True)}.store({at}, 0, {value}, where={mask});")
            return
        at = self._element_position(target, buffer.name) if isinstance(target, Access) else self.of(target.operands[0])
        self.scatter(buffer, at, value, mask)

    def scatter(self, buffer: Buffer, at: Value, value: Value, mask: Value) -> None:
        self.text.line(f"{self.text.array(buffer, 1, True)}.scatter({at}, {value}, where={self.tile.widened(mask)});")

    def position(self, leaf: Access, name: str, unit: int = 1) -> Value:
        """Of each vector's first element, in units of that many elements."""

        def distance(steps: Value, dimension: Dimension) -> Value:
            if steps.text == "0" or (stride := dimension.strides[leaf]) == 0:
                return Value("0")
            if dimension is self.vectored:
                return times(times(steps, self.vector // unit), self._stride(name, stride))
            return times(steps, self._stride(name, stride // unit))

        offset = leaf.layout.offset
        start = self.tile.size(f"{name}_start", offset // unit, "start") if offset != 0 else "0"
        at = added(*map(distance, self.coordinates, self.dimensions), start)
        if self.wrapped and any(dimension.strides[leaf] != 0 for dimension in self.nest.reduced):
            wraps, coordinates = self.wrapped
            other = added(*map(distance, coordinates, self.dimensions), start)
            chosen = Value(f"where({wraps}, {other}, {at})", joined([wraps, other, at]))
            at = added(chosen, distance(self.offsets, self.dimensions[-1]))
        elif self.dimensions and (further := distance(self.offsets, self.dimensions[-1])).text != "0":
            at = added(at if self.tile.index is I64 else Value(f"i64({at})", at.along), further)
        if at.text not in self.positions:
            self.positions[at.text] = self.tile.let("at", at) if at.text != "0" else at
        return self.positions[at.text]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is worked out inside a block of the text is forgotten after it."""
        outside = dict(self.known), dict(self.positions), list(self.coordinates)
        addressing = self.offsets, self.whole_vectors, self.unclamped, self.wrapped
        yield
        self.known, self.positions, self.coordinates = outside
        self.offsets, self.whole_vectors, self.unclamped, self.wrapped = addressing

    def _element_position(self, leaf: Access, name: str) -> Value:
        at = self.tile.widened(self.position(leaf, name))
        stride = self.vectored.strides[leaf] if self.vectored else 0
        return added(at, *self.tile.counting(Along.VECTOR, self._stride(name, stride))) if stride != 0 else at

    def row_numbers(self) -> Value:
        return self._element_position(self.nest.row_number, "row")

    def _stride(self, name: str, stride: Int) -> str:
        return "1" if isinstance(stride, int) and stride == 1 else self.tile.size(f"{name}_stride", stride, "stride")
