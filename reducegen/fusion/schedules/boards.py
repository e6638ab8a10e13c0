"""How the blocks of a split scan get the totals of the chunks before theirs.

A board is a Fenwick tree. Entry c holds the total of the aligned run of chunks that ends at c, so a chunk reads one
entry for each set bit of its number:

    entry     0    1      2    3      4    5      6
    chunks    0    0..1   2    0..3   4    4..5   6       chunk 7 reads 6, 5 and 3

Each entry waits for another, so the chain of waits is as long as the bits are many. Where a subgroup's lanes are free
to read an entry each, a live board has the subgroup's size for its radix instead of 2: with 32, entries 0 to 30 hold
one chunk each, and entry 31 holds 0..31. The lanes then work out the same runs.

An entry has a cell for each row of each strip.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.graph.sizes import Int, ceil_div, value_of
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule
from reducegen.fusion.schedules.text import Text
from reducegen.fusion.schedules.tiles import Tile, Value
from reducegen.fusion.schedules.totals import Combinings, Parts
from reducegen.ir.types import BOOL, F32, I32, I64, U32, U64, Scalar

_FLAG = "0x100000000"
_TREE_THREADS = 64
_SECTOR_BYTES = 32
MANY_ROWS = 1024  # more than run at once, so the earlier blocks of a row have ended


def rows_in_a_strip(schedule: Schedule) -> int:
    return schedule.height if schedule.kind == "rows" else schedule.lanes * schedule.vector


class Board(ABC):
    def __init__(self, nest: Nest, schedule: Schedule) -> None:
        self.nest, self.schedule, self.chunks = nest, schedule, schedule.chunks(nest.length)
        self.types = [part.type for reduction in nest.group.reductions for part in reduction.combiner.identity]
        self.cells: Int = ceil_div(nest.rows, rows_in_a_strip(schedule)) * rows_in_a_strip(schedule)  # in an entry

    @abstractmethod
    def read(self, text: Text, at: str) -> Parts:
        """`at` is an i64 array, with an element for each of the thread's rows."""

    @abstractmethod
    def write(self, text: Text, at: str, parts: Parts) -> None: ...


