"""Views of an expression. Each goes down to the leaves, so nothing is ever stored for a view's sake.

Where strides cannot say a view, the leaf becomes a gather.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from reducegen.fusion.graph.layouts import Axis, Layout
from reducegen.fusion.graph.nodes import Access, Node, access, apply, gather, rewrite, size_node, walk
from reducegen.fusion.graph.sizes import Int, Shape, product
from reducegen.ir.types import I64


def arrange(node: Node, sources: Sequence[int | None], shape: Shape) -> Node:
    """Transposes, broadcasts, and adds or drops axes of length 1: see `Layout.arranged`."""
    return _each_access(node, lambda leaf: access(leaf.source, leaf.layout.arranged(sources, shape)))


def reshape(node: Node, shape: Shape) -> Node:
    def reshaped(leaf: Access) -> Node:
        layout = leaf.layout.reshaped(shape)
        if layout:
            return access(leaf.source, layout)
        position = _position(tuple(leaf.layout.factors), access(None, Layout.row_major(shape)))
        return gather(leaf.source, apply("+", position, size_node(I64, leaf.layout.offset, "offset")))

    return _each_access(node, reshaped)


def slice_axis(node: Node, axis: int, start: Int, step: int, shape: Shape) -> Node:
    """`shape` is the result's."""

    def sliced(leaf: Access) -> Node:
        if layout := leaf.layout.sliced(axis, start, shape[axis], step):
            return access(leaf.source, layout)
        index = access(None, Layout.strided(shape, [step * (at == axis) for at in range(len(shape))], start))
        return take(leaf, [None if at == axis else at for at in range(len(shape))], {axis: index}, shape)

    return _each_access(node, sliced)


def take(node: Node, sources: Sequence[int | None], indices: dict[int, Node], shape: Shape) -> Node:
    """As `arrange`, but each old axis in `indices` is read at that i64 expression of the new shape."""

    def taken(leaf: Access) -> Node:
        layout = leaf.layout.arranged(sources, shape)
        steps = [_position(leaf.layout.axes[axis], at) for axis, at in indices.items() if leaf.layout.varies(axis)]
        if not steps:
            return access(leaf.source, layout)
        position: Node = access(None, layout)
        for step in steps:
            position = apply("+", position, step)
        return gather(leaf.source, position)

    return _each_access(node, taken)


def largest_access(nodes: Sequence[Node]) -> Access | None:
    """The leaf that reads the most bytes, whose layout should decide how threads go over the data."""
    leaves = [node for node in walk(nodes) if isinstance(node, Access) and node.source is not None]
    return max(leaves, key=lambda leaf: leaf.layout.footprint * leaf.type.bytes, default=None)


def _position(axis: Axis, index: Node) -> Node:
    total: Node | None = None
    for at, (size, stride) in enumerate(axis):
        inner, term = product(factor.size for factor in axis[at + 1 :]), index
        if stride == 0:
            continue
        if inner != 1:
            term = apply("/", term, size_node(I64, inner))
        if at:
            term = apply("%", term, size_node(I64, size))
        if stride != 1:
            term = apply("*", term, size_node(I64, stride, "stride"))
        total = term if total is None else apply("+", total, term)
    return total or size_node(I64, 0)


def _each_access(node: Node, change: Callable[[Access], Node]) -> Node:
    return rewrite([node], lambda leaf: change(leaf) if isinstance(leaf, Access) else leaf)[0]
