"""What all schedules share: passes along the rows, each in one tile or in a loop of them.

A loop keeps the tree's order with a binary counter: level k holds the total of up to two runs of 2^k tiles, and passes
it up when it is full. Indices past a row's end are clamped to it, so that no load needs a branch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from reducegen.fusion.graph.nodes import Access, Buffer, Node, Total, operands_of, walk
from reducegen.fusion.graph.sizes import Int, product
from reducegen.fusion.groups import Group
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule
from reducegen.fusion.schedules.text import Text
from reducegen.fusion.schedules.tiles import Along, Tile, Value, added, times
from reducegen.fusion.schedules.totals import Combining, Parts, as_tuple
from reducegen.fusion.schedules.values import Values
from reducegen.ir.types import I32, I64


class Partials(NamedTuple):
    """Where a split leaves each chunk's totals."""

    buffers: Mapping[Total, Buffer]
    row_stride: Int
    chunk_stride: Int


class Place(NamedTuple):
    """A thread's work. Rows and steps count in vectors where those lie along them."""

    blocks: Int  # in the grid
    row: Value  # clamped
    is_real: Value  # whether that row exists
    chunk: Value
    share: Value  # its number in the whole row
    steps: Value  # of the tile, from the start of its round
    is_leader: str | None  # whether it writes the row's own results; None for always


