"""Chooses among the schedules whose lanes go along the rows."""

from __future__ import annotations

from dataclasses import replace

from reducegen.fusion.choose.columns import across_rows
from reducegen.fusion.choose.traits import (
    THREADS,
    bytes_of_totals,
    filling_threads,
    finds_positions,
    fitted_if_it_pays,
    has_many_rows,
    is_costly,
    is_large,
    is_ordered,
    loads_in_flight,
    may_peel,
    power_of_two,
    widest,
    writes_elements,
)
from reducegen.fusion.graph.sizes import ceil_div, power_of_two_from
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule
from reducegen.ir.ops import VECTOR_BYTES

_ROW_LEVELS = 6


def along_rows(nest: Nest, machine: Machine) -> Schedule:
    size, length = machine.target.subgroup_size, nest.length
    vector, is_ragged = _vector_along_rows(nest)
    loads = min(loads_in_flight(nest, vector), size)
    if len(nest.reduced) > 1 and is_ragged and not may_peel(nest, size * loads * vector):
        loads = max(16 // vector, 1)  # each element has its own coordinates, which take registers
    is_many = has_many_rows(nest)
    deepest = min(2 * loads, size) if is_many else loads
    # Lanes that share a short row would each repeat its shuffles of wide totals, and what is done with those.
    is_widened = (
        bytes_of_totals(nest) >= 8 and widest(nest) == 2 and not (writes_elements(nest) or finds_positions(nest))
    )
    if is_many and length <= (32 if is_widened else 16 if is_costly(nest) else 8) and vector == 1:
        return across_rows(nest, machine)
    if length <= size * deepest * vector:
        steps = power_of_two_from(ceil_div(length, vector))
        lanes = min(steps, size)
        # Half a subgroup's narrow elements would straddle the sectors that it writes.
        is_kept_whole = steps > 128 and vector * widest(nest) < 4 and writes_elements(nest) and _sums(nest) <= 1
        while is_many and not is_kept_whole and lanes > 2 and 2 * steps // lanes <= min(deepest, lanes // 2):
            lanes //= 2
        height = max(loads * lanes // steps, 1) if is_many else 1
        reason = "a row fits in one subgroup's registers"
        schedule = Schedule("rows", 128, lanes, steps // lanes, vector, height, is_ragged=is_ragged, reason=reason)
        return fitted_if_it_pays(schedule, nest)
    schedule = Schedule("rows", THREADS, size, loads, vector, is_ragged=is_ragged)
    return (_one_pass if len(nest.group.passes()) == 1 else _several_passes)(schedule, nest, machine)


def few_columns(nest: Nest, machine: Machine) -> Schedule:
    size, height = machine.target.subgroup_size, int(nest.kept[-1].size)
    depth = min(max(power_of_two_from(loads_in_flight(nest, 1) // height), 2), size)
    schedule = Schedule("rows", THREADS, size, depth, 1, height)
    if nest.length <= schedule.span:
        return replace(schedule, reason="a subgroup takes all of a few short columns")
    return _one_pass(schedule, nest, machine)


def _sums(nest: Nest) -> int:
    return sum(reduction.combiner.is_ordered for reduction in nest.group.reductions)


def _vector_along_rows(nest: Nest) -> tuple[int, bool]:
    """Its length, and whether it is ragged."""
    vector, whole = nest.longest_vector(nest.reduced), VECTOR_BYTES // (nest.largest.type.bytes if nest.largest else 4)
    if vector == whole or not nest.largest:
        return vector, False
    if vector == 1 and whole > 4 and _sums(nest) > 1 and 256 < nest.length <= 8192 and has_many_rows(nest):
        return 2, True  # half the shuffles
    if writes_elements(nest) or not is_large(nest):
        return 1 if nest.length <= 4096 else vector, False  # fewer versions to compile
    if nest.length < 64 or (len(nest.group.passes()) > 1 and nest.length > 1024):
        return vector, False
    if nest.length >= 4096 and len(nest.reduced) == 1 and nest.moves_as_vectors(nest.largest, nest.reduced[0], whole):
        return whole, True
    if vector == 1 and (is_ordered(nest) or (whole > 4 and not finds_positions(nest))):
        return (8 if whole == 16 and nest.length >= 4096 else min(whole, 4)), True
    return vector, False


def _streaming(schedule: Schedule, nest: Nest) -> Schedule:
    """Deeper, for a long row of a large array: more loads are in flight, and fewer shuffles are spent on each."""
    # The deepest tiles of a costly reduction take too many registers, or leave much of a row to its ragged edge.
    has_long_edge = schedule.is_ragged and is_large(nest) and nest.length < 1 << 16
    most = 32 if is_costly(nest) and (has_long_edge or (bytes_of_totals(nest) > 12 and widest(nest) == 4)) else 64
    for _ in range((1 + is_costly(nest)) * (len(nest.reduced) == 1 or schedule.moved_together > 1)):
        has_room = schedule.depth < schedule.lanes and schedule.depth * schedule.vector * schedule.height < most
        if has_room and not finds_positions(nest) and is_large(nest) and nest.length >= 6 * schedule.span:
            schedule = replace(schedule, depth=2 * schedule.depth)
    has_many_masks = schedule.moved_together == 1 or bytes_of_totals(nest) > 12
    return replace(schedule, is_peeled=has_many_masks and may_peel(nest, schedule.span), levels=_ROW_LEVELS)


def _one_pass(schedule: Schedule, nest: Nest, machine: Machine) -> Schedule:
    size, rows = machine.target.subgroup_size, ceil_div(nest.rows, schedule.height)
    filling = filling_threads(machine) // size  # subgroups
    if not is_large(nest) and nest.length <= schedule.span * (1024 // size):
        return _held_by_a_block(schedule, nest)
    schedule = _streaming(schedule, nest)
    tiles, most, shares = ceil_div(nest.length, schedule.span), 1 << _ROW_LEVELS, 128 // size or 1
    if rows >= filling and tiles < shares:
        reason = "a subgroup streams each of many rows"
        return replace(schedule, threads=2 * size, rounds=shares, levels=shares.bit_length() - 1, reason=reason)
    if rows * shares < filling or tiles > shares * most:
        shares = 2 * shares if is_large(nest) else shares
    schedule = replace(schedule, threads=shares * size, shares=shares)
    if (rows * shares >= filling // 3 and tiles <= shares * most) or tiles <= 2 * shares:
        whole = replace(schedule, rounds=power_of_two(ceil_div(tiles, shares)), reason="a block streams each row")
        if is_large(nest) and tiles <= shares:  # with no loop, and no registers for its counters
            whole = replace(whole, rounds=1, levels=1)
        return fitted_if_it_pays(whole, nest)
    rounds = power_of_two(ceil_div(rows * tiles, 4 * filling))
    return replace(schedule, rounds=min(rounds, most), reason="too few rows to fill the GPU")


def _held_by_a_block(schedule: Schedule, nest: Nest) -> Schedule:
    shares = power_of_two_from(ceil_div(nest.length, schedule.span))
    reason = "a row fits in one block's registers"
    return fitted_if_it_pays(replace(schedule, threads=shares * schedule.lanes, shares=shares, reason=reason), nest)


def _several_passes(schedule: Schedule, nest: Nest, machine: Machine) -> Schedule:
    size = machine.target.subgroup_size
    if nest.length <= schedule.span * (512 // size):
        return _held_by_a_block(schedule, nest)
    element, is_narrow = sum(leaf.type.bytes for leaf in nest.streams) or 4, schedule.vector * widest(nest) <= 4
    deep = _streaming(schedule, nest)
    deep = deep if schedule.vector * widest(nest) < 4 else replace(deep, depth=schedule.depth)
    for room in () if schedule.is_ragged else (32 << 10, 64 << 10, 128 << 10):
        threads = min(room // ((256 if is_narrow else 128) if is_large(nest) else 64), 1024)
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
