"""Events, which order one stream after another, and time what lies between two."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import c_void_p

from reducegen.runtime.cuda import driver
from reducegen.runtime.cuda.context import Context

_NO_TIMING = 2
_NOT_READY = 600


class Events:
    def __init__(self, context: Context) -> None:
        self._context, self._library = context, driver.library()
        self._spare: list[int] = []

    def record(self, stream: int) -> int:
        """An event after the stream's work so far. Give it back with `recycle`."""
        try:
            event = self._spare.pop()
        except IndexError:
            with self._context.current():
                event = int(driver.call("cuEventCreate", _NO_TIMING))
        if self._library.cuEventRecord(c_void_p(event), c_void_p(stream)):
            with self._context.current():  # a default stream means that of the current context
                driver.call("cuEventRecord", event, stream)
        return event

    def wait(self, stream: int, event: int) -> None:
        with self._context.current():
            driver.call("cuStreamWaitEvent", stream, event, 0)

    def has_passed(self, event: int) -> bool:
        return bool(self._library.cuEventQuery(c_void_p(event)) != _NOT_READY)

    def recycle(self, event: int) -> None:
        self._spare.append(event)

    def order(self, first: int, second: int) -> None:
        """Makes the second stream wait for the first one's work so far.

        A graph can neither wait for work outside it nor be waited for, so there the order is left to whoever replays.
        """
        with self._context.current():
            captures = {(stream and driver.capture_of(stream)) or None for stream in (first, second)}
        if len(captures) == 1:
            self.wait(second, event := self.record(first))
            self.recycle(event)

    def milliseconds(self, work: Callable[[], None]) -> float:
        """The time that what `work` puts on the default stream takes. The context must be current."""
        with ExitStack() as stack:
            before, after = (driver.call("cuEventCreate", 0) for _ in range(2))
            for event in (before, after):
                stack.callback(driver.bindings().cuEventDestroy, event)
            driver.call("cuEventRecord", before, 0)
            work()
            driver.call("cuEventRecord", after, 0)
            driver.call("cuEventSynchronize", after)
            time, events = ctypes.c_float(), (c_void_p(int(before)), c_void_p(int(after)))
            # cuda-python 13 means by this name a function that drivers before CUDA 12.8 lack.
            if status := self._library.cuEventElapsedTime(ctypes.byref(time), *events):
                raise driver.failure("cuEventElapsedTime", status)
            return time.value
