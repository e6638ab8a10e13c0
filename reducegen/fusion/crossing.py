"""Joins reductions down an array's columns to a group that works along its rows, so that the array is read once.

A normalisation's backward pass is like that: a row's gradient needs its totals, and the weight's sums the rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from reducegen.fusion.choose import crossing
from reducegen.fusion.graph import views
from reducegen.fusion.graph.layouts import Layout
from reducegen.fusion.graph.nodes import Access, Buffer, Node, access, walk
from reducegen.fusion.graph.sizes import Int, ceil_div
from reducegen.fusion.groups import Group, Store, along_rows, needed_groups, totals_in
from reducegen.fusion.nest import Nest
from reducegen.fusion.schedules.schedule import Machine, Schedule


class Crossed(NamedTuple):
    replaced: Group  # the earlier one
    first: Group  # leaves the columns' totals for each run of rows
    schedule: Schedule
    last: Group  # combines those


def crossed(group: Group, earlier: Sequence[Group], machine: Machine) -> Crossed | None:
    """With the latest of the earlier groups that suits. None if there is none, or if it would not pay."""
    for at, other in reversed(list(enumerate(earlier))):
        is_turned = other.reductions and group.reductions and (other.rows, other.length) == (group.length, group.rows)
        if is_turned and not any(needed_groups(between.roots, [other]) for between in earlier[at + 1 :]):
            for rows, columns in ((other, group), (group, other)):
                if found := _joined(rows, columns, machine):
                    return Crossed(other, *found)
    return None


def _joined(rows: Group, columns: Group, machine: Machine) -> tuple[Group, Schedule, Group] | None:
    combiners = [reduction.combiner for reduction in columns.reductions]
    if not all(combiner.is_builtin and len(combiner.identity) == 1 for combiner in combiners):
        return None
    if rows.is_scan or columns.is_scan or len(columns.passes()) > 1 or needed_groups(rows.roots, [columns]):
        return None
    if any(store.down_columns for store in (*rows.stores, *columns.stores)):
        return None

    def turned(node: Node) -> Node:
        return views.arrange(node, [1, 0], (rows.rows, rows.length))

    stores = [Store(turned(store.target), turned(store.value)) for store in columns.stores if not store.is_per_row]
    terms = [turned(operand) for (operand,) in columns.reductions.values()]
    for total in totals_in([*terms, *(store.value for store in stores)]):
        if needed_groups([total], [rows]) and not (isinstance(total, Access) and total.layout == rows.own_layout):
            return None
    if views.largest_access(terms) not in set(walk(rows.roots)):
        return None

    def joined(runs: Int) -> tuple[Group, list[Buffer]]:
        buffers = [Buffer("partials", term.type, runs * rows.length) for term in terms]
        layout = Layout.row_major((rows.rows, rows.length))
        sums = (Store(access(b, layout), term, False, c) for b, term, c in zip(buffers, terms, combiners, strict=True))
        return Group(rows.rows, rows.length, dict(rows.reductions), [*rows.stores, *stores, *sums]), buffers

    if not (schedule := crossing.choose(Nest(joined(1)[0]), machine)):
        return None
    runs = ceil_div(rows.rows, schedule.height * schedule.turns)
    (first, buffers), last = joined(runs), Group(columns.rows, 1 if runs == 1 else runs)
    layout = Layout.strided((last.rows, last.length), (1, last.rows))
    last.reductions = {r: (access(buffer, layout),) for r, buffer in zip(columns.reductions, buffers, strict=True)}
    last.stores = [along_rows(store, last) for store in columns.stores if store.is_per_row]
    return first, schedule, last
