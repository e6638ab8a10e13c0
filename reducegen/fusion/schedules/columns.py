"""Threads go across the rows: for reductions down the columns of an array, for very short rows, and for maps.

Each thread reduces a run of its own, with no shuffle. The layers of a block take one share each, and meet in shared
memory. Chunks and rows are numbered together, so that even a few columns fill every lane:

    3 columns, lanes 0 to 7    a b c   a b c   a b
    chunk                      0 0 0   1 1 1   2 2
"""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.fusion.graph.sizes import ceil_div
from reducegen.fusion.schedules.kernel import KernelWriter
from reducegen.fusion.schedules.tiles import Along, Value, added, times
from reducegen.fusion.schedules.totals import Combining, Parts
from reducegen.fusion.schedules.writer import Place


class ColumnWriter(KernelWriter):
    def split_block(self) -> None:
        self.lane, self.layer = "thread_id.x", "0"
        if self.schedule.lanes < self.schedule.threads:
            self.lane = self.text.let("lane", f"thread_id.x % {self.schedule.lanes}")
            self.layer = self.text.let("layer", f"thread_id.x / {self.schedule.lanes}")

    def locate(self, block: str) -> Place:
        schedule, tile = self.schedule, self.tile
        self.split_block()
        count, each = self.row_count * self.chunks, schedule.lanes * schedule.height
        wanted = tile.let("wanted", added(times(block, each), *tile.counting(Along.HEIGHT, schedule.lanes), self.lane))
        limit = tile.size("units" if self.chunks != 1 else "rows", count)
        row, chunk = tile.let("row", Value(f"min({wanted}, {limit} - 1)", wanted.along)), Value("0")
        if self.chunks != 1:
            chunk, row = tile.divide(("chunk", "row"), row, self.row_count, "rows")
        return Place(
            ceil_div(count, each),
            self.coordinates_of(row),
            tile.let("is_real", Value(f"{wanted} < {limit}", wanted.along)),
            chunk,
            added(times(chunk, schedule.shares), self.layer),
            Value("0"),
            added(*tile.counting(Along.DEPTH)),
            f"{self.layer} == 0" if schedule.shares > 1 else None,
        )

    def in_tile(self, combining: Combining, parts: Parts, inside: Value) -> Parts:
        return combining.in_thread(combining.masked(parts, self.tile.widened(inside)), Along.DEPTH)

    def in_team(self, totals: Sequence[tuple[Combining, Parts]], is_for_all: bool) -> list[Parts]:
        schedule, tile, text = self.schedule, self.tile, self.text
        if schedule.shares == 1:
            return [parts for _, parts in totals]
        # A layer's slots lie where the tile has its depth, and each element of a vector has a plane of its own.
        planes = [times(plane, schedule.threads) for plane in tile.counting(Along.VECTOR)]
        own, first = (tile.let("slot", added(thread, *planes)) for thread in ("thread_id.x", self.lane))
        layers = f"arange<{schedule.shares}>()"
        layers = f"reshape<{schedule.shares}, 1>({layers})" if planes else layers
        every = added(times(layers, schedule.lanes), f"reshape<{schedule.vector}>({first})" if planes else first)
        boards = []
        for combining, parts in totals:
            boards.append([text.name("board") for _ in parts])
            for board, part, like in zip(boards[-1], parts, combining.combiner.identity, strict=True):
                text.line(f"shared {board}: {like.type}[{schedule.threads * schedule.vector}];")
                text.line(f"{board}[{own}] = {part};")
        results = [combining.variables(combining.wish, self.of_row) for combining, _ in totals]
        text.line("block.barrier();")
        with text.block(f"if {self.layer} == 0"):
            slots = text.let("slots", every.text)
            for (combining, _), names, variables in zip(totals, boards, results, strict=True):
                parts = combining.over([Value(f"{board}[{slots}]") for board in names], ", axis=0", self.of_row)
                for board, variable, part in zip(names, variables, parts, strict=True):
                    shaped = f"reshape<{tile.shape(self.of_row)}>({part})" if planes else part
                    text.line(f"{f'{board}[{own}]' if is_for_all else variable} = {shaped};")
        if is_for_all:
            text.line("block.barrier();")
            for names, variables in zip(boards, results, strict=True):
                for board, variable in zip(names, variables, strict=True):
                    text.line(f"{variable} = {board}[{first}];")
        return results
