"""Reduces along the rows and down the columns in one read.

A team takes an aligned run of 2^k rows, a tile at each turn, and holds whole rows in its registers. Each thread keeps
the same columns throughout, so their tree needs no exchange. It is a binary counter in shared memory: a turn takes up
the totals that wait at the levels of its number's low ones, and leaves the result at the next.

    turn     0    1      2    3
    level 0  t0          t2
    level 1       t0+t1       (t0+t1)+(t2+t3), which goes out

The next tile is loaded before this one is worked on, since few blocks fit beside the counters.
"""

from __future__ import annotations

from reducegen.fusion.graph.nodes import Access
from reducegen.fusion.groups import Store
from reducegen.fusion.schedules.rows import RowWriter
from reducegen.fusion.schedules.tiles import Along, Value, added, both
from reducegen.fusion.schedules.totals import Combining


class CrossingWriter(RowWriter):
    def write(self, name: str, comment: str) -> str:
        self.begin()
        text, tile, values, place = self.text, self.tile, self.values, self.place
        tiles = {leaf: values.of(leaf) for leaf in self.nest.loads if self.nest.kept[0].strides[leaf] != 0}
        coming = {leaf: text.let("coming", value.text, "var") for leaf, value in tiles.items()}
        self.turn, self.turns = text.name("turn"), tile.size("turns", self.schedule.turns)
        with text.block(f"for {self.turn} in range({self.turns})"):
            wanted = tile.let("wanted", added(self.wanted, f"{self.turn} * {self.schedule.height}"))
            tiles = {leaf: Value(text.let_parts("tile", coming[leaf], 1)[0], v.along) for leaf, v in tiles.items()}
            with text.block(f"if {self.turn} + 1 < {self.turns}"), values.scope():
                self._go_to(added(wanted, str(self.schedule.height)))
                for leaf, variable in coming.items():
                    text.line(f"{variable} = {values.of(leaf)};")
            self._go_to(wanted)
            values.known.update(tiles.items())
            self.place = place._replace(is_real=tile.let("is_real", Value(f"{wanted} < {self.rows}", wanted.along)))
            self.write_passes()
        return self.finish(name, comment)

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
            counter, level = self._declare_counter(store), text.let("level", tile.as_index("i32(0)"), "var")
            slots = added(
                f"{level} * {schedule.threads * schedule.depth} + thread_id.x",
                *tile.counting(Along.DEPTH, schedule.threads),
            )
            slots = tile.spread(slots, along & ~Along.VECTOR, True)
            with text.block(f"while {self.turn} >> {level} & 1 == 1"):
                waiting = f"{counter}.load<{tile.vector}>({slots}, 0)" if tile.vector > 1 else f"{counter}[{slots}]"
                combining.assign([total], combining.pair([tile.let("waiting", Value(waiting))], [total]))
                text.line(f"{level} += 1;")
            with text.block(f"if {self.turn} + 1 < {self.turns}"):
                kept = total if slots.along or len(tile.sizes) < 2 else f"reshape<{tile.vector}>({total})"
                text.line(
                    f"{counter}.store({slots}, 0, {kept});" if tile.vector > 1 else f"{counter}[{slots}] = {total};"
                )
        with text.block(f"if {self.turn} + 1 == {self.turns}"), values.scope():
            values.coordinates[0] = self.unit
            is_real = f"{self.unit} * {schedule.height * schedule.turns} < {self.rows}"
            values.known[store.value] = total
            values.store(store, both(is_real, self.inside))

    def _declare_counter(self, store: Store) -> str:
        assert isinstance(store.target, Access)
        name, schedule, vector = self.text.name("counter"), self.schedule, self.tile.vector
        slots = (schedule.turns.bit_length() - 1) * schedule.threads * schedule.depth
        self.text.line(f"shared {name}: {store.value.type}[{slots}{f', {vector}' * (vector > 1)}];")
        return name
