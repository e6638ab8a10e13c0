"""Threads go along the rows: for rows whose elements are neighbours in memory.

The lanes take vectors in turn, so that each load is coalesced at any alignment. The tree needs each lane to hold a run
of neighbours instead. A butterfly that halves the tile at each step gets there in one shuffle for each vector:

    4 lanes, depth 2       lane 0   lane 1   lane 2   lane 3
    loaded                 x0 x4    x1 x5    x2 x6    x3 x7
    after shuffle_xor 1    x0+x1    x4+x5    x2+x3    x6+x7
    put in order           x0+x1    x2+x3    x4+x5    x6+x7
"""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.fusion.graph.sizes import ceil_div, power_of_two_from
from reducegen.fusion.schedules.kernel import KernelWriter
from reducegen.fusion.schedules.tiles import Along, Value, added, joined, times
from reducegen.fusion.schedules.totals import Combining, Parts
from reducegen.fusion.schedules.writer import Place


class RowWriter(KernelWriter):
    def locate(self, block: str) -> Place:
        schedule, tile, size = self.schedule, self.tile, self.machine.target.subgroup_size
        side_by_side = size // schedule.lanes
        member = "0" if schedule.lanes == 1 else "subgroup.lane"
        self.member = self.text.let("member", f"{member} % {schedule.lanes}") if 1 < schedule.lanes < size else member
        together = schedule.height * side_by_side * max(schedule.turns, 1)  # rows
        units = ceil_div(self.row_count, together)
        if schedule.blocks > 1:
            unit, share = (
                Value(f"{block} / {schedule.blocks}"),
                added(times(f"{block} % {schedule.blocks}", schedule.shares), "subgroup.id"),
            )
            blocks = units * self.chunks * schedule.blocks
        elif schedule.shares > 1:
            unit, share, blocks = Value(block), Value("subgroup.id"), units * self.chunks
        else:
            subgroups = schedule.threads // size
            unit, share = added(times(block, subgroups), "subgroup.id"), Value("0")
            blocks = ceil_div(units * self.chunks, subgroups)
        unit, chunk, exists = tile.let("unit", unit), Value("0"), ""
        if self.chunks != 1 and 0 < self.nest.step(self.nest.kept) < self.nest.step(self.nest.reduced):
            chunk, unit = tile.divide(("chunk", "unit"), unit, units, "units")  # neighbouring rows share cache lines
            exists = f" & ({chunk} < {tile.size('chunks', self.chunks)})"
        elif self.chunks != 1:
            unit, chunk = tile.divide(("unit", "chunk"), unit, self.chunks, "chunks")
        beside = f"subgroup.lane / {schedule.lanes}" if side_by_side > 1 else "0"
        wanted = added(times(unit, together), *tile.counting(Along.HEIGHT, side_by_side), beside)
        wanted, rows = tile.let("wanted", wanted), tile.size("rows", self.row_count)
        self.unit, self.rows = unit, rows
        share = added(times(chunk, schedule.shares * schedule.blocks), share)
        leader = "thread_id.x == 0" if schedule.shares * schedule.blocks > 1 else f"{self.member} == 0"
        apart = schedule.vector // tile.vector  # the steps from one lane's first to the next one's
        return Place(
            blocks,
            self.coordinates_of(tile.let("row", Value(f"min({wanted}, {rows} - 1)", wanted.along))),
            tile.let(
                "is_real", Value(f"({wanted} < {rows}){exists}" if exists else f"{wanted} < {rows}", wanted.along)
            ),
            chunk,
            share,
            times(self.member, apart),
            added(*tile.counting(Along.DEPTH, schedule.lanes * apart), *tile.counting(Along.VECTOR) * (apart > 1)),
            None
            if schedule.lanes == 1
            else leader + f" && block_id.x % {schedule.blocks} == 0" * (schedule.blocks > 1),
        )

    def in_tile(self, combining: Combining, parts: Parts, inside: Value) -> Parts:
        if not combining.combiner.is_builtin or len(parts) == 1:
            if self.schedule.is_ragged:
                parts = combining.in_thread(combining.masked(parts, inside), Along.VECTOR)
            else:
                parts = combining.masked(combining.in_thread(parts, Along.VECTOR), self.tile.widened(inside))
            if combining.is_ordered and self.schedule.lanes > 1 and self.schedule.depth > 1:
                return self._transposed(combining, parts)
            return combining.in_thread(parts, Along.DEPTH)
        return combining.in_thread(parts, Along.DEPTH | Along.VECTOR)

    def _transposed(self, combining: Combining, parts: Parts) -> Parts:
        lanes, count, text = self.schedule.lanes, self.schedule.depth, self.text
        depth = power_of_two_from(count)
        parts = [self.tile.let("terms", part) for part in parts]
        before, along = ":, " * (Along.HEIGHT in self.tile.sizes), joined(parts)
        for bit in (1 << at for at in range(depth.bit_length() - 1)):
            parts, count = (
                [self._padded(count, *pair) for pair in zip(parts, combining.identity, strict=True)],
                (count + 1) // 2,
            )
            is_upper = f"subgroup.lane & {bit} != 0"
            halves = [(f"{part}[{before}0::2]", f"{part}[{before}1::2]") for part in parts]
            sent = (f"subgroup.shuffle_xor(where({is_upper}, {even}, {odd}), {bit})" for even, odd in halves)
            got = [text.let("other", shuffle) for shuffle in sent]
            if combining.is_plain:  # it commutes
                left, right = [Value(f"where({is_upper}, {odd}, {even})") for even, odd in halves], [Value(got[0])]
            else:
                left = [
                    Value(f"where({is_upper}, {other}, {even})") for (even, _), other in zip(halves, got, strict=True)
                ]
                right = [
                    Value(f"where({is_upper}, {odd}, {other})") for (_, odd), other in zip(halves, got, strict=True)
                ]
            parts = combining.let(combining.pair(left, right), along)
        along &= ~Along.DEPTH
        parts = parts if along else [Value(f"{part}[{', '.join('0' for _ in self.tile.sizes)}]") for part in parts]
        if depth == lanes:
            return [Value(part.text, along) for part in parts]
        ratio, base = lanes // depth, f"subgroup.lane - {self.member} + " * (self.member != "subgroup.lane")
        source = f"{base}{self.member} % {ratio} * {depth} + {self.member} / {ratio}"
        return [self.tile.let("in_order", Value(f"subgroup.shuffle({part}, {source})", along)) for part in parts]

    def _padded(self, count: int, part: Value, identity: Value) -> Value:
        """To an even count along the depth."""
        if count % 2 == 0:
            return part
        height, vector = f"{self.schedule.height}, " * (self.schedule.height > 1), ", 1" * (self.schedule.vector > 1)
        padded = self.text.let("padded", f"broadcast<{height}{count + 1}{vector}>({identity})", "var")
        self.text.line(f"{padded}[{':, ' * bool(height)}:{count}] = {part};")
        return Value(padded, part.along)

    def in_round(self, combining: Combining, parts: Parts) -> Parts:
        return self._in_lanes(combining, parts) if combining.is_ordered else parts

    def _in_lanes(self, combining: Combining, parts: Parts) -> Parts:
        lanes = self.schedule.lanes
        rest = f", {lanes.bit_length() - 1}" * (lanes < self.machine.target.subgroup_size)
        return combining.collective("subgroup", parts, rest) if lanes > 1 else parts

    def in_team(self, totals: Sequence[tuple[Combining, Parts]], is_for_all: bool) -> list[Parts]:
        schedule, results = self.schedule, []
        for combining, parts in totals:
            is_in_all_lanes = combining.is_ordered and schedule.rounds is not None
            if schedule.shares * schedule.blocks == 1:
                results.append(parts if is_in_all_lanes else self._in_lanes(combining, parts))
                continue
            parts = combining.only(parts, Value("subgroup.lane == 0")) if is_in_all_lanes else parts
            results.append(combining.collective("cluster" if schedule.blocks > 1 else "block", parts))
        return results
