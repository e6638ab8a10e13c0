"""What the user can ask of the lowering."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto

from reducegen.errors import CompileError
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
    may_rake: bool = True
    lineinfo: bool = False
    starts_early: bool = False  # while the stream's previous kernel ends, for which it then waits; from sm_90

    def __post_init__(self) -> None:
        if self.lineinfo and self.target.backend != "nvptx":
            raise CompileError(f"`lineinfo` is for NVIDIA's tools, and {self.target.name} has none")
