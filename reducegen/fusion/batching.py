"""`vmap`: traces a function on one example, and gives every leaf and reduction of its graph one more axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from reducegen.errors import LaunchError
from reducegen.fusion import routines
from reducegen.fusion.graph import views
from reducegen.fusion.graph.layouts import Factor, Layout, merged
from reducegen.fusion.graph.nodes import (
    Access,
    Buffer,
    Gather,
    Node,
    Reduction,
    Source,
    Total,
    access,
    apply,
    buffers_in,
    constant,
    gather,
    intern,
    rewrite,
)
from reducegen.fusion.graph.sizes import Int, Shape
from reducegen.fusion.liveness import live_launches
from reducegen.fusion.trace.array import Traced
from reducegen.fusion.trace.stages import STAGES
from reducegen.fusion.trace.tracking import map_parts, parts_of, primitive


class Unbatchable(LaunchError):
    """A hand-written kernel takes no further axis, so the caller must loop over the examples."""


def batched(function: Callable[[list[Any]], list[Any]], arrays: list[Any], has_batch: Sequence[bool]) -> list[Any]:
    """The batch is the first axis: of the arrays that have one, and of every result."""
    stages, batch = STAGES.get(), _Batch(arrays[has_batch.index(True)].sizes[0])
    examples = [map_parts(batch.example, a) if is_many else a for a, is_many in zip(arrays, has_batch, strict=True)]
    launches, refusals = len(stages.launches), len(stages.refusals)
    results = function(examples)
    flags = stages.refusals[refusals:]
    arrays = [*(part for result in results for part in parts_of(result)), *(flag for flag, _ in flags)]
    if batch.count != 0 and live_launches(stages.launches[launches:], buffers_in(array.node for array in arrays)):
        raise Unbatchable("this function cannot be batched in one call")
    stages.refusals[refusals:] = [(_lifted(flag, batch).any(), message) for flag, message in flags]
    return [map_parts(lambda part: _lifted(part, batch), result) for result in results]


class _Batch:
    def __init__(self, count: Int) -> None:
        self.count = count
        self.sources: dict[Source | None, tuple[Source, Int]] = {}  # the batch's source, and an example's size in it

    def example(self, x: Traced) -> Traced:
        if x.is_empty:
            return Traced(constant(x.type, 0), x.sizes[1:])
        buffer, offset, (step, *strides) = routines.strided(x)
        self.sources[stand_in := replace(buffer)] = buffer, step
        return Traced(access(stand_in, Layout.strided(x.sizes[1:], strides, offset)), x.sizes[1:], is_shared=True)

    def lift(self, nodes: Sequence[Node], shape: Shape) -> tuple[Node, ...]:
        def lifted(node: Node) -> Node:
            if not isinstance(node, Access | Gather):
                return node
            source, step = self._source(node.source)
            if isinstance(node, Access):
                return access(
                    source, Layout((merged([Factor(self.count, step)]), *node.layout.axes), node.layout.offset)
                )
            start = access(None, Layout.strided((self.count, *shape), (step, *[0] * len(shape))))
            return gather(source, apply("+", start, node.operands[0])) if step != 0 else node

        return rewrite(nodes, lifted)

    def _source(self, source: Source | None) -> tuple[Source | None, Int]:
        if isinstance(source, Total) and source not in self.sources:
            old = source.reduction
            if not buffers_in(old.operands).isdisjoint(key for key in self.sources if isinstance(key, Buffer)):
                step = old.rows * (old.length if old.scan else 1)
                self.sources[source] = Total(self._reduction(old), source.part), step
        return self.sources.get(source, (source, 0))

    def _reduction(self, old: Reduction) -> Reduction:
        rows, order = self.count * old.rows, (0, *(axis + 1 for axis in old.order))
        operands = tuple(
            views.reshape(node, (rows, old.length)) for node in self.lift(old.operands, (old.rows, old.length))
        )
        return intern(replace(old, operands=operands, rows=rows, shape=(self.count, *old.shape), order=order))


@primitive
def _lifted(example: Traced, batch: _Batch) -> Traced:
    shape = batch.count, *example.sizes
    return example.viewed(shape, lambda node: batch.lift([node], example.sizes)[0])
