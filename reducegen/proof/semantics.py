"""The ordering and the scope of a PTX instruction, by the memory consistency model of the PTX ISA."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from reducegen.ptx import Instruction


class Reach(IntEnum):
    """A scope. The whole system is as good as the grid."""

    NONE = 0
    BLOCK = 1
    CLUSTER = 2
    GRID = 3


class Semantics(NamedTuple):
    """For which threads an operation is atomic (strong, in PTX's word), acquires and releases."""

    atomic: Reach = Reach.NONE
    acquire: Reach = Reach.NONE
    release: Reach = Reach.NONE

    def covers(self, other: Semantics) -> bool:
        return all(own >= needed for own, needed in zip(self, other, strict=True))

    def within(self, widest: Reach) -> Semantics:
        return Semantics(*(min(reach, widest) for reach in self))

    def __str__(self) -> str:
        orders = {"acquire": self.acquire, "release": self.release}
        orders = {name: reach for name, reach in orders.items() if reach} or {"relaxed": self.atomic}
        scoped = (f"{name} for the {reach.name.lower()}" for name, reach in orders.items())
        return " and ".join(scoped) if any(self) else "plain"


_SCOPES = {"cta": Reach.BLOCK, "cluster": Reach.CLUSTER, "gpu": Reach.GRID, "gl": Reach.GRID, "sys": Reach.GRID}
_ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc")
ORDERING_WORDS = frozenset({*_SCOPES, *_ORDERS})


def semantics(instruction: Instruction) -> Semantics:
    order, scope = _defaults(instruction)
    order = next((word for word in instruction.modifiers if word in _ORDERS), order)
    scope = next((_SCOPES[word] for word in instruction.modifiers if word in _SCOPES), scope)
    if order == "weak":
        return Semantics()
    acquires, releases = (order in (name, "acq_rel", "sc") for name in ("acquire", "release"))
    return Semantics(scope, scope if acquires else Reach.NONE, scope if releases else Reach.NONE)


def _defaults(instruction: Instruction) -> tuple[str, Reach]:
    match instruction.opcode:
        case "atom" | "red":
            return "relaxed", Reach.GRID
        case "fence" | "membar":
            return "acq_rel", Reach.NONE
        case "mbarrier" | "barrier":
            waits = not {"wait", "try_wait", "test_wait"}.isdisjoint(instruction.modifiers)
            return "acquire" if waits else "release" if "arrive" in instruction.modifiers else "relaxed", Reach.BLOCK
    return "weak", Reach.GRID


def is_fence(instruction: Instruction) -> bool:
    """One that orders all kinds of access, unlike those for a proxy or for `mbarrier.init`."""
    return instruction.opcode in ("fence", "membar") and ORDERING_WORDS.issuperset(instruction.modifiers)
