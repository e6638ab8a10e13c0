"""`assert(condition)`, and `assert(condition, "message")`."""

from __future__ import annotations

from reducegen.errors import CompileError
from reducegen.frontend.coercion import coerce_scalar
from reducegen.frontend.context import Context
from reducegen.frontend.items import Item, Located, Registers
from reducegen.grammar import tree
from reducegen.ir.ops import FALSE, TRUE, Assert, Operand
from reducegen.ir.types import BOOL

_USAGE = 'call it as `assert(i < n)` or `assert(i < n, "message")`'


def emit_assert(cx: Context, node: tree.Call) -> Item:
    """A register array must hold in every element."""
    match node.arguments if not (node.keywords or node.generics) else ():
        case [condition] if not isinstance(condition, tree.Text):
            text = ""
        case [condition, tree.Text(text=text)] if not isinstance(condition, tree.Text):
            pass
        case _:
            raise CompileError("`assert` takes a condition, and then perhaps a quoted message", node.span, hint=_USAGE)
    b, given = cx.builder, cx.value(condition)
    holds: Operand = TRUE
    for element in given.item.elements if isinstance(given.item, Registers) else [given.item]:
        holds = b.and_(coerce_scalar(cx, Located(element, given.span), BOOL), holds)
    if holds == FALSE and cx.block is None:  # in a constant or a size, where no thread would meet it
        raise CompileError("this assertion fails" + f": {text}" * bool(text), node.span)
    if holds != TRUE:
        line = given.span.source.text.split("\n")[given.span.line - 1]
        message = text or line[given.span.column - 1 :][: given.span.length]
        problem = "fails an assertion" + f": {text}" * bool(text)
        b.emit(Assert(operands=(holds,), problem=problem, message=message, span=node.span))
    return ()
