"""A group as a nest of loops: kept dimensions, reduced ones, and each access's stride along each.

Kept dimensions go in the order of memory. Reduced ones keep the order of the tree. Neighbours merge where they can.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from reducegen.fusion.graph import views
from reducegen.fusion.graph.layouts import Axis, Layout
from reducegen.fusion.graph.nodes import Access, Buffer, Gather, Node, access, rewrite, walk
from reducegen.fusion.graph.sizes import Int, product
from reducegen.fusion.groups import Group
from reducegen.ir.ops import VECTOR_BYTES

_FEW_LINES = 16
_LONG_ROW = 4096  # from here a map goes row by row, and wastes little at each row's end
_LARGEST_FOR_I32 = 2**31 - 2**25  # leaves room for the indices of padding


class Dimension(NamedTuple):
    size: Int
    strides: dict[Access, Int]


class Nest:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.row_number = access(None, Layout.strided((group.rows, group.length), (1, 0)))
        self._join_equal_accesses()
        sizes = [self._refine(axis) for axis in (0, 1)]
        self.nodes = list(walk(group.roots))
        self.targets = [s.target for s in group.stores if isinstance(s.target, Access) and not s.down_columns]
        leaves = [node for node in self.nodes if isinstance(node, Access) and not group.owns(node)]
        self.loads = [leaf for leaf in leaves if leaf.source and all(leaf is not s.target for s in group.stores)]
        self.largest = views.largest_access([*self.loads, *self.targets])
        dimensions = [Dimension(size, {}) for size in sizes[0] + sizes[1]]
        for leaf in [*leaves, self.row_number] if group.reductions else leaves:
            layout = leaf.layout.reshaped(tuple(dimension.size for dimension in dimensions))
            assert layout
            for dimension, (factor,) in zip(dimensions, layout.axes, strict=True):
                dimension.strides[leaf] = factor.stride
        if group.reductions:
            self.kept = _merged(_slowest_first(dimensions[: len(sizes[0])], self.largest))
            self.reduced = _merged(dimensions[len(sizes[0]) :])
        else:
            self.kept, self.reduced = self._as_rows_or_flat(dimensions)
        self.rows, self.length = (product(d.size for d in part) for part in (self.kept, self.reduced))

    def _join_equal_accesses(self) -> None:
        """Reshapes can spell one access in two ways, which only the sizes' values show to be the same."""
        seen: list[Access] = []

        def first_spelling(node: Node) -> Node:
            if not isinstance(node, Access):
                return node
            seen.append(node)
            return next(leaf for leaf in seen if leaf.source == node.source and leaf.layout == node.layout)

        self.group.change(rewrite(self.group.roots, first_spelling))

    def _refine(self, axis: int) -> list[Int]:
        """Sizes that divide every access's factors. An access that allows none becomes a gather."""
        shape = self.group.rows, self.group.length
        ends: list[Int] = [1, shape[axis]] if shape[axis] != 1 else [1]

        def fitted(node: Node) -> Node:
            nonlocal ends
            if not isinstance(node, Access):
                return node
            finer = sorted([*ends, *(end for end in _ends(node.layout.axes[axis]) if end not in ends)])
            if all(outer % inner == 0 for inner, outer in pairwise(finer)):
                ends = finer
                return node
            index = access(None, Layout.strided(shape, (1 - axis, axis)))
            return views.take(node, [0, None] if axis else [None, 1], {axis: index}, shape)

        self.group.change(rewrite(self.group.roots, fitted))
        return [outer // inner for inner, outer in pairwise(ends)][::-1]

    def _as_rows_or_flat(self, dimensions: list[Dimension]) -> tuple[list[Dimension], list[Dimension]]:
        """With nothing to reduce, any dimension may stand as the rows' length."""
        written = views.largest_access(self.targets)
        *outer, last = _merged(_slowest_first(dimensions, written)) or [Dimension(1, {})]
        outer = _slowest_first(outer, self.largest)
        if 0 < self.step(outer) < self.step([last]):
            return _slowest_first([*outer, last], self.largest), []
        if outer and last.size >= _LONG_ROW:
            return outer, [last]
        return [*outer, last] if last.strides else [], []

    def step(self, dimensions: Sequence[Dimension]) -> Int:
        """How far apart, in elements, the largest access has neighbours along the last of the dimensions."""
        return abs(dimensions[-1].strides[self.largest]) if dimensions and self.largest else 0

    @property
    def stacked(self) -> int:
        """How many reduced dimensions, from the first, number a row's lines. Memory runs from line to line.

        They end with the one that has the largest access's neighbours nearest, or go on while the lines are few.
        """
        cut, last = self.reduced.index(_slowest_first(self.reduced, self.largest)[-1]) + 1, self.step(self.reduced)
        while 0 < self.step(self.reduced[: cut + 1]) < last and self.reduced[cut - 1].size < _FEW_LINES:
            cut += 1
        return cut

    @property
    def fastest_written(self) -> Dimension:
        """The kept dimension along which the largest target's neighbours are nearest."""
        return _slowest_first(self.kept, views.largest_access(self.targets))[-1]

    @property
    def writes_along_rows(self) -> bool:
        """Whether the largest target's neighbours are nearer along a row than across the rows."""
        written = views.largest_access(self.targets)
        return bool(self.reduced) and _slowest_first(self.kept + self.reduced, written)[-1] is self.reduced[-1]

    @property
    def streams(self) -> list[Access]:
        """The loads that no broadcast makes small."""
        dimensions = self.kept + self.reduced
        return [leaf for leaf in self.loads if all(dimension.strides[leaf] != 0 for dimension in dimensions)]

    @property
    def needs_i64(self) -> bool:
        sources = [node.source for node in self.nodes if isinstance(node, Access | Gather)]
        extents = [source.size for source in dict.fromkeys(sources) if isinstance(source, Buffer)]
        for leaf in self.nodes:
            if isinstance(leaf, Access) and leaf.source is None:
                extents.append(abs(leaf.layout.offset) + sum((n - 1) * abs(by) for n, by in leaf.layout.factors))
        return any(size > _LARGEST_FOR_I32 for size in (*extents, self.rows * self.length))

    def moves_as_vectors(self, leaf: Access, along: Dimension, count: int) -> bool:
        if not isinstance(leaf.source, Buffer) or along.strides[leaf] != 1 or leaf.type.bits < 8:
            return False
        steps = [dimension.strides[leaf] for dimension in self.kept + self.reduced if dimension is not along]
        return leaf.source.misalignment == 0 and all(step % count == 0 for step in (leaf.layout.offset, *steps))

    def longest_vector(self, dimensions: Sequence[Dimension]) -> int:
        """How many neighbours along the last dimension the largest access can move as one."""
        if not dimensions or not self.largest:
            return 1
        count = VECTOR_BYTES // self.largest.type.bytes
        while count > 1 and not (
            dimensions[-1].size % count == 0 and self.moves_as_vectors(self.largest, dimensions[-1], count)
        ):
            count //= 2
        return count


def _ends(axis: Axis) -> list[Int]:
    return [product(factor.size for factor in axis[at:]) for at in range(1, len(axis))]


def _slowest_first(dimensions: Iterable[Dimension], leaf: Access | None) -> list[Dimension]:
    """A dimension along which the access is broadcast counts as slow."""
    return sorted(dimensions, key=lambda d: (d.strides[leaf] != 0, -abs(d.strides[leaf])) if leaf else ())


def _merged(dimensions: Iterable[Dimension]) -> list[Dimension]:
    merged: list[Dimension] = []
    for size, strides in dimensions:
        if merged and all(merged[-1].strides[leaf] == size * stride for leaf, stride in strides.items()):
            size = size * merged.pop().size
        merged.append(Dimension(size, strides))
    return merged
