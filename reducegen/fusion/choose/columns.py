"""Chooses among the schedules whose lanes go across the rows."""

from __future__ import annotations

from dataclasses import replace

from reducegen.fusion.choose.traits import (
    THREADS,
    bytes_of_totals,
    filling_threads,
    fitted,
    fitted_if_it_pays,
    is_costly,
    is_large,
    loads_in_flight,
    may_peel,
    power_of_two,
    widest,
    writes_elements,
)
from reducegen.fusion.graph.sizes import Int, ceil_div, power_of_two_from, product
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule

_COLUMN_LEVELS = 4
_SHORTEST_CHUNK = 256  # of a column, so that its partial totals cost little


def across_rows(nest: Nest, machine: Machine) -> Schedule:
    length, is_big = nest.length, is_large(nest)
    vector = nest.longest_vector(nest.kept) if is_big else 1
    while vector > 1 and vector * bytes_of_totals(nest) > 32:
        vector //= 2
    loads = loads_in_flight(nest, vector)
    deepest = min(loads * (4 if vector > 1 else 2), max(64 // vector, 8)) if is_big else loads
    if length <= deepest:
        depth = power_of_two_from(length)
        height = max(loads // depth, 1) if is_big else 1
        reason = "a thread holds a short column"
        return fitted_if_it_pays(Schedule("columns", THREADS, THREADS, depth, vector, height, reason=reason), nest)
    has_room = bytes_of_totals(nest) * vector * 512 <= machine.shared_bytes
    held = min(deepest, 2 * loads) if length > 16 * loads else loads
    most_shares = 128 if is_big and bytes_of_totals(nest) * vector * 1024 <= machine.shared_bytes else 64
    if (len(nest.group.passes()) > 1 or not is_big) and has_room and length <= held * most_shares:
        shares = power_of_two_from(ceil_div(length, held))
        lanes = min(max(THREADS // shares, 32), max(512 // shares, 8))
        team = Schedule("columns", lanes * shares, lanes, held, vector, 1, shares, reason="a block holds some columns")
        return fitted(team, nest) if is_big else team
    depth = deepest if length >= 4 * deepest else max(deepest // 4, 1)
    if bytes_of_totals(nest) > 12 and len(nest.reduced) > 1:
        depth = min(depth, 16)
    if 0 < nest.step(nest.reduced) * widest(nest) < 128:  # the cache must keep each lane's lines a while
        depth = min(depth, 32 // min(widest(nest), 4))
    columns, tiles, most = nest.rows // vector, ceil_div(length, depth), 1 << _COLUMN_LEVELS
    filling = filling_threads(machine)
    schedule = Schedule("columns", THREADS, THREADS, depth, vector, rounds=most, levels=_COLUMN_LEVELS)
    schedule = replace(schedule, is_peeled=may_peel(nest, depth))
    if not has_room or (tiles <= most and (columns >= filling // 2 or tiles <= 2)):
        return replace(schedule, reason="a thread streams each of many columns")
    for shares in (4, 8, 16):
        if tiles <= shares * most and (columns * shares >= filling // 2 or tiles <= shares):
            lanes, rounds = max(THREADS // shares, 32), power_of_two(ceil_div(tiles, shares))
            team = replace(schedule, threads=lanes * shares, lanes=lanes, shares=shares, rounds=rounds)
            return fitted_if_it_pays(replace(team, reason="a block streams some columns"), nest)
    shares = 8 if vector > 1 or depth <= 16 else 4 if widest(nest) >= 4 else 2
    least = _SHORTEST_CHUNK // (shares * depth) if is_big else 1
    rounds = min(max(power_of_two(ceil_div(columns * tiles, 4 * filling)), least), most)
    reason = "too few columns to fill the GPU"
    return replace(schedule, lanes=THREADS // shares, shares=shares, rounds=rounds, reason=reason)


def transposing(nest: Nest, machine: Machine) -> Schedule | None:
    if not nest.kept or not nest.targets or not is_large(nest):
        return None
    down = nest.fastest_written
    is_along, is_across = writes_elements(nest) and nest.writes_along_rows, down is not nest.kept[-1]
    if not (is_along or is_across) or nest.length > (2048 if is_along else 32):
        return None
    width = product(dimension.size for dimension in nest.kept if dimension is not down)
    reason = "the result lies across the input, so it goes through shared memory"
    if nest.length > 32:
        depth = 16 if nest.length <= 128 * (1 + (widest(nest) > 4)) else 32
        shares = power_of_two_from(ceil_div(nest.length, depth))
        lanes = max(THREADS // shares, 16 if shares < 64 else 8)
        schedule = Schedule("transposing", lanes * shares, lanes, depth, shares=shares, patch=(lanes, 1))
        schedule = fitted(schedule, nest)
    else:
        depth = int(nest.length)
        height = max(loads_in_flight(nest, 1) // power_of_two_from(depth), 1) if is_across else 1
        threads = 2 * THREADS if is_across and 4 < depth <= 16 else THREADS
        patch = patch_of(threads * height, width, down.size) if is_across else (threads, 1)
        schedule = Schedule("transposing", threads, threads, depth, 1, height, least_length=depth, patch=patch)
    boards = sum(store.value.type.bytes for store in nest.group.stores) * (schedule.span * schedule.height + 1)
    has_room = (boards + bytes_of_totals(nest)) * schedule.threads <= machine.shared_bytes
    return replace(schedule, reason=reason) if has_room else None


def patch_of(cells: int, width: Int, height: Int) -> tuple[int, int]:
    """A short side is taken whole, so that no cell is wasted on it."""
    if width < 64 and width <= height:
        return int(width), cells // int(width)
    if height < 64:
        return cells // int(height), int(height)
    wide = 1 << (cells.bit_length() - 1) // 2
    return wide, cells // wide


def staggered(nest: Nest) -> Schedule | None:
    cut = nest.stacked
    if cut == len(nest.reduced) or not is_large(nest) or nest.step(nest.reduced[:cut]) == 0:
        return None
    line = product(dimension.size for dimension in nest.reduced[cut:])
    if line < 16 or (0 < nest.step(nest.kept) < nest.step(nest.reduced[:cut]) and nest.kept[-1].size >= 16):
        return None
    is_peeled = nest.reduced[-1].size >= 256
    if is_peeled and nest.step(nest.reduced) <= (3 if widest(nest) <= 2 else 2):
        return None  # too few lines to give the lanes neighbours: to read each line apart costs less
    depth = 64 if is_peeled and widest(nest) <= 4 else 32 if line >= 64 else 16
    depth = min(depth, 128 // widest(nest), 32) if is_costly(nest) else depth
    reason = "memory runs along a reduced axis that is not the last"
    # The layers' partial totals are neighbours in memory, so large totals want many layers.
    least = 16 if is_costly(nest) and widest(nest) >= 4 else 32
    most = THREADS // least // (1 + (is_peeled and not is_costly(nest)))
    layers = most if line > (most - 1) * depth else int(ceil_div(line, depth))
    lanes = least * (most // layers)
    return Schedule("staggered", lanes * layers, lanes, depth, rounds=1, is_peeled=is_peeled, reason=reason)
