"""Chooses a schedule for a group that also reduces down its columns. These sizes are reasoned, and not yet fitted."""

from __future__ import annotations

from reducegen.fusion.choose.traits import is_large
from reducegen.fusion.graph.sizes import ceil_div
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule

_ELEMENTS = 16  # in a thread's tile. With the next tile on its way, they fill 64 registers.
_RESIDENT_THREADS = 1024  # on a multiprocessor, with those registers
_SHORTEST = 128  # a shorter row would leave most of a subgroup idle
_LONGEST_RUN = 64  # rows. The partial totals then add 2% to the bytes moved.


def choose(nest: Nest, machine: Machine) -> Schedule | None:
    if not is_large(nest) or machine.largest_buffer or len(nest.kept) != 1 or len(nest.reduced) != 1:
        return None
    lanes, vector = machine.target.subgroup_size, nest.longest_vector(nest.reduced)
    if (
        nest.step(nest.reduced) != 1
        or vector > _ELEMENTS // 2
        or not _SHORTEST <= nest.length <= _RESIDENT_THREADS * _ELEMENTS
    ):
        return None
    height = 2 if nest.length <= _RESIDENT_THREADS * _ELEMENTS // 2 else 1
    depth = _ELEMENTS // height // vector
    shares = int(ceil_div(nest.length, lanes * depth * vector))
    threads = lanes * shares if shares > 1 else 128
    resident, teams = min(_RESIDENT_THREADS // threads, 16), threads // (lanes * shares)
    column = sum(store.value.type.bytes for store in nest.group.stores if store.down_columns)
    room = machine.shared_bytes // resident - 2048  # the rest is for the collectives, and the GPU's own
    turns = min(1 << max(room, 0) // (threads * depth * vector * column), _LONGEST_RUN // height)
    # A run writes its totals, and a later launch reads them. That must cost well under reading the rows again.
    shortest = 4 * column // sum(leaf.type.bytes for leaf in nest.streams) * 2 if nest.streams else _LONGEST_RUN
    while height * turns > shortest and nest.rows < height * turns * teams * resident * machine.multiprocessors:
        turns //= 2
    if height * turns < shortest:
        return None
    reason = "a block takes a run of rows, and also reduces down their columns"
    return Schedule(
        "rows", threads, lanes, depth, vector, height, shares, turns=turns, occupancy=resident, reason=reason
    )
