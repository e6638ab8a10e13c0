"""What every schedule shares: which elements a thread's tile holds, and the head of the kernel.

Indices past a row's end are clamped to it, so that no load needs a branch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from reducegen.fusion.graph.sizes import Int, product
from reducegen.fusion.groups import Store
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.scalars import enclosed
from reducegen.fusion.schedules.schedule import Machine, Schedule
from reducegen.fusion.schedules.text import Text
from reducegen.fusion.schedules.tiles import Along, Tile, Value, added, times
from reducegen.fusion.schedules.values import Values
from reducegen.ir.types import I32, I64


class Place(NamedTuple):
    """A thread's work. Rows and steps count in vectors where those lie along them."""

    blocks: Int  # in the grid
    coordinates: list[Value]  # of its rows, clamped
    is_real: Value  # whether that row exists
    chunk: Value
    share: Value  # its number in the whole row
    member: Value  # its first step, from the start of a round
    offsets: Value  # of the tile's steps from that one
    is_leader: str | None  # whether it writes the row's own results; None for always


class TileWriter(ABC):
    def __init__(self, nest: Nest, schedule: Schedule, machine: Machine) -> None:
        self.nest, self.schedule, self.machine = nest, schedule, machine
        self.text = Text()
        self.tile = Tile(schedule, self.text, I64 if nest.needs_i64 else I32)
        vectored = nest.reduced if schedule.kind == "rows" else nest.kept
        self.values = Values(nest, self.tile, vectored[-1] if self.tile.vector > 1 else None)
        self.chunks = schedule.chunks(nest.length)
        self.row_count, self.step_count = (product(self.values.sizes(part)) for part in (nest.kept, nest.reduced))
        self.span = schedule.span // (self.tile.vector if schedule.kind == "rows" else 1)  # in steps
        self.of_row = self.tile.whole & (Along.HEIGHT if schedule.kind == "rows" else Along.HEIGHT | Along.VECTOR)
        self.is_folded = machine.largest_grid < I32.highest  # into two axes
        block = self.tile.as_index("block_id.x")
        if self.is_folded:
            block = self.text.let("block_number", f"{self.tile.as_index('block_id.y')} * grid_dim.x + block_id.x")
        elif schedule.is_backwards:
            block = self.text.let("block_number", self.tile.as_index("grid_dim.x - 1 - block_id.x"))
        self.place = self.locate(block)

    @abstractmethod
    def locate(self, block: str) -> Place: ...

    @abstractmethod
    def write(self, name: str, comment: str) -> str: ...

    def store(self, store: Store, mask: Value) -> None:
        self.values.store(store, mask)

    def coordinates_of(self, row: Value) -> list[Value]:
        return self.tile.coordinates("i", row, self.values.sizes(self.nest.kept))

    def begin(self) -> None:
        schedule, place, values = self.schedule, self.place, self.values
        values.coordinates = list(place.coordinates)
        self.length = self.tile.size("length", self.step_count) if self.nest.reduced else "1"
        extent = self.span * (schedule.rounds or 1)
        self.extent = str(extent) if isinstance(extent, int) else self.tile.size("extent", extent)
        self.first = self.tile.let("first", start) if (start := times(place.share, self.extent)).text != "0" else start
        self.inside = self.enter_tile(self.first) if schedule.rounds is None else Value("true")

    def finish(self, name: str, comment: str) -> str:
        schedule, place = self.schedule, self.place
        blocks = self.text.scalar("blocks", I64, place.blocks)
        most = self.machine.largest_grid
        grid = f"min({blocks}, {most}), ceil_div({blocks}, {most})" if self.is_folded else blocks
        cluster = f" cluster({schedule.blocks})" * (schedule.blocks > 1)
        occupancy = f" occupancy({schedule.occupancy})" * (schedule.occupancy > 0)
        return self.text.kernel(name, comment, f"grid({grid}) block({schedule.threads}){cluster}{occupancy}")

    def enter_tile(self, start: Value) -> Value:
        """Sets the coordinates along the row, and gives whether each step is inside it."""
        if not self.nest.reduced:
            return Value("true")
        tile, values, offsets = self.tile, self.values, self.place.offsets
        first = added(start, self.place.member)
        if len(self.nest.reduced) == 1 and offsets.along and start.text == "0" and self._steps_surely_left() > 0:
            # The maximum changes nothing, but lets the compiler drop most clamps and masks.
            left = self.length if first.text == "0" else f"{self.length} - {first}"
            left = self.text.let("left", f"max({left}, {self._steps_surely_left()})")
            values.coordinates.append(first)
            values.offsets = tile.let("offset", Value(f"min({offsets}, {left} - 1)", offsets.along))
            return tile.let("inside", Value(f"{offsets} < {left}", offsets.along))
        if len(self.nest.reduced) == 1 and self.schedule.kind == "rows" and offsets.along:
            left = self.text.let("left", f"{self.length} - {enclosed(first.text)}")
            values.coordinates.append(
                tile.let("clamped", Value(f"min({added(first, offsets)}, {self.length} - 1)", offsets.along))
            )
            values.unclamped = first, offsets
            return tile.let("inside", Value(f"{offsets} < {left}", offsets.along))
        wanted = added(first, offsets)
        wanted = tile.let("step", Value(tile.as_index("i32(0)")) if wanted.text == "0" else wanted)
        step = tile.let("clamped", Value(f"min({wanted}, {self.length} - 1)", wanted.along))
        values.coordinates += tile.coordinates("j", step, values.sizes(self.nest.reduced))
        return tile.let("inside", Value(f"{wanted} < {self.length}", wanted.along))

    def _steps_surely_left(self) -> int:
        """From the last lane's first step to the end of the shortest row."""
        if self.schedule.kind != "rows":
            return self.schedule.least_length
        last_lane = (self.schedule.lanes - 1) * self.schedule.vector
        return (self.schedule.least_length - last_lane) // self.tile.vector
