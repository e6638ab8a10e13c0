"""What a recipe is asked to compute."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from reducegen.errors import Span
from reducegen.ir.ops import Kind, Monoid, Scope, Strategy

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Request:
    scope: Scope
    kind: Kind
    monoids: tuple[Monoid, ...]  # more than one where independent reductions were fused
    log2_size: int  # of the lanes in a group, or of the subgroups in a block, rounded up
    strategy: Strategy
    span: Span
    counts_flags: bool = False  # the value is a bool, to be summed as 0 or 1
    alongside: int = 1  # independent collectives that are in flight at the same time, this one included

    @property
    def monoid(self) -> Monoid:
        return self.monoids[0]

    def split(self, values: Sequence[T]) -> list[list[T]]:
        """The values of each monoid."""
        remaining = iter(values)
        return [list(islice(remaining, len(monoid.types))) for monoid in self.monoids]
