"""Chooses whether a kernel prefetches.

A block that holds its elements while it computes, or waits, loads nothing meanwhile. Prefetching for a later block
keeps memory busy. A kernel that only reads is slower with it.
"""

from __future__ import annotations

from reducegen.fusion.choose.traits import is_large
from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule

_BYTES_AHEAD = 2 << 20  # a microsecond's worth. From 12 MiB on, lines are evicted before their use.


def ahead_for(schedule: Schedule, nest: Nest, machine: Machine) -> int:
    if machine.target.backend != "nvptx" or schedule.kind != "rows" or not nest.group.reductions or not is_large(nest):
        return 0
    if schedule.rounds is not None and not schedule.is_cached:
        return 0
    if nest.group.is_scan == (schedule.chunks(nest.length) == 1) or (nest.group.is_scan and nest.kept):
        return 0  # a scan only waits if it is split, and then only one row's blocks sweep memory in order
    written = sum(target.type.bytes for target in nest.targets if nest.reduced[-1].strides[target] != 0)
    is_narrow = schedule.vector == 1 and schedule.lanes < machine.target.subgroup_size
    if is_narrow or not 0 < sum(leaf.type.bytes for leaf in nest.streams) <= written:
        return 0
    are_dense = all(
        isinstance(leaf.source, Buffer)
        and leaf.source.size == nest.rows * nest.length
        and all(dimension.strides[leaf] > 0 for dimension in nest.kept)
        and nest.reduced[-1].strides[leaf] == 1
        for leaf in nest.streams
    )
    return _BYTES_AHEAD * are_dense
