"""A strip is the rows that one block of a scan takes. Its shares hand each other totals through shared memory."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from reducegen.fusion.schedules.boards import rows_in_a_strip
from reducegen.fusion.schedules.schedule import Schedule
from reducegen.fusion.schedules.tiles import Value
from reducegen.fusion.schedules.totals import Combinings, Parts


class Strip:
    def __init__(self, schedule: Schedule, combining: Combinings, number: Value, share: str, lane: str) -> None:
        self.schedule, self.combining, self.text = schedule, combining, combining.text
        self.number, self.share, self.lane, self.is_along = number, share, lane, schedule.kind == "rows"
        height, width = schedule.height, 1 if self.is_along else schedule.vector
        own = f"reshape<{height}, 1, {width}>(arange<{height * width}>())"
        self.cell = self.text.let("cell", own if self.is_along else f"{own} * {schedule.lanes} + {lane}")  # its rows

    def in_first_lane(self) -> AbstractContextManager[None]:
        """Along the rows, all the lanes have the same totals."""
        return self.text.block(f"if {self.lane} == 0") if self.is_along else nullcontext()

    def shared(self, wish: str, count: int) -> list[str]:
        names = [self.text.name(wish) for _ in self.combining.types]
        for name, type in zip(names, self.combining.types, strict=True):
            self.text.line(f"shared {name}: {type}[{count}, {rows_in_a_strip(self.schedule)}];")
        return names

    def slots(self, shared: list[str], number: str) -> Parts:
        return [Value(f"{name}[{number}, {self.cell}]") for name in shared]
