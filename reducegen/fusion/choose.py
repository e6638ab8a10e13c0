"""Chooses a schedule for a nest. A choice can change only the speed. The sizes are the fastest found on an H100."""

from __future__ import annotations

from dataclasses import replace

from reducegen.fusion.graph.sizes import Int, ceil_div, derive, power_of_two_from
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule
from reducegen.ir.ops import VECTOR_BYTES

_THREADS = 256
_FEW_COLUMNS = 8
_RESIDENT_THREADS = 2048  # on one multiprocessor
_ROW_LEVELS = 6


def choose(nest: Nest, machine: Machine) -> Schedule:
    along, across = nest.step(nest.reduced), nest.step(nest.kept)
    if not nest.reduced:
        return _map(nest)
    if not nest.group.reductions:
        return _map_by_rows(nest, machine)
    if along != 0 and (across == 0 or along <= across):
        return _rows(nest, machine)
    if along != 0 and nest.kept[-1].size < _FEW_COLUMNS and nest.length > 32:
        return _few_columns(nest, machine)
    return _columns(nest, machine)


def _loads_in_flight(nest: Nest, vector: int) -> int:
    """Of each array that streams by, in one thread: enough to hide the latency of memory."""
    widest = max((leaf.type.bytes for leaf in nest.streams), default=4)
    most = min(64 // (widest * vector), 16, 32 // vector)
    return max(most // power_of_two_from(len(nest.streams)), 1)


def _bytes_of_totals(nest: Nest) -> int:
    return sum(max(node.type.bytes, 4) for operands in nest.group.reductions.values() for node in operands)


def _power_of_two(size: Int) -> Int:
    return derive("1 << ({} - 1).bit_length()", lambda n: 1 << (n - 1).bit_length(), size)


def _map(nest: Nest) -> Schedule:
    vector = nest.longest_vector(nest.kept)
    height = max(_loads_in_flight(nest, vector) // 2, 1)
    return Schedule("columns", _THREADS, _THREADS, 1, vector, height, reason="nothing is reduced")


def _map_by_rows(nest: Nest, machine: Machine) -> Schedule:
    lanes, vector = machine.target.subgroup_size, nest.longest_vector(nest.reduced)
    loads = _loads_in_flight(nest, vector)
    if 0 < nest.step(nest.kept) < nest.step(nest.reduced):
        return Schedule("rows", _THREADS, lanes, 1, 1, min(loads, 8), reason="a map that transposes")
    return Schedule("rows", _THREADS, lanes, min(loads, lanes), vector, reason="a map along long rows")


def _rows(nest: Nest, machine: Machine) -> Schedule:
    size, length, passes = machine.target.subgroup_size, nest.length, len(nest.group.passes())
    vector = nest.longest_vector(nest.reduced)
    if passes > 1 and length <= 4096 and nest.largest and vector * nest.largest.type.bytes < VECTOR_BYTES:
        vector = 1  # fewer versions to compile
    loads = min(_loads_in_flight(nest, vector), size)
    if length <= size * loads * vector:
        steps = power_of_two_from(length // vector)
        lanes = 1 if steps <= 4 and vector == 1 else min(max(steps // max(loads // 4, 1), min(steps, 4)), size)
        depth = steps // lanes
        height = max(loads // depth // (1 + (lanes == 1)), 1)
        return Schedule("rows", _THREADS, lanes, depth, vector, height, reason="a row fits in one subgroup's registers")
    schedule = Schedule("rows", _THREADS, size, loads, vector)
    return _one_pass(schedule, nest, machine) if passes == 1 else _several_passes(schedule, nest, machine)


def _one_pass(schedule: Schedule, nest: Nest, machine: Machine) -> Schedule:
    size, rows = machine.target.subgroup_size, ceil_div(nest.rows, schedule.height)
    filling = machine.multiprocessors * _RESIDENT_THREADS // size  # subgroups
    tiles, levels = ceil_div(nest.length, schedule.span), _ROW_LEVELS
    if rows >= filling and tiles <= 1 << levels:
        return replace(schedule, rounds=1 << levels, levels=levels, reason="a subgroup streams each of many rows")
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
        return replace(schedule, threads=shares * size, shares=shares, reason="a row fits in one block's registers")
    element = sum(leaf.type.bytes for leaf in nest.streams) or 4
    for threads, room in ((256, 32 << 10), (512, 64 << 10)):
        rounds = 1 << (room // (element * threads // size * schedule.span)).bit_length() >> 1
        held = rounds * threads // size * schedule.span
        if rounds and room < machine.shared_bytes and nest.length <= held * machine.cluster_blocks:
            return replace(
                schedule,
                threads=threads,
                shares=threads // size,
                blocks=int(ceil_div(nest.length, held)),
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
        steps = power_of_two_from(nest.length)
        return replace(schedule, depth=max(steps // size, 1), reason="a subgroup takes all of a few short columns")
    return _one_pass(schedule, nest, machine)


def _columns(nest: Nest, machine: Machine) -> Schedule:
    length, passes = nest.length, len(nest.group.passes())
    vector = nest.longest_vector(nest.kept)
    while vector > 1 and vector * _bytes_of_totals(nest) > 32:
        vector //= 2
    loads = _loads_in_flight(nest, vector) * (1 + (vector > 1))
    if length <= loads:
        depth = power_of_two_from(length)
        height = max(loads // depth // 2, 1)
        return Schedule("columns", _THREADS, _THREADS, depth, vector, height, reason="a thread holds a short column")
    has_room = _bytes_of_totals(nest) * vector * 512 <= machine.shared_bytes
    if passes > 1 and has_room and length <= loads * 16:
        shares = power_of_two_from(ceil_div(length, loads))
        lanes = max(_THREADS // shares, 32)
        return Schedule("columns", lanes * shares, lanes, loads, vector, 1, shares, reason="a block holds some columns")
    columns, tiles, levels = nest.rows // vector, ceil_div(length, loads), 4
    filling = machine.multiprocessors * _RESIDENT_THREADS
    schedule = Schedule("columns", _THREADS, _THREADS, loads, vector, rounds=1 << levels, levels=levels)
    if not has_room or (tiles <= 1 << levels and (columns >= filling or tiles <= 4)):
        return replace(schedule, reason="a thread streams each of many columns")
    schedule = replace(schedule, lanes=32, shares=8)
    if tiles <= 8 << levels and (columns * 8 >= filling // 2 or tiles <= 16):
        return replace(schedule, rounds=_power_of_two(ceil_div(tiles, 8)), reason="a block streams some columns")
    rounds = min(_power_of_two(ceil_div(columns * tiles, 4 * filling)), 1 << levels)
    return replace(schedule, rounds=rounds, reason="too few columns to fill the GPU")
