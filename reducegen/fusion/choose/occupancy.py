"""Chooses how many registers a streaming kernel may have.

Left alone, ptxas may save registers by issuing a tile's loads a few at a time, and memory then idles. With a budget
that holds the tile, it issues them together.
"""

from __future__ import annotations

from reducegen.fusion.choose.traits import finds_positions, is_costly, is_large
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Schedule

_REGISTERS = 1 << 16  # on one multiprocessor
_MOST_BLOCKS = 16  # likewise, on the GPUs that allow the fewest


def occupancy_for(schedule: Schedule, nest: Nest) -> int:
    if schedule.rounds is None or schedule.is_cached or not nest.group.reductions:
        return 0
    if not is_large(nest) or finds_positions(nest) or (is_costly(nest) and schedule.kind != "columns"):
        return 0
    elements, vector = schedule.height * schedule.depth * schedule.vector, schedule.moved_together
    loaded = sum(max(leaf.type.bytes * vector // 4, 1) for leaf in nest.streams) * elements // vector
    # Down a column, ptxas also keeps each load's distance from the first.
    distances = schedule.depth if schedule.kind == "columns" and schedule.chunks(nest.length) == 1 else 0
    has_edges = schedule.is_ragged and elements > 32  # whose elements are loaded singly
    budget = 64 if loaded + distances <= 32 and not is_costly(nest) and not has_edges else 128
    return min(max(_REGISTERS // budget // schedule.threads, 1), _MOST_BLOCKS)
