"""An `mbarrier`, with the conditions under which every schedule takes it through the same phases."""

from __future__ import annotations

from collections.abc import Iterable

from reducegen.proof.blocks.causality import Event, History, Release, require_order
from reducegen.proof.outcomes import UndefinedError, where
from reducegen.proof.semantics import Semantics


class Mbarrier:
    def __init__(self, count: int, made: Event, maker: int) -> None:
        self.count = self.pending = count
        self.made, self.maker = made, maker
        self.bytes = 0  # expected, and yet to come
        self.completions: list[Event] = []
        self.releases: list[Release] = []  # in this phase
        self.released: list[Release] = []  # in the one before

    def advance(self, history: History, event: Event, arrivals: int, bytes: int, releases: Iterable[Release]) -> None:
        self.require_phase(history, event, len(self.completions))
        self.pending -= arrivals
        self.bytes += bytes
        self.releases += releases
        if self.pending < 0:
            raise UndefinedError(history.first, f"{where(event.instruction)} arrives more often than is expected")
        if not (self.pending or self.bytes):
            self.completions.append(Event(event.instruction, event.block, is_asynchronous=True))
            self.pending, self.released, self.releases = self.count, self.releases, []

    def has_passed(self, parity: int) -> bool:
        return parity != len(self.completions) % 2

    def observe(self, history: History, event: Event, order: Semantics) -> None:
        """By a wait that has passed. Had it come two phases earlier, it would have passed too."""
        self.require_phase(history, event, max(len(self.completions) - 1, 0))
        history.known.update(dict.fromkeys(self.completions[-1:], 1))
        history.observe(self.released, order)

    def require_phase(self, history: History, event: Event, phase: int) -> None:
        require_order(history, event, history.threads, self.made, self.maker)
        if phase and self.completions[phase - 1] not in history.known:
            raise UndefinedError(
                history.first,
                f"{where(event.instruction)}, in block {event.block.number}, may come while an earlier phase of its "
                "mbarrier is still open",
            )
