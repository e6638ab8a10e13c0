"""Chooses the schedule of a scan."""

from __future__ import annotations

from dataclasses import replace

from reducegen.fusion.choose.traits import THREADS, bytes_of_totals, is_costly, is_large, widest
from reducegen.fusion.graph.nodes import Constant
from reducegen.fusion.graph.sizes import ceil_div, power_of_two_from
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.boards import MANY_ROWS
from reducegen.fusion.schedules.schedule import LINE_BYTES, Machine, Schedule
from reducegen.ir.ops import VECTOR_BYTES

_TILE_BYTES = 128  # of totals, in one thread's registers
_MOST_THREADS = 512
_MOST_LAYERS, _FEW_LAYERS = 32, 8
_LONG_COLUMN = 64
_WIDE = 2048  # columns
_NARROW = 8  # columns. Fewer are scanned as rows are.
_SPLIT = "a row is split over blocks, which pass on their totals"


def scan(nest: Nest, machine: Machine, is_along: bool) -> Schedule:
    operands = [node for nodes in nest.group.reductions.values() for node in nodes if not isinstance(node, Constant)]
    each = power_of_two_from(sum(max(node.type.bytes, 4) for node in operands) or 4)
    elements = max(_TILE_BYTES // each // (1 if is_large(nest) else 4), 2)
    most_vector = VECTOR_BYTES // max([widest(nest), *(target.type.bytes for target in nest.targets)])
    if is_along or not nest.kept:
        whole = min(most_vector, elements)
        vector = min(nest.longest_vector(nest.reduced), whole)
        if vector < whole and _is_one_aligned_row(nest, whole):
            return replace(_along_rows(nest, machine, elements, whole, 1), is_ragged=True)
        return _along_rows(nest, machine, elements, vector, 1)
    if nest.kept[-1].size < _NARROW and nest.length > 256:
        height = int(nest.kept[-1].size)
        return _along_rows(nest, machine, max(elements // power_of_two_from(height), 1), 1, height)
    vector = min(nest.longest_vector(nest.kept), most_vector, max(elements // 8, 1))
    if is_large(nest) and nest.length > _LONG_COLUMN and nest.kept[-1].size >= 32 and _has_room(nest, machine, 32):
        return _down_long_columns(nest, machine, elements, vector)
    return _across_rows(nest, machine, elements, vector)


def _is_one_aligned_row(nest: Nest, vector: int) -> bool:
    """A long one, which only ends inside a vector."""
    if not is_large(nest) or nest.kept or len(nest.reduced) != 1 or not nest.largest:
        return False
    return nest.moves_as_vectors(nest.largest, nest.reduced[0], vector)


def _has_room(nest: Nest, machine: Machine, columns: int, shares: int = _FEW_LAYERS) -> bool:
    return columns * bytes_of_totals(nest) * (shares + 32) <= machine.shared_bytes - 16


def _down_long_columns(nest: Nest, machine: Machine, elements: int, vector: int) -> Schedule:
    """Deep tiles in few layers, since each doubling of the layers costs a barrier."""
    while vector > 1 and not _has_room(nest, machine, 32 * vector):
        vector //= 2
    # Of few columns, a block takes fewer and longer pieces, so that fewer blocks wait for each other.
    lanes = max(32 // vector, 8) if nest.kept[-1].size < 64 * vector else 32
    depth, shares = min(2 * elements // vector, 16), 32 * _FEW_LAYERS // lanes
    # Rows that start anywhere cut a sector at each edge of a block's columns, so it takes more of them.
    if vector == 1 and nest.kept[-1].size >= _WIDE and _has_room(nest, machine, 128):
        lanes = 128 if nest.kept[-1].size >= 8 * _WIDE else 64
        shares = _MOST_THREADS // lanes
    reason = "a block holds some columns" if nest.length <= depth * shares else _SPLIT
    return Schedule("columns", lanes * shares, lanes, depth, vector, 1, shares, reason=reason)


def _along_rows(nest: Nest, machine: Machine, elements: int, vector: int, height: int) -> Schedule:
    size, deepest = (
        machine.target.subgroup_size,
        min(elements // vector, 32 if is_large(nest) and nest.length > 1024 else 16),
    )
    if nest.length <= size * deepest * vector:
        steps = power_of_two_from(ceil_div(nest.length, vector))
        lanes = min(steps, size)
        depth = steps // lanes
        height = max(height, deepest // depth // 2 if nest.rows >= THREADS else 1)
        return Schedule("rows", 128, lanes, depth, vector, height, reason="a row fits in one subgroup's registers")
    schedule = Schedule("rows", size, size, deepest, vector, height)
    is_deep = deepest > 16
    if nest.length <= schedule.span * ((THREADS if is_deep and widest(nest) < 4 else _MOST_THREADS) // size):
        shares, reason = power_of_two_from(ceil_div(nest.length, schedule.span)), "a row fits in one block's registers"
    elif is_deep and nest.rows >= MANY_ROWS:  # no block waits, and a small one wastes less of a row's last chunk
        shares, reason = 2, _SPLIT
    else:
        shares, reason = (THREADS if deepest * vector >= 32 else _MOST_THREADS) // size, _SPLIT
    # One row's blocks wait for each other, and a fifth on each multiprocessor keeps memory busy meanwhile.
    is_lean = bytes_of_totals(nest) == 4 and not is_costly(nest) and vector == 4 and len(nest.streams) == 1
    occupancy = 5 if reason is _SPLIT and is_lean and is_large(nest) and nest.rows < 32 else 0
    return replace(schedule, threads=shares * size, shares=shares, occupancy=occupancy, reason=reason)


def _across_rows(nest: Nest, machine: Machine, elements: int, vector: int) -> Schedule:
    depth = min(elements // vector, 16)
    if nest.length <= depth:
        reason = "a thread holds a short column"
        return Schedule("columns", THREADS, THREADS, power_of_two_from(nest.length), vector, reason=reason)
    is_held = nest.length <= depth * _MOST_LAYERS
    shares = power_of_two_from(ceil_div(nest.length, depth)) if is_held else min(max(256 // depth, 8), _MOST_LAYERS)
    lanes = max(THREADS // shares, LINE_BYTES // (widest(nest) * vector))
    lanes = min(lanes, _MOST_THREADS // shares, max(power_of_two_from(nest.rows // vector), 4))
    while lanes > 1 and not _has_room(nest, machine, lanes * vector, shares):
        lanes //= 2
    reason = "a block holds some columns" if is_held else _SPLIT
    return Schedule("columns", lanes * shares, lanes, depth, vector, 1, shares, reason=reason)
