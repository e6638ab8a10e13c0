"""Cuts a launch by rows where its arrays are larger than the target can bind. Each piece gets a window of them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from reducegen.fusion.graph import views
from reducegen.fusion.graph.layouts import Layout
from reducegen.fusion.graph.nodes import Access, Buffer, Gather, Node, Total, access, rewrite, walk
from reducegen.fusion.graph.sizes import Int
from reducegen.fusion.groups import Group
from reducegen.ir.ops import VECTOR_BYTES


@dataclass(frozen=True, eq=False, kw_only=True)
class Window(Buffer):
    whole: Buffer
    start: Int  # in elements


def halves_to_fit(group: Group, most_bytes: int) -> list[Group]:
    """None at all if the group fits, or if cutting it does not help."""
    if (largest := _largest(group)) <= most_bytes or group.rows == 1:
        return []
    half = group.rows // 2
    halves = [_rows(group, 0, half, most_bytes), _rows(group, half, group.rows - half, most_bytes)]
    return halves if all(4 * _largest(piece) <= 3 * largest for piece in halves) else []


def _largest(group: Group) -> Int:
    sources = (node.source for node in walk(group.roots) if isinstance(node, Access | Gather))
    return max((source.size * source.element.bytes for source in sources if isinstance(source, Buffer)), default=0)


def _rows(group: Group, start: Int, count: Int, most_bytes: int) -> Group:
    own = {reduction: replace(reduction, rows=count) for reduction in group.reductions}
    piece = Group(count, group.length, {own[old]: nodes for old, nodes in group.reductions.items()}, list(group.stores))
    roots = [views.slice_axis(root, 0, start, 1, (count, group.length)) for root in group.roots]
    reaches: dict[Buffer, list[Int]] = {}
    for leaf in walk(roots):
        if isinstance(leaf, Access) and isinstance(leaf.source, Buffer):
            ends = [(size - 1) * stride for size, stride in leaf.layout.factors]
            reaches.setdefault(leaf.source, []).extend(
                leaf.layout.offset + sum(side(end, 0) for end in ends) for side in (min, max)
            )
    windows = {b: _window(b, min(at), max(at)) for b, at in reaches.items() if b.size * b.element.bytes > most_bytes}

    def through_its_window(leaf: Node) -> Node:
        if isinstance(leaf, Access) and isinstance(leaf.source, Total):
            return access(Total(own[leaf.source.reduction], leaf.source.part), piece.own_layout)
        if not isinstance(leaf, Access) or not isinstance(leaf.source, Buffer) or leaf.source not in windows:
            return leaf
        window, skipped = windows[leaf.source]
        return access(window, Layout(leaf.layout.axes, leaf.layout.offset - skipped))

    piece.change(rewrite(roots, through_its_window))
    return piece


def _window(buffer: Buffer, first: Int, last: Int) -> tuple[Window, Int]:
    """And how many of the buffer's elements it skips. It keeps their alignment, so it may overlap its neighbour."""
    skipped = first // VECTOR_BYTES * VECTOR_BYTES
    whole, start = (buffer.whole, buffer.start + skipped) if isinstance(buffer, Window) else (buffer, skipped)
    fields = buffer.name, buffer.element, last + 1 - skipped, buffer.misalignment
    return Window(*fields, is_updated=True, whole=whole, start=start), skipped
