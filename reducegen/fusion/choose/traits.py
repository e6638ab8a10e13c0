"""What about a nest bears on the choice of its schedule."""

from __future__ import annotations

from dataclasses import replace

from reducegen.fusion.graph.sizes import Int, ceil_div, derive, power_of_two_from
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule

THREADS = 256  # in a block, as a rule
_RESIDENT_THREADS = 2048  # on one multiprocessor
_LARGE = 1 << 21  # elements. From here a kernel's speed matters more than how often, and how fast, it compiles.
_MANY_ROWS = 8192


def is_large(nest: Nest) -> bool:
    return nest.rows * nest.length >= _LARGE


def has_many_rows(nest: Nest) -> bool:
    return is_large(nest) and nest.rows >= _MANY_ROWS


def filling_threads(machine: Machine) -> int:
    """As many as the GPU holds at once."""
    return machine.multiprocessors * _RESIDENT_THREADS


def widest(nest: Nest) -> int:
    return max((leaf.type.bytes for leaf in nest.streams), default=4)


def loads_in_flight(nest: Nest, vector: int) -> int:
    """Of each array that streams by, in one thread: enough to hide the latency of memory."""
    most = min(64 // (widest(nest) * vector), 16, 32 // vector)
    streams = power_of_two_from(len(nest.streams))
    return max(most // (streams if streams < 4 else streams // 2), 1)


def bytes_of_totals(nest: Nest) -> int:
    return sum(max(node.type.bytes, 4) for operands in nest.group.reductions.values() for node in operands)


def is_costly(nest: Nest) -> bool:
    """Whether each shuffle, and the combining after it, takes many instructions."""
    return bytes_of_totals(nest) > 12 or not all(reduction.combiner.is_builtin for reduction in nest.group.reductions)


def is_ordered(nest: Nest) -> bool:
    return any(reduction.combiner.is_ordered for reduction in nest.group.reductions)


def finds_positions(nest: Nest) -> bool:
    """Then each element in a tile takes several registers."""
    return any(reduction.combiner.name in ("argmin", "argmax") for reduction in nest.group.reductions)


def writes_elements(nest: Nest) -> bool:
    return any(not store.is_per_row for store in nest.group.stores)


def power_of_two(size: Int) -> Int:
    return derive("1 << ({} - 1).bit_length()", lambda n: 1 << (n - 1).bit_length(), size)


def may_peel(nest: Nest, span: int) -> bool:
    return is_large(nest) and nest.reduced[-1].size >= span * (1 if len(nest.reduced) == 1 else 4)


def fitted(schedule: Schedule, nest: Nest) -> Schedule:
    """Cut to the rows' length, with less padding. The kernel then serves a narrower class of lengths."""
    if schedule.chunks(nest.length) != 1 or not nest.reduced or not nest.group.reductions:
        return schedule
    if schedule.shares * schedule.blocks == 1 and schedule.rounds is None:
        step = schedule.span // schedule.depth
        depth = int(ceil_div(nest.length, step))
        return replace(schedule, depth=depth, least_length=(depth - 1) * step + 1)
    if schedule.blocks == 1 and schedule.shares > 2:
        shares = int(ceil_div(nest.length, schedule.span * (schedule.rounds or 1)))
        if shares > 1:
            return replace(schedule, threads=schedule.lanes * shares, shares=shares)
    return schedule


def fitted_if_it_pays(schedule: Schedule, nest: Nest) -> Schedule:
    return fitted(schedule, nest) if is_large(nest) and (nest.rows >= _MANY_ROWS or nest.length > 4096) else schedule
