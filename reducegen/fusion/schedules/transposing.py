"""As `columns`, for a result whose memory runs along another axis than the input's.

A block takes a patch of the rows. It reads them in the input's order, and each result crosses a board in shared
memory, so that it is written in the result's order:

    a patch of 3 by 2      read by thread    written by thread
    input's memory ->      0  1  2           0  2  4
                           3  4  5           1  3  5
"""

from __future__ import annotations

from reducegen.fusion.graph.nodes import Access
from reducegen.fusion.graph.sizes import ceil_div, product
from reducegen.fusion.groups import Store
from reducegen.fusion.schedules.columns import ColumnWriter
from reducegen.fusion.schedules.scalars import enclosed
from reducegen.fusion.schedules.tiles import Along, Value, added, both, times
from reducegen.fusion.schedules.writer import Place


class TransposingWriter(ColumnWriter):
    """A row must fit in one block, and in its registers if each element has a result. It has no vectors."""

    def locate(self, block: str) -> Place:
        schedule, tile, (wide, tall) = self.schedule, self.tile, self.schedule.patch
        self.split_block()
        self.down = self.nest.fastest_written if tall > 1 else None
        self.others = [dimension.size for dimension in self.nest.kept if dimension is not self.down]
        patches = ceil_div(product(self.others), wide), ceil_div(self.down.size, tall) if self.down else 1
        if patches[1] == 1:
            across, down = Value(block), Value("0")
        elif patches[0] < patches[1]:  # neighbouring patches share cache lines, so both kinds should run close in time
            down, across = tile.coordinates("patch", Value(block), patches[::-1])
        else:
            across, down = tile.coordinates("patch", Value(block), patches)
        self.corner = tile.let("west", times(across, wide)), tile.let("north", times(down, tall)) if self.down else down
        self.slot = tile.let("slot", added(self.lane, *tile.counting(Along.HEIGHT, schedule.lanes)))
        self.cell = self._divided(self.slot, wide, schedule.lanes * schedule.height)[::-1]
        coordinates, is_real = self._rows(*self.cell, is_clamped=True)
        return Place(
            product(patches),
            coordinates,
            is_real,
            Value("0"),
            Value(self.layer),
            Value("0"),
            added(*tile.counting(Along.DEPTH)),
            f"{self.layer} == 0" if schedule.shares > 1 else None,
        )

    def _divided(self, number: Value, divisor: int, count: int) -> tuple[Value, Value]:
        """The quotient and the remainder of a number below the count."""
        if divisor == 1 or count <= divisor:
            return (number, Value("0")) if divisor == 1 else (Value("0"), number)
        whole, rest = (Value(f"i32(u32({number}) {sign} {divisor})", number.along) for sign in "/%")
        return self.tile.let("whole", whole), self.tile.let("rest", rest)

    def _rows(self, across: Value, down: Value, is_clamped: bool) -> tuple[list[Value], Value]:
        """The coordinates of cells of the patch, and whether those exist."""
        tile, checks = self.tile, [self._is_in_patch(across, down)]

        def located(corner: Value, cell: Value, size: str) -> Value:
            wanted = tile.let("wanted", added(corner, cell))
            checks.append(Value(f"{wanted} < {size}", wanted.along))
            return tile.let("row", Value(f"min({wanted}, {size} - 1)", wanted.along)) if is_clamped else wanted

        found = tile.coordinates(
            "i", located(self.corner[0], across, tile.size("width", product(self.others))), self.others
        )
        if self.down:
            at = next(at for at, dimension in enumerate(self.nest.kept) if dimension is self.down)
            found.insert(at, located(self.corner[1], down, tile.size("height", self.down.size)))
        return found, tile.let("is_real", both(*checks))

    def _is_in_patch(self, across: Value, down: Value) -> Value:
        wide, tall = self.schedule.patch
        if wide * tall == self.schedule.lanes * self.schedule.height:
            return Value("true")
        return both(Value(f"{across} < {wide}", across.along), Value(f"{down} < {tall}", down.along))

    def store(self, store: Store, mask: Value) -> None:
        schedule, tile, values, (wide, tall) = self.schedule, self.tile, self.values, self.schedule.patch
        is_along = not store.is_per_row and self.nest.writes_along_rows
        if not isinstance(store.target, Access) or (store.is_per_row and schedule.shares > 1):
            return super().store(store, mask)
        if tall == 1 and not is_along:
            return super().store(store, mask)
        length = 1 if store.is_per_row else schedule.shares * schedule.depth
        own_step = added(times(self.layer, schedule.depth), self.place.offsets) if length > 1 else Value("0")
        pitch = tall * length | 1  # odd, so that the lanes write to different banks

        def index(across: Value, down: Value, step: Value) -> Value:
            inner = added(times(down, length), step) if is_along else added(times(step, tall), down)
            return added(times(across, pitch), inner)

        board, value = self.text.name("board"), values.of(store.value)
        self.text.line(f"shared {board}: {store.value.type}[{wide * pitch}];")
        self.text.line(
            f"{board}.scatter({index(*self.cell, own_step)}, {value}, where={self._is_in_patch(*self.cell)});"
        )
        self.text.line("block.barrier();")
        slot, step, cells = self.slot, own_step, schedule.lanes * schedule.height
        if is_along:
            heights = tile.counting(Along.HEIGHT, schedule.threads * schedule.depth)
            number = tile.let("number", added("thread_id.x", *heights, *tile.counting(Along.DEPTH, schedule.threads)))
            slot, step = self._divided(number, length, cells * length)
        across, down = self._divided(slot, tall, cells)
        with values.scope():
            values.offsets, values.wrapped = Value("0"), None
            values.coordinates, mask = self._rows(across, down, is_clamped=False)
            if self.nest.reduced and not store.is_per_row:
                values.coordinates += tile.coordinates("j", step, values.sizes(self.nest.reduced))
                mask = both(mask, Value(f"{enclosed(step.text)} < {self.length}", step.along))
            at = index(across, down, step)
            at = at if wide * tall == cells else Value(f"min({at}, {(wide - 1) * pitch + tall * length - 1})", at.along)
            values.known[store.value] = Value(f"{board}[{at}]", at.along)
            return values.store(store, mask)
