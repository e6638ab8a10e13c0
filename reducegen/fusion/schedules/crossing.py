"""Reduces along the rows and down the columns in one read.

A team takes an aligned run of 2^k rows, a tile at each turn, and holds whole rows in its registers. Each thread keeps
the same columns throughout, so their tree needs no exchange. It is a binary counter in shared memory: a turn takes up
the totals that wait at the levels of its number's low ones, and leaves the result at the next. The last takes up all.

    turn     0    1      2    3
    level 0  t0          t2
    level 1       t0+t1       (t0+t1)+(t2+t3), which goes out

The next tile is loaded before this one is worked on, since few blocks fit beside the counters.
"""

from __future__ import annotations

from reducegen.fusion.graph.nodes import Access
from reducegen.fusion.groups import Store
from reducegen.fusion.schedules.rows import RowWriter
from reducegen.fusion.schedules.tiles import Along, Value, added
from reducegen.fusion.schedules.totals import Combining
from reducegen.ir.ops import VECTOR_BYTES


class CrossingWriter(RowWriter):
    def write(self, name: str, comment: str) -> str:
        self.begin()
        text, tile, values, place, height = self.text, self.tile, self.values, self.place, self.schedule.height
        leaves = [leaf for leaf in self.nest.loads if self.nest.kept[0].strides[leaf] != 0]
        first_row = tile.let("first_row", Value(f"{self.unit} * {height * self.schedule.turns}"))
        tiles = dict(zip(leaves, self._load(leaves, first_row), strict=True))
        coming = {leaf: text.let("coming", value.text, "var") for leaf, value in tiles.items()}
        left = f"ceil_div({self.rows} - {first_row}, {height})"
        self.turn = text.name("turn")
        self.turns = text.let("own_turns", f"min({tile.size('turns', self.schedule.turns)}, {left})")
        with text.block(f"for {self.turn} in range({self.turns})"):
            top = tile.let("top", added(first_row, f"{self.turn} * {height}"))
            tiles = {leaf: Value(text.let_parts("tile", coming[leaf], 1)[0], v.along) for leaf, v in tiles.items()}
            with text.block(f"if {self.turn} + 1 < {self.turns}"):
                for leaf, value in zip(leaves, self._load(leaves, added(top, str(height))), strict=True):
                    text.line(f"{coming[leaf]} = {value};")
            self._go_to(added(top, rows := added(*tile.counting(Along.HEIGHT))))
            values.known.update(tiles.items())
            is_real = Value("true")
            if self.nest.rows % height != 0:  # the maximum lets the compiler see that the first is real
                is_real = tile.let("is_real", Value(f"{rows} < max({self.rows} - {top}, 1)", Along.HEIGHT))
            self.place = place._replace(is_real=is_real)
            self.write_passes()
        return self.finish(name, comment)

    def _load(self, leaves: list[Access], top: Value) -> list[Value]:
        with self.values.scope():
            self._go_to(added(top, *self.tile.counting(Along.HEIGHT)))
            return list(map(self.values.of, leaves))

    def _go_to(self, wanted: Value) -> None:
        self.values.known = {}
        self.values.coordinates[0] = self.tile.let("row", Value(f"min({wanted}, {self.rows} - 1)", wanted.along))

    def store(self, store: Store, mask: Value) -> None:
        if not store.down_columns:
            super().store(store, mask)
            return
        text, tile, values, schedule = self.text, self.tile, self.values, self.schedule
        combining, along = Combining(store.down_columns, tile), tile.whole & ~Along.HEIGHT
        terms = combining.masked([tile.spread(values.of(store.value), tile.whole)], tile.widened(self.place.is_real))
        total = Value(text.let("column", combining.in_thread(terms, Along.HEIGHT)[0].text, "var"), along)
        if schedule.turns > 1:
            self._count(store, combining, total)
        with text.block(f"if {self.turn} + 1 == {self.turns}"), values.scope():
            values.coordinates[0] = self.unit
            values.known[store.value] = total
            values.store(store, self.inside)

    def _count(self, store: Store, combining: Combining, total: Value) -> None:
        """Neighbouring threads keep neighbouring pieces, so that none meet in a bank."""
        text, tile, schedule, type = self.text, self.tile, self.schedule, store.value.type
        count = schedule.depth * schedule.vector
        width = min(count & -count, VECTOR_BYTES // type.bytes)
        pieces, counter = count // width, text.name("counter")
        text.line(
            f"shared {counter}: {type}[{(schedule.turns.bit_length() - 1) * schedule.threads * pieces}, {width}];"
        )
        own = f"thread_id.x + {schedule.threads} * arange<{pieces}>()"

        def slots(bits: str) -> str:
            return f"i32(trailing_zeros({bits})) * {schedule.threads * pieces} + {own}"

        low_ones = f"{self.turn} & ~({self.turn} + 1)"
        levels = text.let("levels", f"where({self.turn} + 1 < {self.turns}, {low_ones}, {self.turn})", "var")
        with text.block(f"while {levels} != 0"):
            loaded = f"{counter}.load<{width}>({slots(levels)}, 0)"
            waiting = f"reshape<{tile.shape(total.along)}>({loaded})" if total.along else f"{loaded}[0, 0]"
            combining.assign([total], combining.pair([tile.let("waiting", Value(waiting))], [total]))
            text.line(f"{levels} &= {levels} - 1;")
        with text.block(f"if {self.turn} + 1 < {self.turns}"):
            kept = f"reshape<{pieces}, {width}>({total})" if total.along else f"broadcast<1, 1>({total})"
            text.line(f"{counter}.store({slots(f'~{self.turn}')}, 0, {kept});")
