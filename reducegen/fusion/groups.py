"""Cuts a graph into groups, each of which one kernel can compute.

A group works on rows. Its reductions run along them, and its stores take a value from each element or from each row.
A total is free to use in its own row, and a scan's at its own element. Any other use goes through a temporary,
and so through a later group.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from reducegen.fusion.graph import views
from reducegen.fusion.graph.layouts import Layout
from reducegen.fusion.graph.nodes import (
    Access,
    Buffer,
    Combiner,
    Gather,
    Map,
    Node,
    Reduction,
    Total,
    access,
    gather,
    in_order,
    operands_of,
    rewrite,
    walk,
)
from reducegen.fusion.graph.reductions import as_rows
from reducegen.fusion.graph.sizes import Int, Shape, key_of, product

_MOST_REDUCTIONS = 12  # in one group, which holds them all in registers


class Store(NamedTuple):
    target: Node  # the access that would read the value back
    value: Node
    is_per_row: bool = False
    down_columns: Combiner | None = None  # then the target has a row for each run of rows, and takes its totals


@dataclass(eq=False)
class Group:
    """Every node in it has the shape (rows, length)."""

    rows: Int
    length: Int
    reductions: dict[Reduction, tuple[Node, ...]] = field(default_factory=dict)  # with their operands
    stores: list[Store] = field(default_factory=list)

    @property
    def roots(self) -> list[Node]:
        operands = [node for nodes in self.reductions.values() for node in nodes]
        return operands + [node for store in self.stores for node in (store.target, store.value)]

    @property
    def is_scan(self) -> bool:
        """Then it has nothing else, and no scan in it needs another."""
        return any(reduction.scan for reduction in self.reductions)

    @property
    def own_layout(self) -> Layout:
        """How it reads its own totals."""
        return Layout.strided((self.rows, self.length), (self.length, 1) if self.is_scan else (1, 0))

    def change(self, nodes: Sequence[Node]) -> None:
        """Takes new `roots`."""
        new = iter(nodes)
        self.reductions = {reduction: tuple(next(new) for _ in old) for reduction, old in self.reductions.items()}
        self.stores = [store._replace(target=next(new), value=next(new)) for store in self.stores]

    def owns(self, node: Node) -> bool:
        return isinstance(node, Access) and isinstance(node.source, Total) and node.source.reduction in self.reductions

    def passes(self) -> list[Group]:
        """What can be done in each sweep along the rows. A row's own store goes with the last total that it needs."""
        ready: dict[Reduction, int] = {}

        def earliest(nodes: Iterable[Node]) -> int:
            return max((ready[needed] + 1 for needed in _reductions_in(nodes) if needed in ready), default=0)

        for reduction, operands in self.reductions.items():
            ready[reduction] = earliest(operands)
        stores = [(max(earliest([store.value]) - store.is_per_row, 0), store) for store in self.stores]
        passes = [Group(self.rows, self.length) for _ in range(max([*ready.values(), *dict(stores)]) + 1)]
        for reduction, number in ready.items():
            passes[number].reductions[reduction] = self.reductions[reduction]
        for number, store in stores:
            passes[number].stores.append(store)
        return passes


def partition(stores: Sequence[tuple[Store, Shape]]) -> list[Group]:
    """The groups, each after those that it needs."""
    groups: list[Group] = []
    wanted = _reductions_in(store.value for store, _ in stores)
    for reduction in in_order(wanted, lambda reduction: _reductions_in(reduction.operands)):
        fitting = (
            group
            for group in reversed(groups)
            if (group.rows, group.length) == (reduction.rows, reduction.length)
            and len(group.reductions) < _MOST_REDUCTIONS
            and group.is_scan == bool(reduction.scan)
            and not (group.is_scan and needed_groups(reduction.operands, [group]))
            and _gains(group, reduction.operands, groups)
        )
        (next(fitting, None) or _add(groups, reduction.rows, reduction.length)).reductions[reduction] = (
            reduction.operands
        )
    maps: dict[Hashable, Group] = {}
    for store, shape in stores:
        for group, placed in _placings(store, shape, groups):
            if _gains(group, [placed.value], groups):
                break
        else:
            group = maps[key_of(shape)] = maps.get(key_of(shape)) or _add(groups, product(shape), 1)
            placed = Store(views.reshape(store.target, (group.rows, 1)), views.reshape(store.value, (group.rows, 1)))
        group.stores.append(placed)
    return list(in_order(groups, lambda group: needed_groups(group.roots, groups)))


def _add(groups: list[Group], rows: Int, length: Int) -> Group:
    groups.append(Group(rows, length))
    return groups[-1]


def totals_in(nodes: Iterable[Node]) -> list[Access | Gather]:
    return [node for node in walk(nodes) if isinstance(node, Access | Gather) and isinstance(node.source, Total)]


def _reductions_in(nodes: Iterable[Node]) -> list[Reduction]:
    return [node.source.reduction for node in totals_in(nodes) if isinstance(node.source, Total)]


def needed_groups(nodes: Iterable[Node], groups: Sequence[Group]) -> list[Group]:
    reductions = set(_reductions_in(nodes))
    return [group for group in groups if not reductions.isdisjoint(group.reductions)]


