"""Holds a translation to the limits on nesting and on work, which unrolling and inlining can multiply."""

from __future__ import annotations

import sys

from reducegen import limits
from reducegen.errors import LimitError, Span

_ORDINARY_DEPTH = 40  # Python's default stack holds this much in every stage, with room for the caller
_FRAMES = 2000 + 16 * limits.NESTING


class Budget:
    __slots__ = ("depth", "steps")

    def __init__(self) -> None:
        self.depth = self.steps = 0

    def enter(self, span: Span) -> None:
        """One level deeper. The caller comes back out by lowering `depth`."""
        self.steps += 1
        if self.depth >= _ORDINARY_DEPTH:
            if self.depth >= limits.NESTING:
                hint = "each block, `else if`, early exit, call and operator is a level; split long sums with `let`"
                raise LimitError(f"this nests more than {limits.NESTING} levels deep", span, hint=hint)
            sys.setrecursionlimit(max(sys.getrecursionlimit(), _FRAMES))
        if self.steps > limits.STEPS:
            message = f"unrolling and inlining make more than {limits.STEPS:,} expressions of this"
            raise LimitError(message, span, hint="a loop stays a loop if no register array is indexed by its variable")
        self.depth += 1
