"""Chooses how many registers a streaming kernel may have.

Left alone, ptxas may save registers by issuing a tile's loads a few at a time, and memory then idles. With a budget
that holds the tile, it issues them together.
"""

from __future__ import annotations

from reducegen.fusion.choose.traits import bytes_of_totals, finds_positions, is_costly, is_large, is_ordered, widest
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Schedule

_REGISTERS = 1 << 16  # on one multiprocessor
_MOST_BLOCKS = 16  # likewise, on the GPUs that allow the fewest


def occupancy_for(schedule: Schedule, nest: Nest) -> int:
    if nest.group.is_scan:
        return schedule.occupancy
    if schedule.rounds is None or schedule.is_cached or not nest.group.reductions:
        return 0
    if not is_large(nest) or finds_positions(nest) or not (budget := _registers(schedule, nest)):
        return 0
    return min(max(_REGISTERS // budget // schedule.threads, 1), _MOST_BLOCKS)


def _registers(schedule: Schedule, nest: Nest) -> int:
    """For a thread, or 0 where ptxas chooses better."""
    elements, vector = schedule.height * schedule.depth * schedule.vector, schedule.moved_together
    loaded = sum(max(leaf.type.bytes * vector // 4, 1) for leaf in nest.streams) * elements // vector
    if schedule.kind == "staggered":
        return 0 if is_costly(nest) else 128
    if schedule.kind == "rows":
        if is_costly(nest):
            return 80 if widest(nest) <= 4 and loaded <= 64 and bytes_of_totals(nest) * elements <= 512 else 0
        if schedule.is_ragged and elements > 32:  # the elements of an edge are loaded singly
            return 80 if is_ordered(nest) else 128
        if loaded > (16 if len(nest.reduced) > 1 and vector == 1 else 32):  # each has an address of its own
            return 128
        return 64 if bytes_of_totals(nest) * elements <= 128 else 80
    if is_costly(nest) and loaded <= 8:
        return 0
    # ptxas also keeps each load's distance from the first.
    distances = schedule.depth if schedule.chunks(nest.length) == 1 else 0
    counters = schedule.levels * vector if is_ordered(nest) and vector > 1 else 0
    if loaded + distances + counters <= 32 and not is_costly(nest):
        return 80 if schedule.depth == 32 else 64
    if loaded > 32 or widest(nest) * vector > 2 or len(nest.reduced) > 1 or bytes_of_totals(nest) > 8:
        return 128
    return 64 if is_costly(nest) else 80
