"""Chooses a schedule for a nest. A choice can change only the speed. The sizes are the fastest found on an H100."""

from __future__ import annotations

from dataclasses import replace

from reducegen.fusion.graph.sizes import Int, ceil_div, derive, power_of_two_from, product
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule
from reducegen.ir.ops import VECTOR_BYTES

_THREADS = 256
_FEW_COLUMNS = 8
_RESIDENT_THREADS = 2048  # on one multiprocessor
_ROW_LEVELS = 6
_LARGE = 1 << 21  # elements. From here a kernel's speed matters more than how often, and how fast, it compiles.
_MANY_ROWS = 8192


def choose(nest: Nest, machine: Machine) -> Schedule:
    along, across = nest.step(nest.reduced), nest.step(nest.kept)
    is_along = along != 0 and (across == 0 or along <= across)
    if not is_along and (schedule := _transposing(nest, machine)):
        return schedule
    if not nest.reduced:
        return _map(nest)
    if not nest.group.reductions:
        return _map_by_rows(nest, machine)
    if schedule := _staggered(nest):
        return schedule
    if is_along:
        return _rows(nest, machine)
    if along != 0 and nest.kept[-1].size < _FEW_COLUMNS and nest.length > 32 and _bytes_of_totals(nest) <= 8:
        return _few_columns(nest, machine)
    return _columns(nest, machine)


def fitted(schedule: Schedule, nest: Nest) -> Schedule:
    """Cut to the rows' length, with less padding. The kernel then serves a narrower class of lengths."""
    if schedule.chunks(nest.length) != 1 or not nest.reduced or not nest.group.reductions:
        return schedule
    if schedule.shares * schedule.blocks == 1 and schedule.rounds is None:
        step = schedule.span // schedule.depth
        depth = int(ceil_div(nest.length, step))
        return replace(schedule, depth=depth, least_length=(depth - 1) * step + 1)
    if schedule.blocks == 1 and schedule.shares > 2 and (schedule.rounds is None or schedule.is_cached):
        shares = int(ceil_div(nest.length, schedule.span * (schedule.rounds or 1)))
        if schedule.kind == "rows" and shares > 1:
            return replace(schedule, threads=schedule.lanes * shares, shares=shares)
    return schedule


def _is_large(nest: Nest) -> bool:
    return nest.rows * nest.length >= _LARGE


def _fitted_if_it_pays(schedule: Schedule, nest: Nest) -> Schedule:
    return fitted(schedule, nest) if _is_large(nest) and (nest.rows >= _MANY_ROWS or nest.length > 4096) else schedule


def _widest(nest: Nest) -> int:
    return max((leaf.type.bytes for leaf in nest.streams), default=4)


