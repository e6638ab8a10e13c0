"""Which launches and buffers a result needs. A routine is launched as it is traced, whether or not it is used."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.launches import Launch
from reducegen.fusion.windows import Window


def buffers_of(launches: Iterable[Launch], only_written: bool = False) -> set[Buffer]:
    arrays = (a for launch in launches for a in launch.text.arrays.values() if a.is_written or not only_written)
    return {array.buffer.whole if isinstance(array.buffer, Window) else array.buffer for array in arrays}


def live_launches(launches: Sequence[Launch], wanted: Iterable[Buffer]) -> list[Launch]:
    live, needed = [], set(wanted)
    for launch in reversed(launches):
        if needed & buffers_of([launch], only_written=True):
            live.append(launch)
            needed |= buffers_of([launch])
    return live[::-1]
