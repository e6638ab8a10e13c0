"""Runs statements in order.

The IR has no jumps. `break`, `continue` and `return` set flags, and what follows them runs under an `if` on the flags.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from reducegen.errors import CompileError, Span
from reducegen.frontend.coercion import NotConstant, coerce, condition
from reducegen.frontend.context import Context
from reducegen.frontend.declarations import roots
from reducegen.frontend.items import Broken, flatten
from reducegen.grammar import tree
from reducegen.ir.ops import FALSE, TRUE, Operand, Value
from reducegen.ir.types import BOOL


def run_body(cx: Context, body: tree.Body) -> None:
    with cx.nested_scope():
        _run_in_order(cx, body.statements)


def _run_in_order(cx: Context, statements: Sequence[tree.Statement]) -> None:
    for position, statement in enumerate(statements):
        known_exits = len(cx.frame.exits)
        try:
            cx.run(statement)
        except CompileError as error:
            _go_on_after(cx, error)
            if isinstance(statement, tree.Declare):
                cx.scope.names.update(dict.fromkeys(roots(statement.pattern), Broken(error)))
        if cx.builder.variables[cx.frame.skipping] != FALSE:
            if rest := statements[position + 1 :]:
                exits = cx.frame.exits[known_exits:]
                cx.budget.enter(statement.span)
                try:
                    unless_skipping(cx, partial(_run_in_order, cx, rest), statement.span, exits)
                finally:
                    cx.budget.depth -= 1
            return


def _go_on_after(cx: Context, error: CompileError) -> None:
    """An error in a called function belongs to the statement that calls it."""
    if len(cx.callers) > cx.own_calls or (isinstance(error, NotConstant) and cx.trials):
        raise error
    cx.errors.add(error)


def checked_condition(cx: Context, node: tree.Expression) -> Operand:
    """A condition. If it is wrong, what it guards is still checked."""
    try:
        return condition(cx, node)
    except CompileError as error:
        _go_on_after(cx, error)
        return Value(BOOL)


def unless_skipping(cx: Context, run: Callable[[], None], span: Span, exits: Sequence[tree.Exit]) -> None:
    def still_running() -> None:
        cx.builder.variables.update(dict.fromkeys(cx.frame.flags, FALSE))
        run()

    b = cx.builder
    b.span = span
    cx.budget.steps += 1
    b.branch(b.not_(b.variables[cx.frame.skipping]), still_running, exits=[exit.span for exit in exits])


def run_exit(cx: Context, node: tree.Exit) -> None:
    frame = cx.frame
    if node.keyword != "return" and not frame.loop_depth:
        raise CompileError(f"`{node.keyword}` is outside any loop", node.span)
    if node.value and not frame.result:
        hint = "a kernel writes to `out` arrays; a function declares its result with `-> type`"
        raise CompileError("nothing can be returned from here", node.value.span, hint=hint)
    if node.keyword == "return" and frame.result:
        if not node.value:
            raise CompileError(f"this function must return {frame.result.type}", node.span)
        values = flatten(coerce(cx, cx.value(node.value), frame.result.type))
        cx.builder.variables.update(zip(frame.result.variables, values, strict=True))
    raised = frame.flags[: ("continue", "break", "return").index(node.keyword) + 1]
    cx.builder.variables.update(dict.fromkeys(raised, TRUE))
    frame.exits.append(node)
