"""Shows on a terminal how far long work has got."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Tell = Callable[[str, float | None], None]  # what is being done, and the part of it that is finished, if known
Item = TypeVar("Item")

_PATIENCE = 0.5  # seconds; quicker work shows nothing, and does not pay for loading rich


def tell_nobody(doing: str, finished: float | None) -> None:
    """For work that no one watches."""


@contextmanager
def progress(doing: str) -> Iterator[Tell]:
    """A line on standard error, if that is a terminal, which is wiped at the end. Print nothing meanwhile."""
    if not sys.stderr.isatty():
        yield tell_nobody
        return
    line = _Line(doing)
    timer = threading.Timer(_PATIENCE, line.show)
    timer.start()
    try:
        yield line.tell
    finally:
        timer.cancel()
        timer.join()
        if line.display:
            line.display.stop()


def with_progress(doing: str, items: Iterable[Item]) -> Iterator[Item]:
    """Shows the line while each item is worked out, so that the caller can print between them."""
    remaining = iter(items)
    while True:
        try:
            with progress(doing):
                item = next(remaining)
        except StopIteration:
            return
        yield item


class _Line:
    def __init__(self, doing: str) -> None:
        self.latest: tuple[str, float | None] = doing, None
        self.display: Progress | None = None

    def tell(self, doing: str, finished: float | None) -> None:
        self.latest = doing, finished
        if self.display:
            (task,) = self.display.tasks
            task.description, task.total, task.completed = doing, None if finished is None else 1, finished or 0

    def show(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        display = Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False
        )
        display.add_task("")
        self.display = display
        self.tell(*self.latest)
        display.start()