class KernelWriter(ABC):
    def __init__(self, nest: Nest, schedule: Schedule, machine: Machine, partials: Partials | None) -> None:
        self.nest, self.schedule, self.machine, self.partials = nest, schedule, machine, partials
        self.text = Text()
        self.tile = Tile(schedule, self.text, I64 if nest.needs_i64 else I32)
        vectored = nest.reduced if schedule.kind == "rows" else nest.kept
        self.values = Values(nest, self.tile, vectored[-1] if schedule.vector > 1 else None)
        self.chunks = schedule.chunks(nest.length)
        self.row_count, self.step_count = (product(self.values.sizes(part)) for part in (nest.kept, nest.reduced))
        self.span = schedule.span // (schedule.vector if schedule.kind == "rows" else 1)  # in steps
        self.of_row = self.tile.whole & (Along.HEIGHT if schedule.kind == "rows" else Along.HEIGHT | Along.VECTOR)
        self.is_folded = machine.largest_grid < I32.highest  # into two axes
        self.caches: dict[Access, str] = {}
        block = f"{self.tile.as_index('block_id.y')} * grid_dim.x + block_id.x"
        self.place = self.locate(
            self.text.let("block_number", block) if self.is_folded else self.tile.as_index("block_id.x")
        )

    @abstractmethod
    def locate(self, block: str) -> Place: ...

    @abstractmethod
    def in_tile(self, combining: Combining, parts: Parts, inside: Value) -> Parts:
        """What a thread hands to `in_round`, or with no loop to `in_team`."""

    def in_round(self, combining: Combining, parts: Parts) -> Parts:
        """What one round adds to the share's total."""
        return parts

    @abstractmethod
    def in_team(self, totals: Sequence[tuple[Combining, Parts]], is_for_all: bool) -> list[Parts]:
        """Each whole chunk's totals, in all its threads or else in its leader."""

    def write(self, name: str, comment: str) -> str:
        schedule, place, values = self.schedule, self.place, self.values
        values.coordinates = self.tile.coordinates("i", place.row, values.sizes(self.nest.kept))
        self.length = self.tile.size("length", self.step_count) if self.nest.reduced else "1"
        extent = self.span * (schedule.rounds or 1)
        self.extent = str(extent) if schedule.rounds is None or schedule.is_cached else self.tile.size("extent", extent)
        self.first = self.tile.let("first", start) if (start := times(place.share, self.extent)).text != "0" else start
        self.inside = self._enter_tile(self.first) if schedule.rounds is None else Value("true")
        passes = self.nest.group.passes()
        for number, part in enumerate(passes):
            self.text.line("")
            self._write_pass(part, passes[number + 1 :])
        blocks = self.text.scalar("blocks", I64, place.blocks)
        most = self.machine.largest_grid
        grid = f"min({blocks}, {most}), ceil_div({blocks}, {most})" if self.is_folded else blocks
        cluster = f" cluster({schedule.blocks})" * (schedule.blocks > 1)
        return self.text.kernel(name, comment, f"grid({grid}) block({schedule.threads}){cluster}")

    def _enter_tile(self, start: Value) -> Value:
        """Sets the coordinates along the row, and gives whether each step is inside it."""
        if not self.nest.reduced:
            return Value("true")
        wanted = added(start, self.place.steps)
        wanted = self.tile.let("step", Value(self.tile.as_index("i32(0)")) if wanted.text == "0" else wanted)
        step = self.tile.let("clamped", Value(f"min({wanted}, {self.length} - 1)", wanted.along))
        coordinates = self.tile.coordinates("j", step, self.values.sizes(self.nest.reduced))
        self.values.coordinates[len(self.nest.kept) :] = coordinates
        return self.tile.let("inside", Value(f"{wanted} < {self.length}", wanted.along))

    def _write_pass(self, part: Group, later: Sequence[Group]) -> None:
        reductions = [Combining(reduction.combiner, self.tile) for reduction in part.reductions]
        needed = [node for nodes in part.reductions.values() for node in nodes]
        needed += [store.value for store in part.stores if not store.is_per_row]
        if self.schedule.rounds is None:
            shares = self._write_tile(part, reductions, needed, self.inside)
        else:
            shares = self._write_loop(part, reductions, needed, later)
        totals = self.in_team(list(zip(reductions, shares, strict=True)), bool(later)) if reductions else []
        found = {
            Total(r, at): value
            for r, parts in zip(part.reductions, totals, strict=True)
            for at, value in enumerate(parts)
        }
        self.values.known |= {
            n: found[n.source] for n in self.nest.nodes if isinstance(n, Access) and n.source in found
        }
        own = [store for store in part.stores if store.is_per_row]
        if not own and not self.partials:
            return
        with ExitStack() as stack:
            if self.place.is_leader and not later:
                stack.enter_context(self.text.block(f"if {self.place.is_leader}"))
            mask = self.place.is_real
            if self.place.is_leader and later:
                mask = Value(f"{mask} & ({self.place.is_leader})", mask.along)
            for store in own:
                self.values.store(store, mask)
            if self.partials:
                rows = times(self.values.row_numbers(), self._stride("row_stride", self.partials.row_stride))
                at = added(rows, times(self.place.chunk, self._stride("chunk_stride", self.partials.chunk_stride)))
                for total, value in found.items():
                    self.values.scatter(self.partials.buffers[total], at, value, mask)

    def _stride(self, wish: str, stride: Int) -> str:
        return "1" if stride == 1 else self.tile.size(wish, stride)

    def _write_tile(self, part: Group, reductions: list[Combining], needed: list[Node], inside: Value) -> list[Parts]:
        values, real = self.values, self.place.is_real
        for node in values.missing(needed):
            if isinstance(node, Access) and node.source:
                values.of(node)  # all the loads start before anything waits for one
        for store in part.stores:
            if not store.is_per_row:
                values.store(
                    store, Value(f"{real} & {inside}", real.along | inside.along) if self.nest.reduced else real
                )
        terms = ([self.tile.spread(values.of(n), self.tile.whole) for n in nodes] for nodes in part.reductions.values())
        return [self.in_tile(combining, parts, inside) for combining, parts in zip(reductions, terms, strict=True)]

    def _write_loop(
        self, part: Group, reductions: list[Combining], needed: list[Node], later: Sequence[Group]
    ) -> list[Parts]:
        values, text = self.values, self.text
        missing = values.missing(needed)
        operands = [operand for node in missing if node in values.varying for operand in operands_of(node)]
        for node in operands + needed:  # what no round changes is worked out before the loop
            if node not in values.varying:
                values.named(node)
        counters = [
            [
                c.variables("level" if c.is_ordered else c.wish, self.of_row)
                for _ in range(max(self.schedule.levels * c.is_ordered, 1))
            ]
            for c in reductions
        ]
        again = set(walk(root for group in later for root in group.roots))
        cached = [n for n in self.nest.streams if self.schedule.is_cached and n in missing and n in values.varying]
        fresh = {leaf: self._declare_cache(leaf) for leaf in cached if leaf not in self.caches and leaf in again}
        outside, start = (dict(values.known), dict(values.positions)), text.name("start")
        end = f"min({added(self.first, self.extent)}, {self.length})"
        with text.block(f"for {start} in range({self.first}, {end}, {self.span})"):
            inside = self._enter_tile(Value(start))
            if cached:
                tiles = f"i32({start} - {self.first}) / {self.span} * {self.schedule.threads * self.schedule.depth}"
                slots = added(tiles, *self.tile.counting(Along.DEPTH, self.schedule.threads), "thread_id.x")
                slots = self.tile.let("slot", slots)
                self._use_caches([leaf for leaf in cached if leaf in self.caches], fresh, slots)
            tiles_totals = self._write_tile(part, reductions, needed, inside)
            for combining, levels, parts in zip(reductions, counters, tiles_totals, strict=True):
                combining.assign(levels[0], combining.pair(levels[0], self.in_round(combining, parts)))
            self._carry(start, [(c, levels) for c, levels in zip(reductions, counters, strict=True) if len(levels) > 1])
        values.known, values.positions = outside
        for combining, levels in zip(reductions, counters, strict=True):
            for level in levels[1:]:
                combining.assign(levels[0], combining.pair(level, levels[0]))
        return [levels[0] for levels in counters]

    def _carry(self, start: str, counters: Sequence[tuple[Combining, list[Parts]]]) -> None:
        with ExitStack() as stack:
            for at in range(1, self.schedule.levels if counters else 0):
                stack.enter_context(self.text.block(f"if {start} & {self.span << (at - 1)} != 0"))
                for combining, levels in counters:
                    combining.assign(levels[at], combining.pair(levels[at], levels[at - 1]))
                    emptied = [self.tile.spread(part, self.of_row) for part in combining.identity]
                    combining.assign(levels[at - 1], as_tuple(emptied))

    def _declare_cache(self, leaf: Access) -> str:
        assert isinstance(leaf.source, Buffer)
        name, schedule = self.text.name(f"{leaf.source.name}_cache"), self.schedule
        slots = schedule.threads * schedule.depth * (schedule.rounds or 1)
        self.text.line(f"shared {name}: {leaf.type}[{slots}{f', {schedule.vector}' * (schedule.vector > 1)}];")
        return name

    def _use_caches(self, filled: Sequence[Access], fresh: Mapping[Access, str], slots: Value) -> None:
        """Each thread reads back what it wrote itself, so no barrier is needed."""
        vector = self.schedule.vector
        for leaf in filled:
            name = self.caches[leaf]
            read = f"{name}.load<{vector}>({slots}, 0)" if vector > 1 else f"{name}[{slots}]"
            self.values.known[leaf] = self.tile.let(name.replace("cache", "tile"), Value(read, self.tile.whole))
        for name, tile in [(name, self.values.of(leaf)) for leaf, name in fresh.items()]:
            self.text.line(f"{name}.store({slots}, 0, {tile});" if vector > 1 else f"{name}[{slots}] = {tile};")
        self.caches |= fresh
