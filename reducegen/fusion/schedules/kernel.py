"""What the schedules of reductions share: passes along the rows, each in one tile or in a loop of them.

A loop keeps the tree's order with a binary counter: level k holds the total of up to two runs of 2^k tiles, and passes
it up when it is full.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from reducegen.fusion.graph.nodes import Access, Buffer, Node, Total, operands_of, walk
from reducegen.fusion.graph.sizes import Int
from reducegen.fusion.groups import Group
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule
from reducegen.fusion.schedules.tiles import Along, Value, added, both, times
from reducegen.fusion.schedules.totals import Combining, Parts, as_tuple
from reducegen.fusion.schedules.writer import TileWriter


class Partials(NamedTuple):
    """Where a split leaves each chunk's totals."""

    buffers: Mapping[Total, Buffer]
    row_stride: Int
    chunk_stride: Int


class KernelWriter(TileWriter):
    def __init__(self, nest: Nest, schedule: Schedule, machine: Machine, partials: Partials | None) -> None:
        self.partials, self.caches = partials, dict[Access, str]()
        super().__init__(nest, schedule, machine)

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
        self.begin()
        self.write_passes()
        return self.finish(name, comment)

    def write_passes(self) -> None:
        passes = self.nest.group.passes()
        for number, part in enumerate(passes):
            self.text.line("")
            self._write_pass(part, passes[number + 1 :])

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
            mask = both(self.place.is_real, self.place.is_leader if self.place.is_leader and later else "true")
            for store in own:
                self.store(store, mask)
            if self.partials:
                rows = times(self.values.row_numbers(), self._stride("row_stride", self.partials.row_stride))
                at = added(rows, times(self.place.chunk, self._stride("chunk_stride", self.partials.chunk_stride)))
                for total, value in found.items():
                    self.values.scatter(self.partials.buffers[total], at, value, mask)

    def _stride(self, wish: str, stride: Int) -> str:
        return "1" if stride == 1 else self.tile.size(wish, stride)

    def _write_tile(self, part: Group, reductions: list[Combining], needed: list[Node], inside: Value) -> list[Parts]:
        values = self.values
        for node in values.missing(needed):
            if isinstance(node, Access) and node.source:
                values.of(node)  # all the loads start before anything waits for one
        for store in part.stores:
            if not store.is_per_row:
                self.store(store, both(self.place.is_real, inside))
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
        if self.extent == str(self.span):
            start = self.text.let("start", self.tile.as_index("i32(0)") if self.first.text == "0" else self.first.text)
            head = f"if {start} < {self.length}"
        else:
            start, end = text.name("start"), f"min({added(self.first, self.extent)}, {self.length})"
            head = f"for {start} in range({self.first}, {end}, {self.span})"
        with text.block(head):
            for inside in self._bodies(Value(start)):
                if cached:
                    self._use_caches([leaf for leaf in cached if leaf in self.caches], fresh, start)
                tiles_totals = self._write_tile(part, reductions, needed, inside)
                for combining, levels, parts in zip(reductions, counters, tiles_totals, strict=True):
                    combining.assign(levels[0], combining.pair(levels[0], self.in_round(combining, parts)))
            self._carry(start, [(c, levels) for c, levels in zip(reductions, counters, strict=True) if len(levels) > 1])
        self.caches |= fresh
        for combining, levels in zip(reductions, counters, strict=True):
            for level in levels[1:]:
                combining.assign(levels[0], combining.pair(level, levels[0]))
        return [levels[0] for levels in counters]

    def _bodies(self, start: Value) -> Iterator[Value]:
        """Enters each body of a loop in turn, and gives which steps are inside the row there."""
        schedule, values, sizes = self.schedule, self.values, self.values.sizes(self.nest.reduced)
        with ExitStack() as stack:
            if schedule.is_peeled:
                *outer, last = self.tile.coordinates("j", start, sizes)
                size = self.tile.size(f"j{len(outer)}_count", sizes[-1]) if outer else self.length
                with self.text.block(f"if {last} + {self.span} <= {size}"), values.scope():
                    if schedule.kind == "rows":
                        values.coordinates += [*outer, added(last, self.place.member)]
                        values.offsets = self.place.offsets
                    else:
                        values.coordinates += [*outer, added(last, self.place.offsets)]
                    if schedule.vector > self.tile.vector and schedule.height == 1 and not outer:
                        steps = f"{schedule.lanes} * arange<{schedule.depth}>()"
                        values.whole_vectors = Value(steps if schedule.depth > 1 else "0")
                    yield Value("true")
                stack.enter_context(self.text.block("else"))
            with values.scope():
                yield self.enter_tile(start)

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
        slots, vector = schedule.threads * schedule.depth * (schedule.rounds or 1), self.tile.vector
        self.text.line(f"shared {name}: {leaf.type}[{slots}{f', {vector}' * (vector > 1)}];")
        return name

    def _use_caches(self, filled: Sequence[Access], fresh: Mapping[Access, str], start: str) -> None:
        """Each thread reads back what it wrote itself, so no barrier is needed."""
        vector, threads = self.tile.vector, self.schedule.threads
        own = f"i64(u32({start} - {self.first}) / {self.span} * {threads * self.schedule.depth} + u32(thread_id.x))"
        slots = self.tile.let("slot", added(own, *self.tile.counting(Along.DEPTH, threads)))
        for leaf in filled:
            name = self.caches[leaf]
            read = f"{name}.load<{vector}>({slots}, 0)" if vector > 1 else f"{name}[{slots}]"
            self.values.known[leaf] = self.tile.let(name.replace("cache", "tile"), Value(read, self.tile.whole))
        for name, tile in [(name, self.values.of(leaf)) for leaf, name in fresh.items()]:
            self.text.line(f"{name}.store({slots}, 0, {tile});" if vector > 1 else f"{name}[{slots}] = {tile};")
