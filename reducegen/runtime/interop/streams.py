"""Chooses the stream of a call whose arrays do not all follow one library's current stream."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from reducegen.errors import LaunchError
from reducegen.runtime.cuda import open_gpu
from reducegen.runtime.interop.adapters import framework_of


@contextmanager
def shared_stream(arrays: Mapping[str, Any], device: int, chosen: object) -> Iterator[tuple[int, list[object]]]:
    """Gives the stream to launch on, and a list for the owners of the views that the launches use.

    With none chosen, it is the first array's. It waits for the other arrays' streams, and afterwards they wait for it.
    Whoever chooses a stream also orders it.
    """
    frameworks = [framework_of(type(array)) for array in arrays.values()]
    places = [framework.locate(*item) for framework, item in zip(frameworks, arrays.items(), strict=True)]
    stream = places[0][1] if chosen is None else stream_handle(chosen)
    ordered = [place for framework, place in zip(frameworks, places, strict=True) if framework.is_mutable]
    others = {own for place, own in ordered if place == device and own != stream} if chosen is None else set()
    events, owners = open_gpu(device).events, list[object]()
    for other in others:
        events.order(other, stream)
    if chosen is None:
        yield stream, owners
    else:
        with frameworks[0].on_stream(stream, device):
            yield stream, owners
    for other in others:
        events.order(stream, other)
    for framework in set(frameworks) - {frameworks[0]}:
        framework.finish([], owners, device, stream)


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        handle = int(stream.__cuda_stream__()[1])
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or not 0 <= handle < 2**64:
        found = handle if isinstance(handle, int) else f"a {type(stream).__name__}"
        raise LaunchError(f"`stream` must be a CUDA stream or its handle, not {found}")
    return handle
