"""Scans, in the order of the tree: each set bit of an element's index, lowest first, puts a run's total on its left.

    element 6 = (x0 + x1 + x2 + x3) + ((x4 + x5) + x6)

So a scan is one step for each bit. In a step, the upper of two neighbouring runs takes the lower one's total, and their
totals join. The bits lie, from the lowest, in a vector, the lanes, the tile's depth, the shares of a block, and the
chunks. Across the rows, the first two are missing. Padding needs no mask, since it comes after all that is stored.
"""

from __future__ import annotations

from reducegen.fusion.graph.nodes import Access, Total
from reducegen.fusion.graph.sizes import ceil_div
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.boards import Board, LiveBoard, rows_in_a_strip
from reducegen.fusion.schedules.schedule import Machine, Schedule
from reducegen.fusion.schedules.tiles import Along, Value, added, both, times
from reducegen.fusion.schedules.totals import Combinings, Parts
from reducegen.fusion.schedules.writer import Place, TileWriter
from reducegen.ir.types import I64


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
        chunk, self.strip = Value("0"), Value(block)
        if self.board:
            if self.is_folded:
                text.line(f"if {block} >= {tile.size('tiles', strips * self.chunks)} {{ return; }}")
            chunk, self.strip = tile.divide(("chunk", "strip"), Value(block), strips, "strips")
        wanted = added(times(self.strip, beside * schedule.height), *tile.counting(Along.HEIGHT, beside), own)
        wanted, rows = tile.let("wanted", wanted), tile.size("rows", self.row_count)
        return Place(
            strips * self.chunks,
            self.coordinates_of(tile.let("row", Value(f"min({wanted}, {rows} - 1)", wanted.along))),
            tile.let("is_real", Value(f"{wanted} < {rows}", wanted.along)),
            chunk,
            added(times(chunk, schedule.shares), self.share),
            Value(self.lane if self.is_along and lanes > 1 else "0"),
            added(*tile.counting(Along.DEPTH, lanes if self.is_along else 1)),
            None,
        )

    def write(self, name: str, comment: str) -> str:
        self.begin()
        self.text.line("")
        schedule, values, group, combining = self.schedule, self.values, self.nest.group, self.combining
        height, depth, vector = schedule.height, schedule.depth, schedule.vector // self.width
        terms = (self.tile.spread(values.of(n), self.tile.whole) for nodes in group.reductions.values() for n in nodes)
        self.totals = self._let("terms", self._shaped([*terms], height, depth * vector))
        kinds = [reduction.scan for reduction, nodes in group.reductions.items() for _ in nodes]
        empty = self._empty(height, depth * vector)
        starts = [
            own if kind == "inclusive" else none for own, none, kind in zip(self.totals, empty, kinds, strict=True)
        ]
        self.prefixes = self._let("prefixes", starts, "var")
        runs, count = (height * depth, vector) if self.is_along else (1, depth)
        self._in_registers(runs, count, 1)
        # If the order does not matter, the later steps work on one prefix for each run, and not for each element.
        within = self._shaped(self.prefixes, runs, count) if count > 1 and not combining.is_ordered else None
        if within:
            self.prefixes, count = self._let("before", self._empty(runs, 1), "var"), 1
        if self.is_along:
            self._in_lanes(runs, count)
            self._in_registers(height, depth, count)
        self.prefixes = self._let("prefixes", self._shaped(self.prefixes, height, -1), "var")
        self.totals = self._let("total", self._shaped(self.totals, height, 1), "var")
        self._in_block()
        if self.board:
            self._between_blocks(self.board)
        if not self.only_totals:
            self._store(combining.pair(self._shaped(self.prefixes, runs, 1), within) if within else self.prefixes)
        return self.finish(name, comment)

    def _in_registers(self, runs: int, count: int, elements: int) -> None:
        """Along each run of `count` totals, of which each stands for that many elements of the prefixes."""
        for half in (1 << bit for bit in range(count.bit_length() - 1)):
            pairs = runs * count // (2 * half)
            totals = self._let("pairs", self._shaped(self.totals, pairs, 2))
            lower, upper = ([Value(f"{part}[:, {cut}]") for part in totals] for cut in (":1", "1:"))
            self.prefixes = self._let("prefixes", self._shaped(self.prefixes, pairs, 2 * half * elements), "var")
            later = [Value(f"{part}[:, {half * elements}:]") for part in self.prefixes]
            self._assign(later, self.combining.pair(lower, later))
            self.totals = self.combining.pair(lower, upper)

    def _in_lanes(self, runs: int, elements: int) -> None:
        self.totals, self.prefixes = self._shaped(self.totals, runs, 1), self._shaped(self.prefixes, runs, elements)
        for bit in (1 << at for at in range(self.schedule.lanes.bit_length() - 1)):
            is_upper = f"{self.lane} & {bit} != 0"
            others = self._let("other", [Value(f"subgroup.shuffle_xor({part}, {bit})") for part in self.totals])
            lefts = self._let("left", _chosen(is_upper, others, self.combining.identity))
            self.prefixes = self.combining.pair(lefts, self.prefixes)
            if self.combining.commutes:
                self.totals = self.combining.pair(self.totals, others)
            else:
                self.totals = self.combining.pair(
                    *(_chosen(is_upper, *two) for two in ((others, self.totals), (self.totals, others)))
                )

    def _in_block(self) -> None:
        """The last share of each run keeps its total in shared memory. In the end the block's last has them all."""
        if self.schedule.shares == 1 and not self.board:
            return
        text, share, height = self.text, self.share, self.schedule.height
        own = f"reshape<{height}, 1, {self.width}>(arange<{height * self.width}>())"
        self.cell = text.let("cell", own if self.is_along else f"{own} * {self.schedule.lanes} + {self.lane}")
        shared = self._shared("totals", self.schedule.shares) if self.schedule.shares > 1 else []
        for half in (1 << bit for bit in range(self.schedule.shares.bit_length() - 1)):
            with text.block(f"if {self._first_lane(f'{share} & {2 * half - 1} == {half - 1}')}"):
                self._assign(self._slots(shared, share), self.totals)
            text.line("block.barrier();")
            with text.block(f"if {share} & {half} != 0"):
                lefts = self._let("left", self._slots(shared, f"({share} & -{half}) - 1"))
                self._assign(self.prefixes, self.combining.pair(lefts, self.prefixes))
                self._assign(self.totals, self.combining.pair(lefts, self.totals))

    def _between_blocks(self, board: Board) -> None:
        text, chunk, shares = self.text, self.place.chunk, self.schedule.shares
        cells = text.scalar("cells", I64, board.cells)
        own = text.let("own", f"i64({self.strip}) * {rows_in_a_strip(self.schedule)} + {self.cell}")

        def entry(number: str) -> str:
            return text.let("entry", f"({number}) * {cells} + {own}")

        is_last = self._first_lane(f"{self.share} == {shares - 1}")
        if isinstance(board, LiveBoard):
            with text.block(f"if {is_last}"):
                half = text.let("half", "1", "var")
                with text.block(f"while {chunk} & {half} != 0"):
                    self._assign(
                        self.totals, self.combining.pair(board.read(text, entry(f"{chunk} - {half}")), self.totals)
                    )
                    text.line(f"{half} *= 2;")
                board.write(text, entry(chunk.text), self.totals)
        if self.only_totals:
            with text.block(f"if {is_last}"):
                board.write(text, entry(chunk.text), self.totals)
            return
        bits = 8 if self.chunks <= 1 << 8 else 16 if self.chunks <= 1 << 16 else 31
        shared, bit = self._shared("lefts", bits), text.name("bit")
        with (
            text.block(f"for {bit} in range({self.share}, {bits}, {shares})"),
            text.block(f"if {self._first_lane(f'{chunk} >> {bit} & 1 != 0')}"),
        ):
            self._assign(self._slots(shared, bit), board.read(text, entry(f"({chunk} >> {bit} << {bit}) - 1")))
        text.line("block.barrier();")
        rest = text.let("rest", f"i32({chunk})", "var")
        with text.block(f"while {rest} != 0"):
            self._assign(
                self.prefixes, self.combining.pair(self._slots(shared, f"trailing_zeros({rest})"), self.prefixes)
            )
            text.line(f"{rest} &= {rest} - 1;")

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
            self.store(store, both(self.place.is_real, self.inside))

    def _first_lane(self, condition: str) -> str:
        """Along the rows, all the lanes have the same totals."""
        return f"{condition} && {self.lane} == 0" if self.is_along else condition

    def _shared(self, wish: str, count: int) -> list[str]:
        names = [self.text.name(wish) for _ in self.combining.types]
        for name, type in zip(names, self.combining.types, strict=True):
            self.text.line(f"shared {name}: {type}[{count}, {rows_in_a_strip(self.schedule)}];")
        return names

    def _slots(self, shared: list[str], number: str) -> Parts:
        return [Value(f"{name}[{number}, {self.cell}]") for name in shared]

    def _shaped(self, parts: Parts, rows: int, elements: int) -> Parts:
        return [Value(f"reshape<{rows}, {elements}, {self.width}>({part})") for part in parts]

    def _empty(self, rows: int, elements: int) -> Parts:
        return [Value(f"broadcast<{rows}, {elements}, {self.width}>({part})") for part in self.combining.identity]

    def _let(self, wish: str, parts: Parts, keyword: str = "let") -> Parts:
        return [Value(self.text.let(wish, part.text, keyword)) for part in parts]

    def _assign(self, places: Parts, parts: Parts) -> None:
        for place, part in zip(places, parts, strict=True):
            self.text.line(f"{place} = {part};")


def _chosen(condition: str, yes: Parts, no: Parts) -> Parts:
    return [Value(f"where({condition}, {a}, {b})") for a, b in zip(yes, no, strict=True)]
