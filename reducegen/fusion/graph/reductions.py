"""Builds reductions in the one order, and the built-in combiners."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import groupby

from reducegen.fusion.graph.layouts import Layout
from reducegen.fusion.graph.nodes import (
    Combiner,
    Node,
    Parameter,
    Reduction,
    Total,
    access,
    apply,
    constant,
    intern,
)
from reducegen.fusion.graph.sizes import Int, Shape, product
from reducegen.fusion.graph.views import arrange, largest_access, reshape, slice_axis
from reducegen.ir.types import BOOL, Number, Scalar

Nodes = tuple[Node, ...]

_LONGEST_INLINED = 12  # a first step this short would leave a temporary near the input's size
_SPELLINGS = {"add": "+", "mul": "*", "and": "&", "or": "|", "xor": "^"}


def combiner_parameters(types: Sequence[Scalar]) -> tuple[tuple[Parameter, ...], tuple[Parameter, ...]]:
    """Its left and right operands. Each expression is their spelling in the combiner's own text."""
    left, right = (
        tuple(intern(Parameter(t, side, f"{side}.{at}" if len(types) > 1 else side)) for at, t in enumerate(types))
        for side in "ab"
    )
    return left, right


@cache
def builtin(operator: str, type: Scalar) -> Combiner:
    if not type.is_float:
        operator = operator.removeprefix("nan")
    if type is BOOL:
        operator = {"min": "and", "mul": "and", "max": "or", "add": "or"}.get(operator, operator)
    identities: dict[str, Number] = {"add": -0.0, "mul": 1, "min": type.highest, "max": type.lowest, "and": -1}
    identity = constant(type, float("nan") if operator.startswith("nan") else identities.get(operator, 0))
    left, right = combiner_parameters([type])
    return Combiner(
        operator, left, right, (apply(_SPELLINGS.get(operator, operator), *left, *right),), (identity,), True
    )


@cache
def position_of(operator: str, type: Scalar, index: Scalar) -> Combiner:
    """`argmin` or `argmax` of (value, index): NaN wins, and a tie goes to the lowest index."""
    left, right = combiner_parameters([type, index])
    (a, i), (b, j) = left, right
    is_better, is_tied = apply("<", *((a, b) if operator == "argmax" else (b, a))), apply("==", a, b)
    if type.is_float:
        is_better = apply("|", is_better, apply("&", apply("isnan", b), apply("==", a, a)))
        is_tied = apply("|", is_tied, apply("&", apply("isnan", a), apply("isnan", b)))
    wins = apply("|", is_better, apply("&", is_tied, apply("<", j, i)))
    identity = constant(type, type.lowest if operator == "argmax" else type.highest), constant(index, index.highest)
    return Combiner(operator, left, right, (apply("where", wins, b, a), apply("where", wins, j, i)), identity, True)


def reduce_axes(combiner: Combiner, operands: Nodes, shape: Shape, axes: Sequence[int]) -> Nodes:
    """The totals, with the axes kept at length 1. Neighbouring axes count as one, and the last group goes first."""
    order = list(range(len(shape))) if combiner.is_ordered else _memory_order(operands, shape)
    groups = [list(group) for is_reduced, group in groupby(order, axes.__contains__) if is_reduced]
    groups = [group for group in groups if product(shape[axis] for axis in group) != 1]
    if not combiner.is_ordered:  # the longest first leaves the smallest temporary
        groups.sort(key=lambda group: product(shape[axis] for axis in group))
    while groups:
        group = groups.pop()
        kept = [axis for axis in range(len(shape)) if axis not in group]
        rows, length = (product(shape[axis] for axis in part) for part in (kept, group))
        flat = tuple(as_rows(operand, shape, (*kept, *group), rows, length) for operand in operands)
        reduction = intern(Reduction(combiner, flat, rows, length, shape, (*kept, *group)))
        shape = tuple(1 if axis in group else size for axis, size in enumerate(shape))
        if groups and length <= _LONGEST_INLINED:
            operands = tuple(reshape(total, shape) for total in _inlined(reduction))
        else:
            operands = tuple(access(Total(reduction, part), Layout.row_major(shape)) for part in range(len(flat)))
    return operands


def scan_axes(combiner: Combiner, operands: Nodes, shape: Shape, axes: Sequence[int], is_exclusive: bool) -> Nodes:
    """The axes count as one, in row-major order."""
    order = (*(axis for axis in range(len(shape)) if axis not in axes), *sorted(axes))
    length = product(shape[axis] for axis in axes)
    if length == 1:
        return combiner.identity if is_exclusive else operands
    rows = product(size for axis, size in enumerate(shape) if axis not in axes)
    flat = tuple(as_rows(operand, shape, order, rows, length) for operand in operands)
    scan = intern(Reduction(combiner, flat, rows, length, shape, order, "exclusive" if is_exclusive else "inclusive"))
    layout = Layout.row_major(tuple(shape[axis] for axis in order)).arranged(
        [*map(order.index, range(len(shape)))], shape
    )
    return tuple(access(Total(scan, part), layout) for part in range(len(flat)))


def as_rows(node: Node, shape: Shape, order: Sequence[int], rows: Int, length: Int) -> Node:
    return reshape(arrange(node, order, tuple(shape[axis] for axis in order)), (rows, length))


def _inlined(reduction: Reduction) -> Nodes:
    """The same tree as a map of slices, which fuses into whatever reads it."""
    level = [
        tuple(slice_axis(operand, 1, at, 1, (reduction.rows, 1)) for operand in reduction.operands)
        for at in range(reduction.length)
    ]
    while len(level) > 1:
        level = [*map(reduction.combiner, level[::2], level[1::2]), *level[len(level) // 2 * 2 :]]
    return level[0]


def _memory_order(operands: Nodes, shape: Shape) -> list[int]:
    """The axes longer than 1, slowest first."""
    axes, leaf = [axis for axis, size in enumerate(shape) if size != 1], largest_access(operands)
    return sorted(axes, key=lambda axis: -abs(leaf.layout.axes[axis][-1].stride)) if leaf else axes
