"""What a block of a split scan does at the board: it publishes its entry, and reads those that come before it.

Each set bit of its chunk's number stands for a run of earlier chunks, whose total goes to that bit's slot of `lefts`.
"""

from __future__ import annotations

from reducegen.fusion.schedules.boards import Board, LiveBoard, rows_in_a_strip
from reducegen.fusion.schedules.strips import Strip
from reducegen.fusion.schedules.tiles import Value, added, times
from reducegen.fusion.schedules.totals import Parts, chosen
from reducegen.ir.types import I64


class LookBack:
    def __init__(self, strip: Strip, board: Board, chunk: Value, only_publishes: bool) -> None:
        self.strip, self.board, self.text, self.combining = strip, board, strip.text, strip.combining
        self.number = self.text.let("number", f"i32({chunk})")
        self.cells = self.text.scalar("cells", I64, board.cells)
        self.own = self.text.let("own", f"i64({strip.number}) * {rows_in_a_strip(strip.schedule)} + {strip.cell}")
        self.bits = 8 if board.chunks <= 1 << 8 else 16 if board.chunks <= 1 << 16 else 31
        self.lefts = [] if only_publishes else strip.shared("lefts", self.bits)
        self.radix = strip.schedule.lanes if isinstance(board, LiveBoard) and strip.is_along else 2
        self.width, self.known = self.radix.bit_length() - 1, "0"  # in bits: of a digit, and of those that are read

    def publish(self, totals: Parts) -> None:
        """The last share has the chunk's totals. If the chunk ends a run, it first needs the others of the run."""
        text, strip, width = self.text, self.strip, self.width
        if isinstance(self.board, LiveBoard):
            ones = f"i32(trailing_zeros(~{self.number}))"
            self.known = text.let("ended", ones if width == 1 else f"{ones} / {width} * {width}")
        with text.block(f"if {strip.share} == {strip.schedule.shares - 1}"):
            if isinstance(self.board, LiveBoard):
                low = text.name("low")
                with text.block(f"for {low} in range(0, {self.known}, {width})"):
                    self.combining.assign(totals, self._read_digit(low, totals))
            with strip.in_first_lane():
                self.board.write(text, self._entry(self.number), totals)

    def extend(self, prefixes: Parts) -> None:
        """Puts all the earlier chunks on their left. The shares read a digit each."""
        text, strip, width, low = self.text, self.strip, self.width, self.text.name("low")
        first, step = added(self.known, times(strip.share, width)), width * strip.schedule.shares
        with (
            text.block(f"for {low} in range({first}, {self.bits}, {step})"),
            text.block(f"if {self.number} >> {low} & {self.radix - 1} != 0"),
        ):
            self._read_digit(low, None)
        text.line("block.barrier();")
        rest = text.let("rest", self.number, "var")
        with text.block(f"while {rest} != 0"):
            lefts = strip.slots(self.lefts, f"trailing_zeros({rest})")
            self.combining.assign(prefixes, self.combining.pair(lefts, prefixes))
            text.line(f"{rest} &= {rest} - 1;")

    def _read_digit(self, low: str, totals: Parts | None) -> Parts:
        """Fills its bits' slots. Given the totals of the run that the chunk ends, it gives those of the next longer."""
        text, strip, combining, lane = self.text, self.strip, self.combining, self.strip.lane
        if self.radix == 2:
            runs = combining.let("run", self.board.read(text, self._entry(f"({self.number} >> {low} << {low}) - 1")))
            with strip.in_first_lane():
                combining.assign(strip.slots(self.lefts, low), runs)
            return combining.pair(runs, totals) if totals else []
        digit = text.let("digit", f"{self.number} >> {low} & {self.radix - 1}")
        empty = [Value(f"broadcast<{strip.schedule.height}, 1, 1>({part})") for part in combining.identity]
        runs = combining.let("run", totals or empty, "var")
        with text.block(f"if {lane} < {digit}"):
            last = f"((({self.number} >> {low}) - {digit} + {lane} + 1) << {low}) - 1"
            combining.assign(runs, self.board.read(text, self._entry(last)))
        for half in (1 << bit for bit in range(self.width)):
            others = combining.let("other", [Value(f"subgroup.shuffle_xor({part}, {half})") for part in runs])
            ends_a_pair = f"{lane} & {2 * half - 1} == {2 * half - 1}"
            combining.assign(runs, chosen(ends_a_pair, combining.pair(others, runs), runs))
        bit = text.let("bit", f"i32(trailing_zeros({lane} + 1))")
        with text.block(f"if {digit} >> {bit} == ({lane} + 1) >> {bit}"):
            combining.assign(strip.slots(self.lefts, f"{low} + {bit}"), runs)
        return [Value(f"subgroup.shuffle({part}, {self.radix - 1})") for part in runs]

    def _entry(self, number: str) -> str:
        return self.text.let("entry", f"i64({number}) * {self.cells} + {self.own}")
