"""The two ways in which reading PTX can end before any result is compared."""

from __future__ import annotations

from reducegen.ptx import Instruction


def where(instruction: Instruction) -> str:
    return f"`{instruction.name}` on line {instruction.line} of the PTX"


class UnmodelledError(Exception):
    """The model does not cover this code, so it can say nothing of it."""


class UndefinedError(Exception):
    """PTX leaves what a thread does here undefined, whatever the inputs."""

    def __init__(self, thread: int, message: str) -> None:
        super().__init__(message)
        self.thread = thread
