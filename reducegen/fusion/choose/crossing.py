"""Chooses a schedule for a group that also reduces down its columns."""

from __future__ import annotations

from reducegen.fusion.choose.traits import is_large, widest
from reducegen.fusion.graph.sizes import Int, ceil_div, power_of_two_from
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule

_RESIDENT_THREADS = 512  # on a multiprocessor, with 128 registers each
_CROWDED_THREADS = 768  # with 80
_TILE_BYTES = 64  # of each array, in a thread. Two such tiles and the work on one fill those registers.
_MOST_HEIGHT, _MOST_COLUMNS = 4, 16  # of a tile; with more columns, ptxas spills
_SHORTEST = 128  # a shorter row would leave most of a subgroup idle
_LONGEST_RUN = 64  # rows
_OTHER_SHARED_BYTES = 2048  # for the collectives, and the GPU's own use


def choose(nest: Nest, machine: Machine) -> Schedule | None:
    if not is_large(nest) or machine.largest_buffer or len(nest.kept) != 1 or len(nest.reduced) != 1:
        return None
    lanes, vector = machine.target.subgroup_size, nest.longest_vector(nest.reduced)
    elements = _TILE_BYTES // max(widest(nest), 2 if vector > 1 else 4)  # a lone element takes a whole register
    elements = min(elements, _MOST_COLUMNS) if len(nest.streams) > 2 else elements
    longest = _RESIDENT_THREADS * min(elements, _MOST_COLUMNS)
    if not 0 < len(nest.streams) <= 3 or nest.step(nest.reduced) != 1 or not _SHORTEST <= nest.length <= longest:
        return None
    height = min(_RESIDENT_THREADS * elements // power_of_two_from(nest.length), elements // vector, _MOST_HEIGHT)
    depth = elements // height // vector
    # Smaller tiles in more threads hide more latency, where elements go singly or a block would have few subgroups.
    is_crowded = height == 2 and widest(nest) == 2 and nest.length <= _CROWDED_THREADS * 8
    is_crowded = is_crowded and (len(nest.streams) <= 2 or vector == 1)
    depth = max(8 // vector, 1) if is_crowded else depth
    height = 1 if depth > 1 and vector == 8 else height  # ptxas would spill
    shares = int(ceil_div(nest.length, lanes * depth * vector))
    threads = lanes * shares if shares > 1 else 128
    resident, teams = (_CROWDED_THREADS if is_crowded else _RESIDENT_THREADS) // threads, threads // (lanes * shares)
    column = sum(store.value.type.bytes for store in nest.group.stores if store.down_columns)
    room = max(machine.shared_bytes // resident - _OTHER_SHARED_BYTES, 0)
    turns = min(1 << room // (threads * depth * vector * column), _LONGEST_RUN // height)
    # A run's totals are written and read. That must cost at most half of reading its rows again.
    shortest = max(4 * column // sum(leaf.type.bytes for leaf in nest.streams), height)
    if height * turns < shortest:
        return None

    def rows_of_the_busiest(turns: int) -> Int:
        """The blocks go in waves, and the last may be nearly empty."""
        waves = ceil_div(nest.rows, height * turns * teams * resident * machine.multiprocessors)
        return waves * (4 * height * turns + height + shortest)

    turns = min((turns >> at for at in range(4) if height * (turns >> at) >= shortest), key=rows_of_the_busiest)
    reason = "a block takes a run of rows, and also reduces down their columns"
    return Schedule(
        "rows", threads, lanes, depth, vector, height, shares, turns=turns, occupancy=resident, reason=reason
    )
