"""Scans, in the order of the tree: each set bit of an element's index, lowest first, puts a run's total on its left.

    element 6 = (x0 + x1 + x2 + x3) + ((x4 + x5) + x6)

So a scan is one step for each bit. In a step, the upper of two neighbouring runs takes the lower one's total, and their
totals join. The bits lie, from the lowest, in a vector, the lanes, the tile's depth, the shares of a block, and the
chunks. Across the rows, the first two are missing. Padding needs no mask, since it comes after all that is stored.
"""

from __future__ import annotations

from typing import TypeGuard

from reducegen.fusion.graph.nodes import Access, Buffer, Node, Total
from reducegen.fusion.graph.sizes import ceil_div
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.boards import Board, LiveBoard
from reducegen.fusion.schedules.look_back import LookBack
from reducegen.fusion.schedules.schedule import Machine, Schedule
from reducegen.fusion.schedules.strips import Strip
from reducegen.fusion.schedules.tiles import Along, Value, added, both, times
from reducegen.fusion.schedules.totals import Combinings, Parts, chosen
from reducegen.fusion.schedules.writer import Place, TileWriter


class ScanWriter(TileWriter):
    """`prefixes` and `totals` have the shape (rows, elements along them, rows in a vector)."""

    def __init__(
        self, nest: Nest, schedule: Schedule, machine: Machine, board: Board | None, only_totals: bool = False
    ) -> None:
        self.board, self.only_totals, self.is_along = board, only_totals, schedule.kind == "rows"
        self.width = 1 if self.is_along else schedule.vector
        super().__init__(nest, schedule, machine)
        self.combining = Combinings(nest, self.tile)

    def locate(self, block: str) -> Place:
        schedule, tile, text, size = self.schedule, self.tile, self.text, self.machine.target.subgroup_size
        lanes, is_team = schedule.lanes, schedule.shares > 1 or self.board is not None
        if isinstance(self.board, LiveBoard):
            block = text.let("block_number", tile.as_index(self.board.ticket(text)))
        lane = "thread_id.x" if lanes == schedule.threads else f"thread_id.x % {lanes}"
        self.lane = "subgroup.lane" if self.is_along and lanes == size else text.let("lane", lane)
        self.share = text.let("share", f"thread_id.x / {lanes}") if schedule.shares > 1 else "0"
        beside = lanes if not self.is_along else 1 if is_team else schedule.threads // lanes  # rows, side by side
        own = self.lane if not self.is_along else "0" if is_team else f"thread_id.x / {lanes}"
        strips = ceil_div(self.row_count, beside * schedule.height)
        chunk, self.strip_number = Value("0"), Value(block)
        if self.board:
            if self.is_folded:
                text.line(f"if {block} >= {tile.size('tiles', strips * self.chunks)} {{ return; }}")
            chunk, self.strip_number = tile.divide(("chunk", "strip"), Value(block), strips, "strips")
        wanted = added(times(self.strip_number, beside * schedule.height), *tile.counting(Along.HEIGHT, beside), own)
        wanted, rows = tile.let("wanted", wanted), tile.size("rows", self.row_count)
        apart = schedule.vector // tile.vector  # the steps from one lane's first to the next one's
        return Place(
            strips * self.chunks,
            self.coordinates_of(tile.let("row", Value(f"min({wanted}, {rows} - 1)", wanted.along))),
            tile.let("is_real", Value(f"{wanted} < {rows}", wanted.along)),
            chunk,
            added(times(chunk, schedule.shares), self.share),
            times(self.lane if self.is_along and lanes > 1 else "0", apart),
            added(
                *tile.counting(Along.DEPTH, lanes * apart if self.is_along else 1),
                *tile.counting(Along.VECTOR) * (apart > 1),
            ),
            None,
        )

    def write(self, name: str, comment: str) -> str:
        self.begin()
        self.text.line("")
        schedule, values, group, combining = self.schedule, self.values, self.nest.group, self.combining
        height, depth, vector = schedule.height, schedule.depth, schedule.vector // self.width
        values.known |= {leaf: self._load_ragged(leaf) for leaf in self.nest.loads if self._ends_its_array(leaf)}
        terms = [self.tile.spread(values.of(n), self.tile.whole) for nodes in group.reductions.values() for n in nodes]
        strip = look_back = None
        if schedule.shares > 1 or self.board:
            strip = Strip(schedule, combining, self.strip_number, self.share, self.lane)
            look_back = self.board and LookBack(strip, self.board, self.place.chunk, self.only_totals)
        # With many rows, a block's predecessors have long ended.
        is_urgent = self.is_along and not self.nest.kept and height == len(terms) == 1 and combining.commutes
        is_urgent = is_urgent and isinstance(self.board, LiveBoard)
        if look_back and is_urgent:
            look_back.publish(self._block_total(terms))
        self.totals = self.combining.let("terms", self._shaped(terms, height, depth * vector))
        kinds = [reduction.scan for reduction, nodes in group.reductions.items() for _ in nodes]
        empty = self._empty(height, depth * vector)
        starts = [
            own if kind == "inclusive" else none for own, none, kind in zip(self.totals, empty, kinds, strict=True)
        ]
        self.prefixes = self.combining.let("prefixes", starts, "var")
        runs, count = (height * depth, vector) if self.is_along else (1, depth)
        self._in_registers(runs, count, 1)
        # If the order does not matter, the later steps work on one prefix for each run, and not for each element.
        within = self._shaped(self.prefixes, runs, count) if count > 1 and not combining.is_ordered else None
        if within:
            self.prefixes, count = self.combining.let("before", self._empty(runs, 1), "var"), 1
        if self.is_along:
            self._in_lanes(runs, count)
            self._in_registers(height, depth, count)
        self.prefixes = self.combining.let("prefixes", self._shaped(self.prefixes, height, -1), "var")
        self.totals = self.combining.let("total", self._shaped(self.totals, height, 1), "var")
        if strip and schedule.shares > 1:
            self._in_block(strip)
        if look_back and not is_urgent and (self.only_totals or isinstance(self.board, LiveBoard)):
            look_back.publish(self.totals)
        if not self.only_totals:
            if look_back:
                look_back.extend(self.prefixes)
            self._store(combining.pair(self._shaped(self.prefixes, runs, 1), within) if within else self.prefixes)
        return self.finish(name, comment)

    def _ends_its_array(self, leaf: Node) -> TypeGuard[Access]:
        """Whether it is the only row, aligned, and ends with its array: then the language cuts its last vector."""
        if not self.schedule.is_ragged or self.nest.kept or not isinstance(leaf, Access):
            return False
        is_aligned = self.nest.moves_as_vectors(leaf, self.nest.reduced[0], self.schedule.vector)
        return (
            is_aligned and isinstance(leaf.source, Buffer) and leaf.layout.offset + self.nest.length == leaf.source.size
        )

    def _vectors_of(self, leaf: Access, is_written: bool = False) -> tuple[str, str, Value]:
        """Its flat array, where its row starts there, and where each of the thread's vectors does."""
        buffer = leaf.source
        assert isinstance(buffer, Buffer)
        schedule, offset = self.schedule, leaf.layout.offset
        start = self.tile.size(f"{buffer.name}_start", offset, "start") if offset != 0 else "0"
        steps = f"{schedule.lanes * schedule.vector} * arange<{schedule.depth}>()"
        at = added(f"i64({added(start, self.first, self.place.member)})", steps)
        return self.text.array(buffer, 1, is_written), start, at

    def _load_ragged(self, leaf: Access) -> Value:
        """Only the row's last tile needs to look for the array's end."""
        text, values, schedule, whole = self.text, self.values, self.schedule, self.tile.whole
        tile = text.let("tile", f"broadcast<{self.tile.shape(whole)}>({leaf.type}(0))", "var")
        with text.block(f"if {self.first} + {self.span} <= {self.length}"), values.scope():
            values.coordinates[-1] = added(self.first, self.place.member)
            values.whole_vectors = Value(f"{schedule.lanes} * arange<{schedule.depth}>()")
            text.line(f"{tile} = {values.of(leaf)};")
        with text.block("else"):
            array, start, at = self._vectors_of(leaf)
            text.line(f"{tile} = {array}.load<{schedule.vector}>({at}, fill={array}[{added(start, self.length)} - 1]);")
        return Value(tile, whole)

    def _in_registers(self, runs: int, count: int, elements: int) -> None:
        """Along each run of `count` totals, of which each stands for that many elements of the prefixes."""
        for half in (1 << bit for bit in range(count.bit_length() - 1)):
            pairs = runs * count // (2 * half)
            totals = self.combining.let("pairs", self._shaped(self.totals, pairs, 2))
            lower, upper = ([Value(f"{part}[:, {cut}]") for part in totals] for cut in (":1", "1:"))
            self.prefixes = self.combining.let(
                "prefixes", self._shaped(self.prefixes, pairs, 2 * half * elements), "var"
            )
            later = [Value(f"{part}[:, {half * elements}:]") for part in self.prefixes]
            self.combining.assign(later, self.combining.pair(lower, later))
            self.totals = self.combining.pair(lower, upper)

    def _in_lanes(self, runs: int, elements: int) -> None:
        self.totals, self.prefixes = self._shaped(self.totals, runs, 1), self._shaped(self.prefixes, runs, elements)
        for bit in (1 << at for at in range(self.schedule.lanes.bit_length() - 1)):
            is_upper = f"{self.lane} & {bit} != 0"
            others = self.combining.let(
                "other", [Value(f"subgroup.shuffle_xor({part}, {bit})") for part in self.totals]
            )
            lefts = self.combining.let("left", chosen(is_upper, others, self.combining.identity))
            self.prefixes = self.combining.pair(lefts, self.prefixes)
            if self.combining.commutes:
                self.totals = self.combining.pair(self.totals, others)
            else:
                self.totals = self.combining.pair(
                    *(chosen(is_upper, *two) for two in ((others, self.totals), (self.totals, others)))
                )

    def _in_block(self, strip: Strip) -> None:
        """The last share of each run keeps its total in shared memory. In the end the block's last has them all."""
        text, share = self.text, self.share
        shared = strip.shared("totals", self.schedule.shares)
        for half in (1 << bit for bit in range(self.schedule.shares.bit_length() - 1)):
            with text.block(f"if {share} & {2 * half - 1} == {half - 1}"), strip.in_first_lane():
                self.combining.assign(strip.slots(shared, share), self.totals)
            text.line("block.barrier();")
            with text.block(f"if {share} & {half} != 0"):
                lefts = self.combining.let("left", strip.slots(shared, f"({share} & -{half}) - 1"))
                self.combining.assign(self.prefixes, self.combining.pair(lefts, self.prefixes))
                self.combining.assign(self.totals, self.combining.pair(lefts, self.totals))

    def _block_total(self, terms: Parts) -> Parts:
        """Worked out apart, so that the later blocks can have it before the prefixes are done."""
        (combining,) = self.combining.each
        in_lanes = combining.collective("subgroup", combining.in_thread(terms, Along.VECTOR))
        own = combining.only(combining.in_thread(in_lanes, Along.DEPTH), Value(f"{self.lane} == 0"))
        return self.combining.let(
            "total", [Value(f"broadcast<1, 1, 1>({combining.collective('block', own)[0]})")], "var"
        )

    def _store(self, prefixes: Parts) -> None:
        tile, group = self.tile, self.nest.group
        totals = [Total(reduction, at) for reduction, nodes in group.reductions.items() for at in range(len(nodes))]
        shaped = (f"reshape<{tile.shape(tile.whole)}>({p})" if tile.sizes else f"{p}[0, 0, 0]" for p in prefixes)
        found = {
            total: tile.let("scanned", Value(part, tile.whole)) for total, part in zip(totals, shaped, strict=True)
        }
        self.values.known |= {
            n: found[n.source] for n in self.nest.nodes if isinstance(n, Access) and n.source in found
        }
        self.text.line("")
        for store in group.stores:
            if self._ends_its_array(store.target):
                value = tile.spread(self.values.of(store.value), tile.whole)
                array, _, at = self._vectors_of(store.target, is_written=True)
                self.text.line(f"{array}.store({at}, {value}, where={self.place.is_real});")
            else:
                self.store(store, both(self.place.is_real, self.inside))

    def _shaped(self, parts: Parts, rows: int, elements: int) -> Parts:
        return [Value(f"reshape<{rows}, {elements}, {self.width}>({part})") for part in parts]

    def _empty(self, rows: int, elements: int) -> Parts:
        return [Value(f"broadcast<{rows}, {elements}, {self.width}>({part})") for part in self.combining.identity]
