"""The memory in which a grid reduction keeps its ticket counter and its blocks' totals.

A kernel leaves the counter at zero, and kernels on one stream run in turn, so each stream keeps one workspace.
A captured graph may be replayed on any stream, so it allocates and clears its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from reducegen.runtime import driver

_LEAST_BYTES = 1 << 16
_MOST_STREAMS = 256


class Workspaces:
    """Those of one GPU, whose context must be current."""

    def __init__(self) -> None:
        self._by_stream: dict[int, tuple[int, int]] = {}  # the address and the size

    @contextmanager
    def lease(self, size: int, stream: int, is_capturing: bool) -> Iterator[int]:
        """An address that is good for one launch on the stream."""
        if is_capturing:
            address = _cleared(size, stream)
            yield address
            driver.call("cuMemFreeAsync", address, stream)
            return
        identity = int(driver.call("cuStreamGetId", stream))  # unlike a handle, it is never reused
        with driver.LOCK:
            address, held = self._by_stream.get(identity, (0, 0))
            if held < size:
                self._by_stream[identity] = _cleared(grown := max(2 * size, _LEAST_BYTES), stream), grown
                if address:
                    driver.call("cuMemFreeAsync", address, stream)
                elif len(self._by_stream) > _MOST_STREAMS:
                    driver.call("cuCtxSynchronize")  # its stream may be gone, so nothing else can order the free
                    driver.call("cuMemFree", self._by_stream.pop(next(iter(self._by_stream)))[0])
            yield self._by_stream[identity][0]


def _cleared(size: int, stream: int) -> int:
    address = int(driver.call("cuMemAllocAsync", size, stream))
    driver.call("cuMemsetD32Async", address, 0, 1, stream)
    return address
