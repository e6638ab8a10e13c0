"""For a float reduction over several axes, where memory runs along one that is not the last.

A row is then a stack of lines, and neighbours in memory are in neighbouring lines. So the lanes take a line each, and
each thread reduces one aligned run. Runs start at another place in each line. To keep the loads coalesced, a thread
holds its run rotated, so that every lane's register k is from a place that is k modulo the depth:

    lines of 7, depth 4        line 0    line 1    line 2
    the first run's places     0 1 2 3   1 2 3 4   2 3 4 5
    in the registers           0 1 2 3   4 1 2 3   4 5 2 3

A tree over a rotated run needs only to know, at each level, whether the rotation is odd.
"""

from __future__ import annotations

from reducegen.fusion.graph.sizes import ceil_div, product
from reducegen.fusion.schedules.columns import ColumnWriter
from reducegen.fusion.schedules.tiles import Along, Value, added, both, times
from reducegen.fusion.schedules.totals import Combining, Parts
from reducegen.fusion.schedules.writer import Place


class StaggeredWriter(ColumnWriter):
    """Its tile has a depth alone, which no line may be shorter than. A block's layers take neighbouring runs."""

    def locate(self, block: str) -> Place:
        nest, tile, text, depth = self.nest, self.tile, self.text, self.schedule.depth
        self.split_block()
        layers, cut = self.schedule.threads // self.schedule.lanes, nest.stacked
        lines, period = (product(d.size for d in part) for part in (nest.reduced[:cut], nest.reduced[cut:]))
        count = ceil_div(period, depth * layers) * self.row_count * lines
        wanted = tile.let("wanted", added(times(block, self.schedule.lanes), self.lane))
        if 0 < nest.step(nest.kept) < nest.step(nest.reduced[:cut]):
            stretch, line, row = tile.coordinates("k", wanted, [count, lines, self.row_count])
        else:
            stretch, row, line = tile.coordinates("k", wanted, [count, self.row_count, lines])
        line_length = tile.size("line_length", period)
        start = text.let("line_start", f"{line} * {line_length}")
        self.rotation = text.let("rotation", f"i32(-{start} & {depth - 1})")
        run = text.let("run", added(f"({start} + {depth - 1}) / {depth}", times(stretch, layers), self.layer).text)
        exists = both(f"{wanted} < {tile.size('units', count)}", f"{run} * {depth} < {start} + {line_length}")
        offsets = tile.let("offsets", Value(f"(arange<{depth}>() - {self.rotation}) & {depth - 1}", Along.DEPTH))
        return Place(
            ceil_div(count, self.schedule.lanes),
            self.coordinates_of(row),
            is_real := tile.let("is_real", exists),
            Value(run),
            Value(f"where({is_real}, {run}, {tile.size('chunks', self.chunks)})"),
            Value("0"),
            offsets,
            None,
        )

    def in_tile(self, combining: Combining, parts: Parts, inside: Value) -> Parts:
        if not combining.is_ordered:
            return super().in_tile(combining, parts, inside)
        parts = [self.tile.let("terms", part) for part in combining.masked(parts, inside)]
        for level in range(self.schedule.depth.bit_length() - 1):
            is_odd, last = f"{self.rotation} & {1 << level} != 0", (self.schedule.depth >> level + 1) - 1
            halves = [(f"{part}[0::2]", f"{part}[1::2]", self._next_evens(part, last)) for part in parts]
            if combining.is_plain:  # it commutes
                ((evens, odds, following),) = halves
                left, right = [Value(odds)], [Value(f"where({is_odd}, {following}, {evens})")]
            else:
                left = [Value(f"where({is_odd}, {odds}, {evens})") for evens, odds, _ in halves]
                right = [Value(f"where({is_odd}, {following}, {odds})") for _, odds, following in halves]
            parts = combining.let(combining.pair(left, right), Along.DEPTH)
        return [Value(f"{part}[0]") for part in parts]

    def _next_evens(self, part: Value, last: int) -> str:
        """What follows each odd register, around the end."""
        if not last:
            return f"{part}[0::2]"
        following = self.text.let("following", f"broadcast<{last + 1}>({part}[0])", "var")
        self.text.line(f"{following}[:{last}] = {part}[2::2];")
        return following