class LiveBoard(Board):
    """Filled as the scan goes. Each 32 bits travel beside a flag in one atomic, so that no fence is needed.

    Parts that are all f32 or bool need no flag, as each has a code that is never zero. That changes one NaN's payload.

    It starts as zeros. Its first word hands out the blocks' numbers, so that each waits only for started ones.
    """

    def __init__(self, nest: Nest, schedule: Schedule) -> None:
        super().__init__(nest, schedule)
        self.count = sum(1 + (type.bits > 32) for type in self.types)
        self.has_flags = not {*self.types} <= {F32, BOOL}
        word = U64 if self.has_flags else U32
        # A store to a sector that other blocks poll is slow, so a cell that is polled has its own.
        is_polled = schedule.kind == "rows" and nest.rows < MANY_ROWS
        self.pitch = max(self.count, _SECTOR_BYTES // word.bytes * is_polled)
        self.words = Buffer("board", word, self.chunks * self.cells * self.pitch + 1, is_updated=True)

    def ticket(self, text: Text) -> str:
        ticket = text.name("ticket")
        text.line(f"shared {ticket}: i32[1];")
        text.line(f"if thread_id.x == 0 {{ {ticket}[0] = i32(atomic_add({self._name(text)}[0], 1)); }}")
        text.line("block.barrier();")
        return f"{ticket}[0]"

    def read(self, text: Text, at: str) -> Parts:
        places = text.let("places", f"[{', '.join(self._place(at, word) for word in range(self.count))}]")
        words = text.let("words", load := f"atomic_load({self._name(text)}[{places}])", "var")
        text.line(f"while thread.reduce_or(reshape<-1>({words} == 0)) {{ {words} = {load}; }}")
        each = (f"{words}[{word}]" for word in range(self.count))
        return [Value(self._decoded(each, type)) for type in self.types]

    def write(self, text: Text, at: str, parts: Parts) -> None:
        words = [word for part, type in zip(parts, self.types, strict=True) for word in self._encoded(part, type)]
        for number, word in enumerate(words):
            text.line(f"atomic_store({self._name(text)}[{self._place(at, number)}], {word});")

    def _encoded(self, part: Value, type: Scalar) -> list[str]:
        bits = f"bitcast({part}, u{type.bits})" if type.is_float or type.bits > 32 else part
        if not self.has_flags:
            return [f"u32({part}) + 1" if type is BOOL else f"max(~{bits}, 1)"]
        return [f"{half} | {_FLAG}" for half in [f"{bits} >> 32"] * (type.bits > 32) + [f"u64(u32({bits}))"]]

    def _decoded(self, words: Iterator[str], type: Scalar) -> str:
        if not self.has_flags:
            return f"{next(words)} > 1" if type is BOOL else f"bitcast(~{next(words)}, f32)"
        if type.bits > 32:
            return f"bitcast({next(words)} << 32 | u64(u32({next(words)})), {type})"
        bits = f"u32({next(words)})"
        return f"bitcast({bits}, {type})" if type.is_float else f"{bits} != 0" if type is BOOL else f"{type}({bits})"

    def _place(self, at: str, word: int) -> str:
        return f"{at} * {self.pitch} + {word + 1}" if self.pitch > 1 else f"{at} + 1"

    def _name(self, text: Text) -> str:
        return text.array(self.words, 1, is_written=True)


class StoredBoard(Board):
    """For a target on which blocks may not wait. One launch writes each chunk's total, and the next makes the tree."""

    REASON = "blocks cannot wait for each other on this target"

    def __init__(self, nest: Nest, schedule: Schedule) -> None:
        super().__init__(nest, schedule)
        self.buffers = [Buffer("board", type, self.chunks * self.cells, is_updated=True) for type in self.types]
        self.bytes = sum(value_of(buffer.size) * buffer.element.bytes for buffer in self.buffers)

    def read(self, text: Text, at: str) -> Parts:
        return [Value(f"{text.array(buffer, 1)}[{at}]") for buffer in self.buffers]

    def write(self, text: Text, at: str, parts: Parts) -> None:
        for buffer, part in zip(self.buffers, parts, strict=True):
            text.line(f"{text.array(buffer, 1, is_written=True)}[{at}] = {part};")

    def write_tree(self, name: str, text: Text, machine: Machine) -> str:
        """A block for each cell."""
        combining = Combinings(self.nest, Tile(self.schedule, text, I32))
        for buffer in self.buffers:
            text.array(buffer, 1, is_written=True)
        chunks, blocks = text.scalar("chunks", I64, self.chunks), text.scalar("blocks", I64, self.cells)
        cell = text.let("cell", "i64(block_id.y) * grid_dim.x + block_id.x")
        text.line(f"if {cell} >= {blocks} {{ return; }}")
        half, last = text.let("half", "i64(1)", "var"), text.name("last")
        with text.block(f"while 2 * {half} <= {chunks}"):
            with text.block(
                f"for {last} in range(2 * {half} * (thread_id.x + 1) - 1, {chunks}, 2 * {half} * {_TREE_THREADS})"
            ):
                left, right = (text.let("at", f"{entry} * {blocks} + {cell}") for entry in (f"({last} - {half})", last))
                self.write(text, right, combining.pair(self.read(text, left), self.read(text, right)))
            text.line("block.barrier();")
            text.line(f"{half} *= 2;")
        grid = f"min({blocks}, {machine.largest_grid}), ceil_div({blocks}, {machine.largest_grid})"
        return text.kernel(name, "Makes a Fenwick tree of the chunks' totals.", f"grid({grid}) block({_TREE_THREADS})")
