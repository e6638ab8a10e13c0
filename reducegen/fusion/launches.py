"""Turns groups into launches: chooses each one's schedule, splits it if that asks for it, and writes its kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reducegen.fusion import choose
from reducegen.fusion.choose.traits import is_large, writes_elements
from reducegen.fusion.crossing import crossed
from reducegen.fusion.graph.layouts import Layout
from reducegen.fusion.graph.nodes import Access, Buffer, Gather, Node, Total, access, buffers_in, constant, walk
from reducegen.fusion.graph.sizes import Int, value_of
from reducegen.fusion.groups import Group, Store, along_rows, import_totals, partition
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.boards import LiveBoard, StoredBoard
from reducegen.fusion.schedules.columns import ColumnWriter
from reducegen.fusion.schedules.crossing import CrossingWriter
from reducegen.fusion.schedules.kernel import KernelWriter, Partials
from reducegen.fusion.schedules.rows import RowWriter
from reducegen.fusion.schedules.scans import ScanWriter
from reducegen.fusion.schedules.schedule import Machine, Schedule
from reducegen.fusion.schedules.staggered import StaggeredWriter
from reducegen.fusion.schedules.text import Text
from reducegen.fusion.schedules.transposing import TransposingWriter
from reducegen.fusion.schedules.writer import TileWriter
from reducegen.fusion.windows import halves_to_fit
from reducegen.ir.types import I64

_WRITERS: dict[str, Callable[..., KernelWriter]] = {
    "rows": RowWriter,
    "columns": ColumnWriter,
    "transposing": TransposingWriter,
    "staggered": StaggeredWriter,
}
_MANY_ROWS = 2048  # from here, partial totals lie so that the next launch goes across the rows


@dataclass(frozen=True, eq=False)
class Launch:
    name: str
    kernel: str
    text: Text  # has its parameters, and the functions that it calls
    blocks: Int
    explanation: dict[str, Any]
    may_start_early: bool = True

    @property
    def source(self) -> str:
        return source_of([self])

    @property
    def sizes(self) -> dict[str, int]:
        """The kernel's dimensions, in the call that it was planned for."""
        return {f"{array.name}_size": value_of(array.size) for array in self.text.arrays.values()}


def source_of(launches: Sequence[Launch]) -> str:
    functions = {name: text for launch in launches for name, text in launch.text.functions.items()}
    return "\n".join([*functions.values(), *(launch.kernel for launch in launches)])


def schedule_groups(name: Callable[[None], str], groups: Sequence[Group], machine: Machine) -> list[Launch]:
    """It works from the last group back, since a group asks earlier ones for the totals that it needs."""
    waiting, temporaries = list(groups), dict[Node, Buffer]()
    steps: list[tuple[Nest, Schedule, Partials | None]] = []
    partials: dict[Group, Partials] = {}
    splits: dict[Group, Schedule] = {}
    while waiting:
        group = waiting.pop()
        if group not in splits and (found := crossed(group, waiting, machine)):
            waiting.remove(found.replaced)
            waiting += [found.first, found.last]
            splits[found.first] = found.schedule
            continue
        import_totals(group, waiting, temporaries)
        if machine.largest_buffer and group not in splits and (halves := halves_to_fit(group, machine.largest_buffer)):
            waiting += halves
            continue
        nest = Nest(group)
        schedule = splits.get(group) or choose.choose(nest, machine)
        chunks = schedule.chunks(nest.length)
        if group.is_scan:
            steps.append((nest, schedule, None))
        elif (
            len(passes := group.passes()) > 1
            and group not in splits
            and (chunks != 1 or choose.scatters_its_result(schedule, nest))
        ):
            waiting += passes
        elif chunks == 1 or not group.reductions or group in splits:
            steps.append((nest, schedule, partials.get(group)))
        else:
            first, last, partials[first] = _split(group, chunks)
            splits[first] = schedule
            waiting += [first, last]
    launches, was_backwards = [], dict[object, bool]()
    for nest, schedule, totals in reversed(steps):
        if nest.group.is_scan:
            launches += _scan_launches(name, nest, schedule, machine)
            continue
        # A launch that reads an array again starts at the end, which the cache still holds.
        source = nest.largest.source if nest.largest else nest
        was_backwards[source] = not was_backwards.get(source, True) and schedule.blocks == 1
        schedule = replace(schedule, is_backwards=was_backwards[source])
        writer = (CrossingWriter if schedule.turns else _WRITERS[schedule.kind])(nest, schedule, machine, totals)
        launches.append(_launch(name(None), writer, _bytes_moved(nest, schedule, totals)))
    return launches


