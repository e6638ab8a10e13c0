"""The memory in which a grid reduction or scan keeps its ticket counter and its blocks' totals.

A kernel leaves zero what it needs to find zero, and kernels on one stream run in turn, so each stream keeps one.
A captured graph may be replayed on any stream and at any time, so it gets one of its own, which is never freed.
No memory pool is used: not every GPU has them, and a graph that allocates can be instantiated only once.
"""

from __future__ import annotations

import ctypes
import threading

from reducegen.errors import LaunchError
from reducegen.runtime.cuda import driver
from reducegen.runtime.cuda.context import Context

_LEAST_BYTES = 1 << 12
_MOST_STREAMS = 256
_NON_BLOCKING = 1

Allocations = list[tuple[int, int]]  # addresses and sizes, growing; queued kernels may still use the earlier ones


class Workspaces:
    """Those of one GPU."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_stream: dict[int, Allocations] = {}
        self._retired: list[Allocations] = []
        self._by_capture: dict[tuple[int, int], Allocations] = {}
        self._lock = threading.Lock()

    def address(self, size: int, stream: int) -> int:
        """Of `size` bytes for the next launch on the stream. They were zeros before the first launch."""
        capture, identity = None, -1
        if stream:
            try:
                capture, identity = self._identify(stream)
            except LaunchError:
                with self._context.current():  # a default stream means that of the current context
                    capture, identity = self._identify(stream)
        held = self._by_stream.get(identity) if capture is None else self._by_capture.get((capture, identity))
        if held and held[-1][1] >= size:
            return held[-1][0]
        with self._lock, self._context.beside_captures():
            if capture is not None:
                return self._grow(self._by_capture.setdefault((capture, identity), []), size, None)
            if identity not in self._by_stream and len(self._by_stream) >= _MOST_STREAMS:
                self._retire()
            return self._grow(self._by_stream.setdefault(identity, []), size, stream)

    def _identify(self, stream: int) -> tuple[int | None, int]:
        """Unlike its handle, a stream's identity is never reused. During a capture the handle does."""
        if (capture := driver.capture_of(stream)) is not None:
            return capture, stream
        identity = ctypes.c_uint64()
        if status := driver.library().cuStreamGetId(ctypes.c_void_p(stream), ctypes.byref(identity)):
            raise driver.failure("cuStreamGetId", status)
        return None, identity.value

    def _grow(self, held: Allocations, size: int, stream: int | None) -> int:
        """With no stream it is cleared at once, so that a graph needs no step for that."""
        size = max(size, 2 * held[-1][1] if held else _LEAST_BYTES)
        address = int(driver.call("cuMemAlloc", size))
        clearing = driver.call("cuStreamCreate", _NON_BLOCKING) if stream is None else stream
        driver.call("cuMemsetD8Async", address, 0, size, clearing)
        if stream is None:
            driver.call("cuStreamSynchronize", clearing)
            driver.call("cuStreamDestroy", clearing)
        held.append((address, size))
        return address

    def _retire(self) -> None:
        """Streams end unannounced. So all start afresh, and what was set aside the time before is freed."""
        unused, self._retired, self._by_stream = self._retired, list(self._by_stream.values()), {}
        for address, _ in (allocation for held in unused for allocation in held):
            driver.call("cuMemFree", address)  # which waits for the kernels that may use it
