"""Translates statements."""

from __future__ import annotations

from reducegen.errors import CompileError
from reducegen.frontend.assignments import assign
from reducegen.frontend.blocks import checked_condition, run_body, run_exit
from reducegen.frontend.context import Context
from reducegen.frontend.declarations import declare
from reducegen.frontend.loops import for_loop, while_loop
from reducegen.grammar import tree


def translate(cx: Context, node: tree.Statement) -> None:
    match node:
        case tree.Declare():
            declare(cx, node)
        case tree.Assign():
            assign(cx, node)
        case tree.Evaluate(expression=tree.Call()):
            cx.value(node.expression)
        case tree.Evaluate():
            cx.value(node.expression)
            raise CompileError("this statement does nothing", node.span, hint="a call needs its `()`")
        case tree.Body():
            run_body(cx, node)
        case tree.If(otherwise=otherwise):
            cx.builder.branch(
                checked_condition(cx, node.condition),
                lambda: run_body(cx, node.then),
                lambda: cx.run(otherwise) if otherwise else None,
            )
        case tree.For():
            for_loop(cx, node)
        case tree.While():
            while_loop(cx, node)
        case tree.Exit():
            run_exit(cx, node)
