"""Which launches and buffers a result needs. A routine is launched as it is traced, whether or not it is used."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from reducegen.fusion.graph.nodes import Access, Buffer, Gather, Node, Total, in_order, operands_of
from reducegen.fusion.launches import Launch
from reducegen.fusion.windows import Window


def buffers_in(nodes: Iterable[Node]) -> set[Buffer]:
    """Inside reductions too."""

    def inputs(node: Node) -> tuple[Node, ...]:
        source = node.source if isinstance(node, Access | Gather) else None
        return operands_of(node) + (source.reduction.operands if isinstance(source, Total) else ())

    leaves = (node for node in in_order(nodes, inputs) if isinstance(node, Access | Gather))
    return {leaf.source for leaf in leaves if isinstance(leaf.source, Buffer)}


def buffers_of(launches: Iterable[Launch], only_written: bool = False) -> set[Buffer]:
    arrays = (a for launch in launches for a in launch.text.arrays.values() if a.is_written or not only_written)
    return {array.buffer.whole if isinstance(array.buffer, Window) else array.buffer for array in arrays}


def live_launches(launches: Sequence[Launch], wanted: Iterable[Buffer]) -> list[Launch]:
    live, needed = [], set(wanted)
    for launch in reversed(launches):
        if needed & buffers_of([launch], only_written=True):
            live.append(launch)
            needed |= buffers_of([launch])
    return live[::-1]
