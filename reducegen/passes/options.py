"""What the user can ask of the lowering."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto

from reducegen.ir.ops import Strategy
from reducegen.targets import Target


class Tune(StrEnum):
    THROUGHPUT = auto()
    LATENCY = auto()


@dataclass(frozen=True, slots=True)
class Options:
    target: Target
    strategy: Strategy = Strategy.AUTO
    tune: Tune = Tune.THROUGHPUT
    fast_math: bool = False
    prefer: str | None = None  # a recipe to take wherever it is legal, so that it can be measured and tested
