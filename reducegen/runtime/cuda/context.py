"""A GPU's primary context, and the calls that must not disturb a graph that is being captured in it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from reducegen.errors import LaunchError
from reducegen.runtime.cuda import driver


class Context:
    def __init__(self, device: object) -> None:
        self._handle = driver.call("cuDevicePrimaryCtxRetain", device)

    @contextmanager
    def current(self) -> Iterator[None]:
        driver.call("cuCtxPushCurrent", self._handle)
        try:
            yield
        finally:
            driver.bindings().cuCtxPopCurrent()

    @contextmanager
    def beside_captures(self) -> Iterator[None]:
        """Current, and for work that is no part of any graph. In the usual mode, such work ruins a capture."""
        relaxed = driver.bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with self.current():
            mode = driver.call("cuThreadExchangeStreamCaptureMode", relaxed)
            try:
                yield
            finally:
                driver.bindings().cuThreadExchangeStreamCaptureMode(mode)

    def allocate(self, size: int) -> int:
        with self.beside_captures():
            return int(driver.call("cuMemAlloc", size))

    def release(self, function: str, handle: object) -> None:
        """For a finaliser, which may run at any time. After a fault or a fork there is nothing left to release."""
        with suppress(LaunchError), self.beside_captures():
            driver.call(function, handle)
