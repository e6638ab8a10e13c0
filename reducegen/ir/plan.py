"""What the compiler decided for each collective. `explain` shows it, and `prove` holds the code to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from reducegen.ir.ops import Collective, ShuffleCall, Vote
from reducegen.ir.types import Scalar


@dataclass(frozen=True, slots=True)
class Cost:
    """Nanoseconds for one dependent collective, and of one multiprocessor's time when the GPU is full."""

    latency: float
    throughput: float


@dataclass(frozen=True, slots=True)
class Candidate:
    recipe: str
    reason: str  # why it won or lost
    cost: Cost | None = None


@dataclass(frozen=True, slots=True)
class Choice:
    winner: Candidate
    losers: tuple[Candidate, ...] = ()


@dataclass(frozen=True, slots=True)
class Site:
    """The code for one call, or for several independent calls that were fused.

    Its `in` marks number the calls' operands in order, and its `out` marks their results; a result that
    nothing reads has no mark. A sum whose input is a bool counts the lanes in which it is true.
    """

    number: int
    calls: tuple[Collective | ShuffleCall | Vote, ...]
    choice: Choice
    steps: tuple[Choice, ...]  # of the narrower collectives that the recipe is built from
    promised: Mapping[str, int]  # primitives by name: `shuffle.xor`, `redux.max.f32`, `vote.ballot`, `barrier`, `mma`
    input_types: tuple[Scalar, ...]
    outputs: tuple[int, ...]  # the positions that have an `out` mark


def spelling(call: Collective | ShuffleCall | Vote) -> str:
    return f"subgroup.{call.kind}" if isinstance(call, Vote) else call.call


def path_of(primitives: Mapping[str, int]) -> str:
    """How data crosses lanes: `redux`, `shuffle`, `shuffle+redux`, `dpp`, `mma`, `vote` or `none`."""
    families = {name.split(".")[0] for name, count in primitives.items() if count}
    movers = [family for family in ("shuffle", "redux", "dpp", "mma") if family in families]
    return "+".join(movers) or ("vote" if "vote" in families else "none")
