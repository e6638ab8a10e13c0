"""Translates loops. A `for` over constants is unrolled if its variable is needed as a constant."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from reducegen import limits
from reducegen.errors import CompileError, LimitError
from reducegen.frontend.blocks import run_body, unless_skipping
from reducegen.frontend.coercion import NotConstant, coerce_scalar, common_scalar, condition
from reducegen.frontend.context import Context
from reducegen.frontend.declarations import roots
from reducegen.frontend.items import Literal, Located, Mutable
from reducegen.grammar import tree
from reducegen.ir.builder import Variable
from reducegen.ir.ops import FALSE, TRUE, Compute, Const, Opcode, Operand


def while_loop(cx: Context, node: tree.While) -> None:
    def one_round() -> Operand:
        test = condition(cx, node.condition)
        return cx.builder.branch(test, lambda: [_round(cx, node.body)], lambda: [FALSE])[0]

    cx.builder.span = node.condition.span
    _repeat(cx, node.body, one_round)


def for_loop(cx: Context, node: tree.For) -> None:
    b, bounds = cx.builder, _range(cx, node.range)
    constants = [int(bound.number) for bound in bounds if isinstance(bound, Const)]
    if len(constants) < len(bounds) or node not in cx.unrolled:
        counters: list[Operand] = []
        attempt, known_exits, known_warnings = b.arm(), len(cx.frame.exits), len(cx.warnings)
        try:
            with b.inside(attempt), _trial(cx):
                _count(cx, node, bounds, counters)
        except NotConstant as error:
            if not _depend_on(cx, error.culprits, counters):
                raise
            if len(constants) < len(bounds):
                error.culprits += bounds  # an outer loop may make them constant
                raise
            del cx.frame.exits[known_exits:], cx.warnings[known_warnings:]
            cx.unrolled.add(node)
        else:
            b.ops += attempt.ops
            b.variables.update(attempt.variables)
            return
    _unroll(cx, node, [Const.of(bounds[0].type, number) for number in _rounds(cx, node, range(*constants))])


@contextmanager
def _trial(cx: Context) -> Iterator[None]:
    cx.trials += 1
    try:
        yield
    finally:
        cx.trials -= 1


def _range(cx: Context, node: tree.Expression) -> list[Operand]:
    """Start, stop and step, in one integer type."""
    is_range = isinstance(node, tree.Call) and isinstance(node.callee, tree.Name) and node.callee.text == "range"
    if not (isinstance(node, tree.Call) and is_range and 1 <= len(node.arguments) <= 3) or node.keywords:
        raise CompileError("a `for` loop runs over `range(stop)` or `range(start, stop[, step])`", node.span)
    values = [cx.value(argument) for argument in node.arguments]
    if len(values) == 1:
        values.insert(0, Located(Literal(0), node.span))
    if len(values) == 2:
        values.append(Located(Literal(1), node.span))
    type = common_scalar(values, node.span)
    if not type.is_integer:
        raise CompileError(f"`range` takes integers, not {type}", node.span)
    bounds = [coerce_scalar(cx, value, type) for value in values]
    if bounds[2] == Const(type, 0):
        raise CompileError("the step of a `range` must not be zero", values[2].span)
    cx.builder.span = node.span
    return bounds


def _count(cx: Context, node: tree.For, bounds: Sequence[Operand], counters: list[Operand]) -> None:
    b, (start, stop, step) = cx.builder, bounds
    rising, falling = b.lt(0, step), b.lt(step, 0)

    def is_before(value: Operand, limit: Operand) -> Operand:
        down = b.and_(b.lt(limit, value), falling) if rising != TRUE else FALSE
        return b.select(rising, b.lt(value, limit), down)

    def one_round(counter: Variable, last_start: Operand) -> Operand:
        current = b.variables[counter]
        counters.append(current)
        stays = _round(cx, node.body, node.variable, current)
        b.span = node.range.span
        b.variables[counter] = following = b.add(current, step)
        is_unit = isinstance(step, Const) and abs(step.number) == 1
        return b.and_(is_before(following, stop) if is_unit else is_before(current, last_start), stays)

    def run() -> None:
        # The test is against stop - step, held inside the type's range, so that the counter never wraps.
        floor, ceiling = b.add(step, step.type.lowest), b.add(step, step.type.highest)
        held = b.select(rising, b.compute(Opcode.MAX, stop, floor), b.compute(Opcode.MIN, stop, ceiling))
        with cx.nested_scope():
            counter = b.variable(start)
            _repeat(cx, node.body, partial(one_round, counter, b.sub(held, step)), counter)

    b.branch(is_before(start, stop), run)


def _repeat(cx: Context, body: tree.Body, one_round: Callable[[], Operand], *extra: Variable) -> None:
    b, frame = cx.builder, cx.frame
    nodes = tree.descendants(body)
    cx.budget.steps += len(nodes) // 8
    if cx.open_loops == limits.LOOP_NESTING:
        raise LimitError(f"loops nest at most {limits.LOOP_NESTING} deep", body.span)
    exits = [node.span for node in nodes if isinstance(node, tree.Exit) and node.keyword != "continue"]
    names = {name: None for node in nodes if isinstance(node, tree.Assign) for name in roots(node.target)}
    changed = [next((s.names[name] for s in cx.scope.chain() if name in s.names), None) for name in names]
    changed.append(frame.result if exits else None)
    carried = [variable for place in changed if isinstance(place, Mutable) for variable in place.variables]

    def run() -> Operand:
        b.variables[frame.returned] = FALSE
        return one_round()

    cx.open_loops += 1
    try:
        b.loop(run, [*extra, frame.returned, *carried], exits[::-1])
    finally:
        cx.open_loops -= 1
    _after_loop(cx)


def _round(cx: Context, body: tree.Body, name: tree.Name | None = None, value: Operand = FALSE) -> Operand:
    """Runs the body once, and gives whether the loop may go on."""
    b, frame = cx.builder, cx.frame
    frame.loop_depth += 1
    try:
        with cx.nested_scope():
            if name:
                cx.scope.names[name.text] = value
            run_body(cx, body)
    finally:
        frame.loop_depth -= 1
    stays = b.not_(b.variables[frame.leaving])
    b.variables.update({frame.skipping: FALSE, frame.leaving: FALSE})
    return stays


def _after_loop(cx: Context) -> None:
    """Only a `return` reaches past the loop."""
    cx.builder.variables.update(dict.fromkeys(cx.frame.flags, cx.builder.variables[cx.frame.returned]))


def _rounds(cx: Context, node: tree.For, rounds: range) -> range:
    if rounds[limits.UNROLLED_ROUNDS :]:
        message = (
            f"`{node.variable.text}` is needed as a constant, but a loop unrolls to {limits.UNROLLED_ROUNDS} rounds"
        )
        raise CompileError(f"{message} at most", node.range.span)
    return rounds


def _unroll(cx: Context, node: tree.For, values: Sequence[Const]) -> None:
    b, frame, known_exits = cx.builder, cx.frame, len(cx.frame.exits)

    def one_round(value: Const) -> None:
        b.variables[frame.skipping] = b.not_(_round(cx, node.body, node.variable, value))

    for value in values:
        exits = list(dict.fromkeys(frame.exits[known_exits:]))
        unless_skipping(cx, partial(one_round, value), node.range.span, exits)
    _after_loop(cx)


def _depend_on(cx: Context, culprits: Sequence[Operand], sources: Sequence[Operand]) -> bool:
    seen, pending = set(culprits), list(culprits)
    while pending:
        definition = cx.builder.definitions.get(pending.pop())
        if isinstance(definition, Compute):
            pending += [operand for operand in definition.operands if operand not in seen]
            seen.update(definition.operands)
    return not seen.isdisjoint(sources)
