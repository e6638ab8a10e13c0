"""What a trace does besides building its graph: launches that come before the graph's own, and checks of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reducegen.fusion.schedules.schedule import Machine


@dataclass(eq=False)
class Stages:
    machine: Machine
    name: Callable[[str | None], str]  # for a kernel: one like the wish, or the function's, that no other has
    launches: list[Any] = field(default_factory=list)
    refusals: list[tuple[Any, str]] = field(default_factory=list)

    @property
    def messages(self) -> Sequence[str]:
        return [message for _, message in self.refusals]


STAGES: ContextVar[Stages] = ContextVar("stages")


def refuse_on_the_host(is_wrong: Any, message: str) -> None:
    """A `LaunchError` if any flag is set. A call on a GPU does not wait to see, so its kernels must be safe anyway."""
    STAGES.get().refusals.append((is_wrong.any(), message))
