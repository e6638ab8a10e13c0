"""What every schedule shares: which elements a thread's tile holds, and the head of the kernel.

Indices past a row's end are clamped to it, so that no load needs a branch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.graph.sizes import Int, ceil_div, product, value_of
from reducegen.fusion.groups import Store
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.scalars import enclosed
from reducegen.fusion.schedules.schedule import LINE_BYTES, Machine, Schedule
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
        start = len(self.text.lines)
        self.place = self.locate(block)
        if schedule.ahead:  # before all else, as a scan's block must wait for its number
            located, self.text.lines = self.text.lines[start:], self.text.lines[:start]
            self._prefetch(block)
            self.text.lines += located

    def _prefetch(self, block: str) -> None:
        """The blocks sweep each stream in order, so each takes an equal stretch, and a thread a line of the cache."""
        schedule, text, streams = self.schedule, self.text, self.nest.streams
        elements = schedule.height * schedule.depth * schedule.vector * value_of(schedule.rounds or 1)  # of a thread
        for leaf in streams:
            buffer = leaf.source
            assert isinstance(buffer, Buffer)
            unit = self.tile.vector if self.values.is_vector(leaf) else 1
            step, ahead = (size // leaf.type.bytes // unit for size in (LINE_BYTES, schedule.ahead // len(streams)))
            stretch = text.scalar("stretch", I64, ceil_div(buffer.size // unit, self.place.blocks))
            start = text.let("ahead", f"{block} * {stretch} {'-' if schedule.is_backwards else '+'} {ahead}")
            for turn in range(ceil_div(elements * leaf.type.bytes, LINE_BYTES)):
                own = times(added("thread_id.x", str(turn * schedule.threads)), step)
                at = f"{start} + {own}{', 0' * (unit > 1)}"
                text.line(f"if {own} < {stretch} {{ {text.array(buffer, unit)}.prefetch({at}); }}")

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
        sizes = values.sizes(self.nest.reduced)
        if len(sizes) > 1 and offsets.along and sizes[-1] >= self.span:
            self._enter_two_lines(start, step, sizes)
        else:
            values.coordinates += tile.coordinates("j", step, sizes)
        return tile.let("inside", Value(f"{wanted} < {self.length}", wanted.along))

    def _enter_two_lines(self, start: Value, step: Value, sizes: list[Int]) -> None:
        """The tile meets at most two lines of the last dimension, so its elements need no division of their own."""
        tile, values = self.tile, self.values
        *lines, size = sizes
        start = tile.let("start", Value(f"min({start}, {self.length} - 1)"))
        line, place = tile.divide(("line", "place"), start, size, name := f"j{len(lines)}_count")
        ahead = tile.let("along", Value(f"{step} - ({start} - {place})", step.along))
        wraps = tile.let("wraps", Value(f"{ahead} >= {tile.size(name, size)}", step.along))
        following = tile.coordinates("j", tile.let("next_line", Value(f"{line} + 1")), lines)
        values.wrapped = wraps, [*values.coordinates, *following, Value(f"-{tile.size(name, size)}")]
        values.coordinates += [*tile.coordinates("j", line, lines), Value("0")]
        values.offsets = ahead

    def _steps_surely_left(self) -> int:
        """From the last lane's first step to the end of the shortest row."""
        if self.schedule.kind != "rows":
            return self.schedule.least_length
        last_lane = (self.schedule.lanes - 1) * self.schedule.vector
        return (self.schedule.least_length - last_lane) // self.tile.vector