def _gains(group: Group, nodes: Sequence[Node], groups: Sequence[Group]) -> bool:
    """Whether the nodes can be computed in the group, and would share its totals or its way through memory."""
    own = [node for node in totals_in(nodes) if _reductions_in([node])[-1] in group.reductions]
    if not all(isinstance(node, Access) and node.layout == group.own_layout for node in own):
        return False
    others = [needed for needed in needed_groups(nodes, groups) if needed is not group]
    if group in in_order(others, lambda other: needed_groups(other.roots, groups)):
        return False
    ours, theirs = views.largest_access(nodes), views.largest_access(group.roots)
    if own or ours is None or theirs is None:
        return True
    return (
        key_of(ours.layout.axes) == key_of(theirs.layout.axes) or ours in walk(group.roots) or not ours.layout.varies(1)
    )


def _placings(store: Store, shape: Shape, groups: Sequence[Group]) -> Iterator[tuple[Group, Store]]:
    """The store laid out as rows of each group that it might join, the latest first."""
    for group in reversed(groups):
        leaf = next((node for node in walk([store.value]) if group.owns(node)), None)
        if group.is_scan and isinstance(leaf, Access):
            yield from _placings_in_scan(store, leaf, group)
            continue
        if isinstance(leaf, Access):
            factors = leaf.layout.factors
            sizes = tuple(factor.size for factor in factors)
            kept = sorted((at for at, f in enumerate(factors) if f.stride != 0), key=lambda at: -factors[at].stride)
            order = [*kept, *(at for at in range(len(sizes)) if at not in kept)]
            is_fitting = product(sizes[at] for at in kept) == group.rows
        elif group.reductions:
            first = next(iter(group.reductions))
            is_whole = shape == first.shape
            sizes, order = (shape, list(first.order)) if is_whole else ((product(shape),), [0])
            is_fitting = is_whole or (product(shape) == group.rows and not group.is_scan)
        else:
            continue
        is_per_row = product(sizes) == group.rows
        if is_fitting and (is_per_row or product(sizes) == group.rows * group.length):
            length = 1 if is_per_row else group.length
            nodes = (views.reshape(node, sizes) for node in (store.target, store.value))
            target, value = (as_rows(node, sizes, order, group.rows, length) for node in nodes)
            placed = Store(target, value, is_per_row)
            yield group, along_rows(placed, group) if is_per_row else placed


def _placings_in_scan(store: Store, leaf: Access, group: Group) -> Iterator[tuple[Group, Store]]:
    """The store follows its use of the scan through transposes and reversals."""
    factors = leaf.layout.factors
    sizes, nodes = tuple(factor.size for factor in factors), []
    if product(sizes) != group.rows * group.length:
        return
    order = sorted(range(len(sizes)), key=lambda at: -abs(factors[at].stride))
    for node in (store.target, store.value):
        node = views.reshape(node, sizes)
        for at in (at for at, factor in enumerate(factors) if factor.stride < 0):
            node = views.slice_axis(node, at, sizes[at] - 1, -1, sizes)
        nodes.append(as_rows(node, sizes, order, group.rows, group.length))
    yield group, Store(nodes[0], nodes[1])


def along_rows(store: Store, group: Group) -> Store:
    """A row's own store, broadcast along the group's rows."""
    target, value = (views.arrange(node, [0, None], (group.rows, group.length)) for node in (store.target, store.value))
    return Store(target, value, True)


def import_totals(group: Group, earlier: Sequence[Group], temporaries: dict[Node, Buffer]) -> None:
    """Makes the group read from temporaries what it needs of earlier groups, and has those write them.

    As much as can be is worked out there, once for each row: `1 / sqrt(total + eps)`, and not the total.
    """
    kinds: dict[Node, Hashable] = {}  # () for a scalar, the layout for a function of totals alone, and else None
    for node in walk(group.roots):
        if isinstance(node, Access) and isinstance(node.source, Total) and not group.owns(node):
            reduction = node.source.reduction
            kinds[node] = key_of((node.layout, reduction.rows, reduction.length if reduction.scan else None))
        elif isinstance(node, Map):
            found = {kinds[operand] for operand in node.operands} - {()}
            kinds[node] = None if len(found) > 1 else found.pop() if found else ()
        else:
            kinds[node] = None if isinstance(node, Access | Gather) else ()

    def temporary(node: Node) -> Buffer:
        home = needed_groups([node], earlier)[-1]
        own_row = home.own_layout
        (value,) = rewrite([node], lambda leaf: access(leaf.source, own_row) if isinstance(leaf, Access) else leaf)
        if value not in temporaries:
            temporaries[value] = Buffer("totals", node.type, own_row.footprint)
            home.stores.append(Store(access(temporaries[value], own_row), value, not home.is_scan))
        return temporaries[value]

    new: dict[Node, Node] = {}
    for node in in_order(group.roots, lambda node: () if kinds[node] else operands_of(node)):
        if kinds[node]:
            leaf = totals_in([node])[0]
            assert isinstance(leaf, Access)
            new[node] = access(temporary(node), leaf.layout)
        elif isinstance(node, Gather):
            source = temporary(access(node.source, Layout(()))) if isinstance(node.source, Total) else node.source
            new[node] = gather(source, new[node.operands[0]])
        else:
            new[node] = node.of(*(new[operand] for operand in node.operands)) if isinstance(node, Map) else node
    group.change([new[root] for root in group.roots])