def _scan_launches(name: Callable[[None], str], nest: Nest, schedule: Schedule, machine: Machine) -> list[Launch]:
    """The blocks of a split row need each other's totals: from a board that starts empty, or from earlier launches."""
    moved = _bytes_moved(nest, schedule, None)
    if schedule.chunks(nest.length) == 1:
        return [_launch(name(None), ScanWriter(nest, schedule, machine, None), moved)]
    if machine.target.has_forward_progress:
        board = LiveBoard(nest, schedule)
        emptying = Store(access(board.words, Layout.row_major((board.words.size,))), constant(board.words.element, 0))
        before = schedule_groups(name, partition([(emptying, (board.words.size,))]), machine)
        return [*before, _launch(name(None), ScanWriter(nest, schedule, machine, board), moved)]
    stored, written = StoredBoard(nest, schedule), sum(_elements(at, nest) * at.type.bytes for at in nest.targets)
    first = _launch(name(None), ScanWriter(nest, schedule, machine, stored, only_totals=True), moved - written)
    text, blocks, middle = Text(), stored.cells, name(None)
    about = {"kernel": middle, "schedule": "tree", "reason": stored.REASON, "bytes": 2 * stored.bytes}
    tree = Launch(middle, stored.write_tree(middle, text, machine), text, blocks, about | {"blocks": value_of(blocks)})
    return [first, tree, _launch(name(None), ScanWriter(nest, schedule, machine, stored), moved)]


def _split(group: Group, chunks: Int) -> tuple[Group, Group, Partials]:
    """A group that reduces each chunk, and one that reduces their totals."""
    first = Group(group.rows, group.length, group.reductions, [s for s in group.stores if not s.is_per_row])
    strides = (1, group.rows) if group.rows >= _MANY_ROWS else (chunks, 1)
    totals = [Total(reduction, part) for reduction, nodes in group.reductions.items() for part in range(len(nodes))]
    buffers = {total: Buffer("partials", total.element, group.rows * chunks) for total in totals}
    layout, last = Layout.strided((group.rows, chunks), strides), Group(group.rows, chunks)
    for reduction, nodes in group.reductions.items():
        last.reductions[reduction] = tuple(access(buffers[Total(reduction, at)], layout) for at in range(len(nodes)))
    last.stores = [along_rows(store, last) for store in group.stores if store.is_per_row]
    return first, last, Partials(buffers, *strides)


def _launch(name: str, writer: TileWriter, moved: int) -> Launch:
    nest, schedule = writer.nest, writer.schedule
    kernel = writer.write(name, f"{schedule.reason[:1].upper()}{schedule.reason[1:]}.")
    if writer.tile.index is I64:
        for array in writer.text.arrays.values():
            bool(array.size < 2**31)  # a guard, since the kernel is specialised for this
    explanation = {
        "kernel": name,
        "schedule": "scan " * nest.group.is_scan + schedule.kind if nest.group.reductions else "map",
        "reason": schedule.reason,
        "bytes": moved,
        "rows": value_of(nest.rows),
        "length": value_of(nest.length),
        "passes": 1 if nest.group.is_scan else len(nest.group.passes()),
        "chunks": value_of(writer.chunks),
        "blocks": value_of(writer.place.blocks),
        "threads": schedule.threads,
        "cluster": schedule.blocks,
        "tile": (schedule.height, schedule.depth, schedule.vector),
    }
    # An early start keeps ptxas from moving loads past stores, which costs more than it saves where those are many.
    has_many_stores = is_large(nest) and writes_elements(nest) and schedule.moved_together == 1
    return Launch(name, kernel, writer.text, writer.place.blocks, explanation, not has_many_stores)


def _bytes_moved(nest: Nest, schedule: Schedule, partials: Partials | None) -> int:
    """Each element that is read or written counts once, and again for each pass that must read it again."""
    reads_again = schedule.rounds is not None and not schedule.is_cached
    total = sum(value_of(b.size) * b.element.bytes for b in partials.buffers.values()) if partials else 0
    columns = [store.target for store in nest.group.stores if store.down_columns]
    total += sum(value_of(buffer.size) * buffer.element.bytes for buffer in buffers_in(columns))
    for part in nest.group.passes() if reads_again else [nest.group]:
        total += sum(
            _elements(node, nest) * node.type.bytes
            for node in walk(part.roots)
            if isinstance(node, Access | Gather) and isinstance(node.source, Buffer) and node not in columns
        )
    return total


def _elements(node: Node, nest: Nest) -> int:
    """How many different ones it reaches; for a gather, at most."""
    leaves = [leaf for leaf in walk([node]) if isinstance(leaf, Access) and not nest.group.owns(leaf)]
    varying = (d for d in nest.kept + nest.reduced if any(value_of(d.strides[leaf]) for leaf in leaves))
    return math.prod(value_of(dimension.size) for dimension in varying)
