"""`print("label", value, ...)`: its arguments, with a space between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from reducegen.errors import Span
from reducegen.frontend.coercion import settle
from reducegen.frontend.context import Context
from reducegen.frontend.items import Item, Located, Registers
from reducegen.frontend.registers import select
from reducegen.ir.ops import Operand, Print


def emit_print(cx: Context, arguments: Sequence[str | Located], span: Span) -> Item:
    texts, operands = [""], []
    items = [argument if isinstance(argument, str) else settle(cx, argument) for argument in arguments]
    for piece in _joined(items, " "):
        if isinstance(piece, str):
            texts[-1] += piece
        else:
            operands.append(piece)
            texts.append("")
    cx.builder.emit(Print(operands=tuple(operands), texts=tuple(texts), span=span))
    return ()


def _joined(items: Sequence[str | Item], separator: str) -> Iterator[str | Operand]:
    for position, item in enumerate(items):
        yield separator if position else ""
        if isinstance(item, tuple):
            yield from ("(", *_joined(item, ", "), ")")
        elif isinstance(item, Registers):
            rows = [select(item.elements, item.shape, [row]) for row in range(item.shape[0])]
            parts = [Registers(tuple(elements), shape) if shape else elements[0] for elements, shape in rows]
            yield from ("[", *_joined(parts, ", "), "]")
        else:
            assert isinstance(item, str | Operand)
            yield item
