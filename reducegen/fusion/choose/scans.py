"""Chooses the schedule of a scan."""

from __future__ import annotations

from dataclasses import replace

from reducegen.fusion.choose.traits import THREADS, bytes_of_totals, is_large, widest
from reducegen.fusion.graph.nodes import Constant
from reducegen.fusion.graph.sizes import ceil_div, power_of_two_from
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule
from reducegen.ir.ops import VECTOR_BYTES

_TILE_BYTES = 128  # of totals, in one thread's registers
_MOST_THREADS = 512
_MOST_LAYERS = 32
_LINE_BYTES = 128  # of the cache
_NARROW = 8  # columns. Fewer are scanned as rows are.
_SPLIT = "a row is split over blocks, which pass on their totals"


def scan(nest: Nest, machine: Machine, is_along: bool) -> Schedule:
    operands = [node for nodes in nest.group.reductions.values() for node in nodes if not isinstance(node, Constant)]
    each = power_of_two_from(sum(max(node.type.bytes, 4) for node in operands) or 4)
    elements = max(_TILE_BYTES // each // (1 if is_large(nest) else 4), 2)
    most_vector = VECTOR_BYTES // max([widest(nest), *(target.type.bytes for target in nest.targets)])
    if is_along or not nest.kept:
        return _along_rows(nest, machine, elements, min(nest.longest_vector(nest.reduced), most_vector, elements), 1)
    if nest.kept[-1].size < _NARROW and nest.length > 256:
        height = int(nest.kept[-1].size)
        return _along_rows(nest, machine, max(elements // power_of_two_from(height), 1), 1, height)
    return _across_rows(
        nest, machine, elements, min(nest.longest_vector(nest.kept), most_vector, max(elements // 8, 1))
    )


def _along_rows(nest: Nest, machine: Machine, elements: int, vector: int, height: int) -> Schedule:
    size, deepest = machine.target.subgroup_size, min(elements // vector, 16)
    if nest.length <= size * deepest * vector:
        steps = power_of_two_from(ceil_div(nest.length, vector))
        lanes = min(steps, size)
        depth = steps // lanes
        height = max(height, deepest // depth // 2 if nest.rows >= THREADS else 1)
        return Schedule("rows", 128, lanes, depth, vector, height, reason="a row fits in one subgroup's registers")
    schedule = Schedule("rows", size, size, deepest, vector, height)
    if nest.length <= schedule.span * (_MOST_THREADS // size):
        shares, reason = power_of_two_from(ceil_div(nest.length, schedule.span)), "a row fits in one block's registers"
    else:
        shares, reason = (THREADS if deepest * vector >= 32 else _MOST_THREADS) // size, _SPLIT
    return replace(schedule, threads=shares * size, shares=shares, reason=reason)


def _across_rows(nest: Nest, machine: Machine, elements: int, vector: int) -> Schedule:
    depth = min(elements // vector, 16)
    if nest.length <= depth:
        reason = "a thread holds a short column"
        return Schedule("columns", THREADS, THREADS, power_of_two_from(nest.length), vector, reason=reason)
    is_held = nest.length <= depth * _MOST_LAYERS
    shares = power_of_two_from(ceil_div(nest.length, depth)) if is_held else min(max(256 // depth, 8), _MOST_LAYERS)
    lanes = max(THREADS // shares, _LINE_BYTES // (widest(nest) * vector))
    lanes = min(lanes, _MOST_THREADS // shares, max(power_of_two_from(nest.rows // vector), 4))
    while lanes > 1 and lanes * vector * bytes_of_totals(nest) * (shares + 32) > machine.shared_bytes - 16:
        lanes //= 2
    reason = "a block holds some columns" if is_held else _SPLIT
    return Schedule("columns", lanes * shares, lanes, depth, vector, 1, shares, reason=reason)
