"""Chooses a schedule for a nest. A choice can change only the speed. The sizes are the fastest found on an H100."""

from __future__ import annotations

from dataclasses import replace

from reducegen.fusion.graph.sizes import Int, ceil_div, derive, power_of_two_from, product
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule
from reducegen.ir.ops import VECTOR_BYTES

_THREADS = 256
_SECTOR_BYTES = 32  # the least that a GPU reads
_RESIDENT_THREADS = 2048  # on one multiprocessor
_ROW_LEVELS = 6
_COLUMN_LEVELS = 4
_LARGE = 1 << 21  # elements. From here a kernel's speed matters more than how often, and how fast, it compiles.
_MANY_ROWS = 8192
_SHORTEST_CHUNK = 256  # of a column, so that its partial totals cost little


def choose(nest: Nest, machine: Machine) -> Schedule:
    along, across = nest.step(nest.reduced), nest.step(nest.kept)
    is_along = along != 0 and (across == 0 or along <= across)
    is_tiny = is_along and 4 < nest.length <= 16 and nest.length % 2 != 0 and _widest(nest) > 2
    if (is_tiny or not is_along) and (schedule := _transposing(nest, machine)):
        return schedule
    if not nest.reduced:
        return _map(nest)
    if not nest.group.reductions:
        return _map_by_rows(nest, machine)
    if schedule := _staggered(nest):
        return schedule
    if is_along:
        return _rows(nest, machine)
    is_narrow = 0 < along < 8 and along * _widest(nest) < _SECTOR_BYTES and nest.kept[-1].size <= along
    if is_narrow and nest.length > (256 if len(nest.group.passes()) == 1 else 4096) and not _is_costly(nest):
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
    if schedule.blocks == 1 and schedule.shares > 2:
        shares = int(ceil_div(nest.length, schedule.span * (schedule.rounds or 1)))
        if shares > 1:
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
    streams = power_of_two_from(len(nest.streams))
    return max(most // (streams if streams < 4 else streams // 2), 1)


def _bytes_of_totals(nest: Nest) -> int:
    return sum(max(node.type.bytes, 4) for operands in nest.group.reductions.values() for node in operands)


def _is_costly(nest: Nest) -> bool:
    """Whether each shuffle, and the combining after it, takes many instructions."""
    return _bytes_of_totals(nest) > 12 or not all(reduction.combiner.is_builtin for reduction in nest.group.reductions)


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
        depth = 16 if nest.length <= 128 * (1 + (_widest(nest) > 4)) else 32
        shares = power_of_two_from(ceil_div(nest.length, depth))
        lanes = max(_THREADS // shares, 16 if shares < 64 else 8)
        schedule = Schedule("transposing", lanes * shares, lanes, depth, shares=shares, patch=(lanes, 1))
        schedule = fitted(schedule, nest)
    else:
        depth = int(nest.length)
        height = max(_loads_in_flight(nest, 1) // power_of_two_from(depth), 1) if is_across else 1
        threads = 2 * _THREADS if is_across and 4 < depth <= 16 else _THREADS
        patch = patch_of(threads * height, width, down.size) if is_across else (threads, 1)
        schedule = Schedule("transposing", threads, threads, depth, 1, height, least_length=depth, patch=patch)
    boards = sum(store.value.type.bytes for store in nest.group.stores) * (schedule.span * schedule.height + 1)
    has_room = (boards + _bytes_of_totals(nest)) * schedule.threads <= machine.shared_bytes
    return replace(schedule, reason=reason) if has_room else None


def patch_of(cells: int, width: Int, height: Int) -> tuple[int, int]:
    """A short side is taken whole, so that no cell is wasted on it."""
    if width < 64 and width <= height:
        return int(width), cells // int(width)
    if height < 64:
        return cells // int(height), int(height)
    wide = 1 << (cells.bit_length() - 1) // 2
    return wide, cells // wide


def _staggered(nest: Nest) -> Schedule | None:
    cut = nest.fastest_reduced + 1
    if cut == len(nest.reduced) or not _is_large(nest) or nest.step(nest.reduced[:cut]) == 0:
        return None
    line = product(dimension.size for dimension in nest.reduced[cut:])
    if line < 16 or (0 < nest.step(nest.kept) < nest.step(nest.reduced[:cut]) and nest.kept[-1].size >= 16):
        return None
    is_peeled = nest.reduced[-1].size >= 256
    depth = 64 if is_peeled and _widest(nest) <= 4 else 32 if line >= 64 else 16
    reason = "memory runs along a reduced axis that is not the last"
    return Schedule("staggered", _THREADS // (1 + is_peeled), 32, depth, rounds=1, is_peeled=is_peeled, reason=reason)


def _vector_along_rows(nest: Nest) -> tuple[int, bool]:
    """Its length, and whether it is ragged."""
    vector, whole = nest.longest_vector(nest.reduced), VECTOR_BYTES // (nest.largest.type.bytes if nest.largest else 4)
    if vector == whole or not nest.largest:
        return vector, False
    if _writes_elements(nest) or not _is_large(nest):
        return 1 if nest.length <= 4096 else vector, False  # fewer versions to compile
    if nest.length < 64 or (len(nest.group.passes()) > 1 and nest.length > 1024):
        return vector, False
    if nest.length >= 4096 and len(nest.reduced) == 1 and nest.moves_as_vectors(nest.largest, nest.reduced[0], whole):
        return whole, True
    if vector == 1 and (_is_ordered(nest) or whole > 4):
        return (8 if whole == 16 and nest.length >= 4096 else min(whole, 4)), True
    return vector, False


def _rows(nest: Nest, machine: Machine) -> Schedule:
    size, length = machine.target.subgroup_size, nest.length
    vector, is_ragged = _vector_along_rows(nest)
    loads = min(_loads_in_flight(nest, vector), size)
    is_many = _is_large(nest) and nest.rows >= _MANY_ROWS
    deepest = min(2 * loads, size) if is_many else loads
    if is_many and length <= (16 if _is_costly(nest) else 8) and vector == 1:
        return _columns(nest, machine)
    if length <= size * deepest * vector:
        steps = power_of_two_from(ceil_div(length, vector))
        lanes = min(steps, size)
        while is_many and lanes > 2 and 2 * steps // lanes <= min(deepest, lanes // 2):
            lanes //= 2
        height = max(loads * lanes // steps, 1) if is_many else 1
        reason = "a row fits in one subgroup's registers"
        schedule = Schedule("rows", 128, lanes, steps // lanes, vector, height, is_ragged=is_ragged, reason=reason)
        return _fitted_if_it_pays(schedule, nest)
    schedule = Schedule("rows", _THREADS, size, loads, vector, is_ragged=is_ragged)
    return (_one_pass if len(nest.group.passes()) == 1 else _several_passes)(schedule, nest, machine)


def _streaming(schedule: Schedule, nest: Nest) -> Schedule:
    """Deeper, for a long row of a large array: more loads are in flight, and fewer shuffles are spent on each."""
    for _ in range(1 + _is_costly(nest)):
        has_room = schedule.depth < schedule.lanes and schedule.depth * schedule.vector * schedule.height < 64
        if has_room and _is_large(nest) and nest.length >= 6 * schedule.span:
            schedule = replace(schedule, depth=2 * schedule.depth)
    is_scalar = schedule.moved_together == 1
    return replace(schedule, is_peeled=is_scalar and _may_peel(nest, schedule.span), levels=_ROW_LEVELS)


def _one_pass(schedule: Schedule, nest: Nest, machine: Machine) -> Schedule:
    size, rows = machine.target.subgroup_size, ceil_div(nest.rows, schedule.height)
    filling = machine.multiprocessors * _RESIDENT_THREADS // size  # subgroups
    if not _is_large(nest) and nest.length <= schedule.span * (1024 // size):
        return _held_by_a_block(schedule, nest)
    schedule = _streaming(schedule, nest)
    tiles, most, shares = ceil_div(nest.length, schedule.span), 1 << _ROW_LEVELS, 128 // size or 1
    if rows >= filling and tiles <= most:
        return replace(schedule, threads=2 * size, rounds=most, reason="a subgroup streams each of many rows")
    if rows * shares < filling or tiles > shares * most:
        shares = 2 * shares if _is_large(nest) else shares
    schedule = replace(schedule, threads=shares * size, shares=shares)
    if (rows * shares >= filling // 3 and tiles <= shares * most) or tiles <= 2 * shares:
        whole = replace(schedule, rounds=_power_of_two(ceil_div(tiles, shares)), reason="a block streams each row")
        return _fitted_if_it_pays(whole, nest)
    rounds = _power_of_two(ceil_div(rows * tiles, 4 * filling))
    return replace(schedule, rounds=min(rounds, most), reason="too few rows to fill the GPU")


def _held_by_a_block(schedule: Schedule, nest: Nest) -> Schedule:
    shares = power_of_two_from(ceil_div(nest.length, schedule.span))
    reason = "a row fits in one block's registers"
    return _fitted_if_it_pays(replace(schedule, threads=shares * schedule.lanes, shares=shares, reason=reason), nest)


def _several_passes(schedule: Schedule, nest: Nest, machine: Machine) -> Schedule:
    size = machine.target.subgroup_size
    if nest.length <= schedule.span * (512 // size):
        return _held_by_a_block(schedule, nest)
    element, is_narrow = sum(leaf.type.bytes for leaf in nest.streams) or 4, schedule.vector * _widest(nest) <= 4
    deep = _streaming(schedule, nest)
    deep = deep if schedule.vector * _widest(nest) < 4 else replace(deep, depth=schedule.depth)
    for room in (32 << 10, 64 << 10, 128 << 10):
        threads = min(room // ((256 if is_narrow else 128) if _is_large(nest) else 64), 1024)
        rounds = 1 << (room // (element * threads // size * deep.span)).bit_length() >> 1
        covered = rounds * threads // size * deep.span
        if rounds and room < machine.shared_bytes and nest.length <= covered * machine.cluster_blocks:
            return replace(
                deep,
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
    depth = min(max(power_of_two_from(_loads_in_flight(nest, 1) // height), 2), size)
    schedule = Schedule("rows", _THREADS, size, depth, 1, height)
    if nest.length <= schedule.span:
        return replace(schedule, reason="a subgroup takes all of a few short columns")
    return _one_pass(schedule, nest, machine)


def _columns(nest: Nest, machine: Machine) -> Schedule:
    length, is_large = nest.length, _is_large(nest)
    vector = nest.longest_vector(nest.kept) if is_large else 1
    while vector > 1 and vector * _bytes_of_totals(nest) > 32:
        vector //= 2
    loads = _loads_in_flight(nest, vector)
    deepest = min(loads * (4 if vector > 1 else 2), max(64 // vector, 8)) if is_large else loads
    if length <= deepest:
        depth = power_of_two_from(length)
        height = max(loads // depth, 1) if is_large else 1
        reason = "a thread holds a short column"
        return _fitted_if_it_pays(Schedule("columns", _THREADS, _THREADS, depth, vector, height, reason=reason), nest)
    has_room = _bytes_of_totals(nest) * vector * 512 <= machine.shared_bytes
    held = min(deepest, 2 * loads) if length > 16 * loads else loads
    most_shares = 128 if is_large and _bytes_of_totals(nest) * vector * 1024 <= machine.shared_bytes else 64
    if (len(nest.group.passes()) > 1 or not is_large) and has_room and length <= held * most_shares:
        shares = power_of_two_from(ceil_div(length, held))
        lanes = min(max(_THREADS // shares, 32), max(512 // shares, 8))
        team = Schedule("columns", lanes * shares, lanes, held, vector, 1, shares, reason="a block holds some columns")
        return fitted(team, nest) if is_large else team
    depth = deepest if length >= 4 * deepest else max(deepest // 4, 1)
    if 0 < (apart := nest.step(nest.reduced) * _widest(nest)) < 128:  # the cache must keep each lane's lines a while
        depth = min(depth, 8 if apart > _SECTOR_BYTES else 16)
    columns, tiles, most = nest.rows // vector, ceil_div(length, depth), 1 << _COLUMN_LEVELS
    filling = machine.multiprocessors * _RESIDENT_THREADS
    schedule = Schedule("columns", _THREADS, _THREADS, depth, vector, rounds=most, levels=_COLUMN_LEVELS)
    schedule = replace(schedule, is_peeled=_may_peel(nest, depth))
    if not has_room or (tiles <= most and (columns >= filling // 2 or tiles <= 2)):
        return replace(schedule, reason="a thread streams each of many columns")
    for shares in (4, 8, 16):
        if tiles <= shares * most and (columns * shares >= filling // 2 or tiles <= shares):
            lanes, rounds = max(_THREADS // shares, 32), _power_of_two(ceil_div(tiles, shares))
            team = replace(schedule, threads=lanes * shares, lanes=lanes, shares=shares, rounds=rounds)
            return _fitted_if_it_pays(replace(team, reason="a block streams some columns"), nest)
    shares = 4 if vector == 1 and depth > 16 else 8
    least = _SHORTEST_CHUNK // (shares * depth) if is_large else 1
    rounds = min(max(_power_of_two(ceil_div(columns * tiles, 2 * filling)), least), most)
    reason = "too few columns to fill the GPU"
    return replace(schedule, lanes=_THREADS // shares, shares=shares, rounds=rounds, reason=reason)
