"""Chooses a schedule for a nest. A choice can change only the speed. The sizes are fitted on an H100 and an H200."""

from __future__ import annotations

from dataclasses import replace

from reducegen.fusion.choose.columns import across_rows, staggered, transposing
from reducegen.fusion.choose.occupancy import occupancy_for
from reducegen.fusion.choose.prefetch import ahead_for
from reducegen.fusion.choose.rows import along_rows, few_columns
from reducegen.fusion.choose.scans import scan
from reducegen.fusion.choose.traits import (
    THREADS,
    bytes_of_totals,
    is_costly,
    is_large,
    is_ordered,
    loads_in_flight,
    widest,
    writes_elements,
)
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule

_SECTOR_BYTES = 32  # the least that a GPU reads


def choose(nest: Nest, machine: Machine) -> Schedule:
    schedule = _tiling(nest, machine)
    return replace(schedule, occupancy=occupancy_for(schedule, nest), ahead=ahead_for(schedule, nest, machine))


def _tiling(nest: Nest, machine: Machine) -> Schedule:
    along, across = nest.step(nest.reduced), nest.step(nest.kept)
    is_along = along != 0 and (across == 0 or along <= across)
    if nest.group.is_scan:
        return scan(nest, machine, is_along)
    if (
        len(nest.reduced) > 1
        and 0 < across <= (run := along * nest.reduced[-1].size)
        and run * widest(nest) < _SECTOR_BYTES
    ):
        is_along = False  # a row's neighbours do not even fill a sector
    if is_along and nest.kept and nest.targets and nest.length <= 32:
        # If the result lies otherwise, a thread takes a whole row, so that the lanes can write neighbours.
        is_along = nest.fastest_written is nest.kept[-1]
        if writes_elements(nest):
            is_along = nest.writes_along_rows and (is_along or nest.length * widest(nest) > _SECTOR_BYTES)
    is_tiny = is_along and 4 < nest.length <= 16 and is_large(nest)
    is_tiny = is_tiny and nest.longest_vector(nest.reduced) * min(widest(nest), 4) <= 4  # with no wide vectors
    if (is_tiny or not is_along) and (schedule := transposing(nest, machine)):
        return schedule
    if not nest.reduced:
        return _map(nest)
    if not nest.group.reductions:
        return _map_by_rows(nest, machine)
    if schedule := staggered(nest):
        return schedule
    if is_along:
        return along_rows(nest, machine)
    is_narrow = 0 < along < 8 and along * widest(nest) < _SECTOR_BYTES and nest.kept[-1].size <= along
    is_cheap = not is_costly(nest) and (bytes_of_totals(nest) <= widest(nest) * 2 or not is_ordered(nest))
    if is_narrow and is_cheap and nest.length > (256 if len(nest.group.passes()) == 1 else 4096):
        return few_columns(nest, machine)
    return across_rows(nest, machine)


def scatters_its_result(schedule: Schedule, nest: Nest) -> bool:
    """Then the passes are better off in launches of their own, of which the last can transpose."""
    if not nest.kept or not writes_elements(nest) or not is_large(nest) or nest.length <= 32:
        return False
    if schedule.kind == "rows":
        return schedule.height != nest.kept[-1].size and not nest.writes_along_rows
    return schedule.kind == "columns" and (nest.writes_along_rows or nest.fastest_written is not nest.kept[-1])


def _map(nest: Nest) -> Schedule:
    vector = nest.longest_vector(nest.kept)
    height = max(loads_in_flight(nest, vector) // 2, 1)
    return Schedule("columns", THREADS, THREADS, 1, vector, height, reason="nothing is reduced")


def _map_by_rows(nest: Nest, machine: Machine) -> Schedule:
    lanes, vector = machine.target.subgroup_size, nest.longest_vector(nest.reduced)
    loads = loads_in_flight(nest, vector)
    schedule = Schedule("rows", THREADS, lanes, min(loads, lanes), vector, reason="a map along long rows")
    return replace(schedule, rounds=1, is_peeled=True) if vector == 1 and is_large(nest) else schedule