def _loads_in_flight(nest: Nest, vector: int) -> int:
    """Of each array that streams by, in one thread: enough to hide the latency of memory."""
    most = min(64 // (_widest(nest) * vector), 16, 32 // vector)
    return max(most // power_of_two_from(len(nest.streams)), 1)


def _bytes_of_totals(nest: Nest) -> int:
    """A combiner of one's own counts double, for its cost."""
    return sum(
        max(node.type.bytes, 4) * (1 if reduction.combiner.is_builtin else 2)
        for reduction, operands in nest.group.reductions.items()
        for node in operands
    )


def _is_ordered(nest: Nest) -> bool:
    return any(reduction.combiner.is_ordered for reduction in nest.group.reductions)


def _writes_elements(nest: Nest) -> bool:
    return any(not store.is_per_row for store in nest.group.stores)


def _power_of_two(size: Int) -> Int:
    return derive("1 << ({} - 1).bit_length()", lambda n: 1 << (n - 1).bit_length(), size)


def _may_peel(nest: Nest, span: int) -> bool:
    return _is_large(nest) and nest.reduced[-1].size >= span * (1 if len(nest.reduced) == 1 else 4)


def _map(nest: Nest) -> Schedule:
    vector = nest.longest_vector(nest.kept)
    height = max(_loads_in_flight(nest, vector) // 2, 1)
    return Schedule("columns", _THREADS, _THREADS, 1, vector, height, reason="nothing is reduced")


def _map_by_rows(nest: Nest, machine: Machine) -> Schedule:
    lanes, vector = machine.target.subgroup_size, nest.longest_vector(nest.reduced)
    loads = _loads_in_flight(nest, vector)
    schedule = Schedule("rows", _THREADS, lanes, min(loads, lanes), vector, reason="a map along long rows")
    return replace(schedule, rounds=1, is_peeled=True) if vector == 1 and _is_large(nest) else schedule


def _transposing(nest: Nest, machine: Machine) -> Schedule | None:
    if not nest.kept or not nest.targets or not _is_large(nest):
        return None
    down, writes_elements = nest.fastest_written, _writes_elements(nest)
    is_along, is_across = writes_elements and nest.writes_along_rows, down is not nest.kept[-1]
    if not (is_along or is_across) or nest.length > (2048 if is_along else 32):
        return None
    width = product(dimension.size for dimension in nest.kept if dimension is not down)
    reason = "the result lies across the input, so it goes through shared memory"
    if nest.length > 32:
        depth = 16 if nest.length <= 512 else 32
        shares = power_of_two_from(ceil_div(nest.length, depth))
        lanes = max(_THREADS // shares, 8)
        schedule = Schedule("transposing", lanes * shares, lanes, depth, shares=shares, patch=(lanes, 1), reason=reason)
    else:
        depth = int(nest.length)
        height = max(_loads_in_flight(nest, 1) // power_of_two_from(depth + 1), 1)
        patch = patch_of(_THREADS * height, width, down.size) if is_across else (_THREADS * height, 1)
        schedule = Schedule("transposing", _THREADS, _THREADS, depth, 1, height, least_length=depth, patch=patch)
    boards = sum(store.value.type.bytes for store in nest.group.stores) * (schedule.span * schedule.height + 1)
    has_room = (boards + _bytes_of_totals(nest)) * schedule.threads <= machine.shared_bytes
    return replace(schedule, reason=reason) if has_room else None


def patch_of(cells: int, width: Int, height: Int) -> tuple[int, int]:
    """A short side is taken whole, so that no cell is wasted on it."""
    if width < 64 and width <= height:
        return int(width), cells // int(width)
    if height < 64:
        return cells // int(height), int(height)
    wide = 1 << cells.bit_length() // 2
    return wide, cells // wide


def _staggered(nest: Nest) -> Schedule | None:
    cut = nest.fastest_reduced + 1
    if cut == len(nest.reduced) or not _is_large(nest) or nest.step(nest.reduced[:cut]) == 0:
        return None
    line = product(dimension.size for dimension in nest.reduced[cut:])
    if line < 16 or (0 < nest.step(nest.kept) < nest.step(nest.reduced[:cut]) and nest.kept[-1].size >= 16):
        return None
    depth = 32 if line >= 32 else 16
    reason = "memory runs along a reduced axis that is not the last"
    return Schedule("staggered", _THREADS, 32, depth, rounds=1, is_peeled=_may_peel(nest, 2 * depth), reason=reason)


def _rows(nest: Nest, machine: Machine) -> Schedule:
    size, length, passes = machine.target.subgroup_size, nest.length, len(nest.group.passes())
    vector, is_ragged = nest.longest_vector(nest.reduced), False
    if passes > 1 and length <= 4096 and nest.largest and vector * nest.largest.type.bytes < VECTOR_BYTES:
        vector = 1  # fewer versions to compile
    if passes == 1 and not _writes_elements(nest) and _is_large(nest) and nest.largest and length >= 64:
        whole = VECTOR_BYTES // nest.largest.type.bytes
        is_aligned = len(nest.reduced) == 1 and nest.moves_as_vectors(nest.largest, nest.reduced[-1], whole)
        if vector < whole and is_aligned and length >= 4096:
            vector, is_ragged = whole, True
        elif vector == 1 and _is_ordered(nest):
            vector, is_ragged = min(whole, 4), True
    loads = min(_loads_in_flight(nest, vector), size)
    if length <= size * loads * vector * (1 + (_is_large(nest) and nest.rows >= _MANY_ROWS and 2 * loads <= size)):
        steps = power_of_two_from(ceil_div(length, vector))
        lanes = 1 if steps <= 4 and vector == 1 else min(max(steps // max(loads // 2, 1), min(steps, 4)), size)
        lanes = lanes * 2 if steps > lanes * lanes > 1 else lanes
        depth = steps // lanes
        height = max(loads // depth // (1 + (lanes == 1)), 1) if nest.rows >= _MANY_ROWS else 1
        reason = "a row fits in one subgroup's registers"
        schedule = Schedule("rows", _THREADS // 2, lanes, depth, vector, height, is_ragged=is_ragged, reason=reason)
        return _fitted_if_it_pays(schedule, nest)
    schedule = Schedule("rows", _THREADS, size, loads, vector, is_ragged=is_ragged)
    schedule = replace(schedule, is_peeled=(vector == 1 or is_ragged) and _may_peel(nest, schedule.span))
    return _one_pass(schedule, nest, machine) if passes == 1 else _several_passes(schedule, nest, machine)


def _one_pass(schedule: Schedule, nest: Nest, machine: Machine) -> Schedule:
    size, rows = machine.target.subgroup_size, ceil_div(nest.rows, schedule.height)
    filling = machine.multiprocessors * _RESIDENT_THREADS // size  # subgroups
    tiles, levels = ceil_div(nest.length, schedule.span), _ROW_LEVELS
    if rows >= filling and tiles <= 1 << levels:
        reason = "a subgroup streams each of many rows"
        return replace(schedule, threads=2 * size, rounds=1 << levels, levels=levels, reason=reason)
    shares = _THREADS // size
    if (rows * shares >= filling // 2 and tiles <= shares << levels) or tiles <= 4 * shares:
        rounds = _power_of_two(ceil_div(tiles, shares))
        return replace(schedule, shares=shares, rounds=rounds, levels=levels, reason="a block streams each row")
    rounds = _power_of_two(ceil_div(rows * tiles, 4 * filling))
    rounds = min(rounds, 1 << levels)
    return replace(schedule, shares=shares, rounds=rounds, levels=levels, reason="too few rows to fill the GPU")


def _several_passes(schedule: Schedule, nest: Nest, machine: Machine) -> Schedule:
    size = machine.target.subgroup_size
    if nest.length <= schedule.span * (512 // size):
        shares = power_of_two_from(ceil_div(nest.length, schedule.span))
        held = replace(schedule, threads=shares * size, shares=shares, reason="a row fits in one block's registers")
        return _fitted_if_it_pays(held, nest)
    element = sum(leaf.type.bytes for leaf in nest.streams) or 4
    for threads, room in ((256, 32 << 10), (512, 64 << 10), (1024, 128 << 10)):
        rounds = 1 << (room // (element * threads // size * schedule.span)).bit_length() >> 1
        covered = rounds * threads // size * schedule.span
        if rounds and room < machine.shared_bytes and nest.length <= covered * machine.cluster_blocks:
            return replace(
                schedule,
                threads=threads,
                shares=threads // size,
                blocks=int(ceil_div(nest.length, covered)),
                rounds=rounds,
                levels=max(rounds.bit_length() - 1, 1),
                is_cached=True,
                reason="a row fits in the shared memory of a block or a cluster",
            )
    return _one_pass(schedule, nest, machine)


def _few_columns(nest: Nest, machine: Machine) -> Schedule:
    size, height = machine.target.subgroup_size, int(nest.kept[-1].size)
    depth = min(max(power_of_two_from(2 * _loads_in_flight(nest, 1) // height), 2), size)
    schedule = Schedule("rows", _THREADS, size, depth, 1, height, is_peeled=_may_peel(nest, size * depth))
    if nest.length <= schedule.span:
        steps = power_of_two_from(nest.length)
        return replace(schedule, depth=max(steps // size, 1), reason="a subgroup takes all of a few short columns")
    return _one_pass(schedule, nest, machine)


def _columns(nest: Nest, machine: Machine) -> Schedule:
    length, passes = nest.length, len(nest.group.passes())
    vector = nest.longest_vector(nest.kept)
    while vector > 1 and vector * _bytes_of_totals(nest) > 32:
        vector //= 2
    loads = _loads_in_flight(nest, vector) * (1 + (vector > 1))
    if length <= loads * (1 + (vector == 1)):
        depth = power_of_two_from(length)
        height = max(loads // depth // 2, 1)
        reason = "a thread holds a short column"
        return _fitted_if_it_pays(Schedule("columns", _THREADS, _THREADS, depth, vector, height, reason=reason), nest)
    has_room = _bytes_of_totals(nest) * vector * 512 <= machine.shared_bytes
    if passes > 1 and has_room and length <= loads * 64:
        shares = power_of_two_from(ceil_div(length, loads))
        lanes = min(max(_THREADS // shares, 32), 512 // shares)
        return Schedule("columns", lanes * shares, lanes, loads, vector, 1, shares, reason="a block holds some columns")
    columns, tiles, levels = nest.rows // vector, ceil_div(length, loads), 4
    filling = machine.multiprocessors * _RESIDENT_THREADS
    schedule = Schedule("columns", _THREADS, _THREADS, loads, vector, rounds=1 << levels, levels=levels)
    schedule = replace(schedule, is_peeled=_may_peel(nest, loads))
    if not has_room or (tiles <= 1 << levels and (columns >= filling or tiles <= 4)):
        return replace(schedule, reason="a thread streams each of many columns")
    schedule = replace(schedule, lanes=32, shares=8)
    if tiles <= 8 << levels and (columns * 8 >= filling // 2 or tiles <= 16):
        return replace(schedule, rounds=_power_of_two(ceil_div(tiles, 8)), reason="a block streams some columns")
    rounds = min(_power_of_two(ceil_div(columns * tiles, 4 * filling)), 1 << levels)
    return replace(schedule, rounds=rounds, reason="too few columns to fill the GPU")
