"""Records, for `lineinfo`, through which calls each inlined operation came."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from reducegen.errors import Span
from reducegen.frontend.context import Context
from reducegen.ir.ops import Collective, Region, walk


@contextmanager
def inlining(cx: Context, function: str, call: Span) -> Iterator[None]:
    """Around the translation of a call. What lies at the call itself, such as an argument's conversion, stays there."""
    ops, start = cx.builder.ops, len(cx.builder.ops)
    yield
    if not cx.lineinfo:
        return
    inlined = set(walk(Region(tuple(ops[start:]))))
    inlined.update(*[walk(op.monoid.combine) for op in inlined if isinstance(op, Collective)])
    for op in inlined:
        if op.span.calls or not op.span.lies_in(call):
            # In place, since the front end still knows these new operations by their identity.
            object.__setattr__(op, "span", replace(op.span, calls=(*op.span.calls, (function, call))))
