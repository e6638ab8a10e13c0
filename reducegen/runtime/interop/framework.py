"""What a call needs from the library whose arrays it is given."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from reducegen.errors import LaunchError
from reducegen.runtime.binding.overlap import is_nested, refuse_self_overlap
from reducegen.runtime.binding.prologue import PythonFunction
from reducegen.runtime.interop.device_array import DeviceArray
from reducegen.runtime.views import HOST, Element, Fields, Shape, View
from reducegen.sim.scalars import Data


class InlinedArray(NamedTuple):
    """What an array must be, and its variables in a function that is being written."""

    name: str
    kind: type
    element: Element
    shape: tuple[int | str, ...]  # the size that an axis must have, or the variable that takes it
    address: str
    alignment: int = 1  # in bytes, if more than the element's


class Inlined(NamedTuple):
    """`locate` and `read` as Python expressions, for row-major arrays on one GPU.

    They may turn away an array that is in order, or raise an `Exception`: the call then goes the long way.
    """

    conditions: list[str]  # these set the addresses too
    assignments: list[str]  # of the sizes, once the conditions hold
    stream: str
    write_mark: str | None = None  # `mark_written`, with `{}` for the array


class Framework(ABC):
    """A call on a GPU goes: `locate` one array, `read` each, `allocate`, launch, `mark_written`, and `finish`."""

    is_mutable = True  # if not, the call must end with `finish`
    has_slices = False  # whether `array[:count]` is a view that costs next to nothing

    @abstractmethod
    def locate(self, name: str, array: Any) -> tuple[int, int]:
        """The array's GPU or `HOST`, and the stream on which the library now works there.

        Fails under a transform that would not see the kernel.
        """

    @abstractmethod
    def read(self, name: str, array: Any, device: int, stream: int, is_written: bool = False) -> Fields:
        """Fails unless the array has memory on `device` that a kernel may use so."""

    def inline(self, f: PythonFunction, arrays: Sequence[InlinedArray], gpu: int) -> Inlined | None:
        """None if the library has no such quick way."""
        return None

    def allocate(self, like: Any, element: Element, shape: Shape, device: int, stream: int) -> tuple[Any, int]:
        """A row-major array on a GPU, and its address."""
        array = DeviceArray(element, shape, device, stream)
        return array, array.address

    def mark_written(self, array: Any) -> None:  # noqa: B027
        """Tells a library that keeps track."""

    def finish(self, outputs: list[Any], owners: Sequence[object], device: int, stream: int) -> list[Any]:
        """What was allocated, as the caller gets it, once the kernels that use it and `owners` are queued."""
        return outputs

    def on_stream(self, stream: int, device: int) -> AbstractContextManager[object]:
        """Makes a stream current, so that the library's allocator knows who uses the memory."""
        return nullcontext()

    def to_numpy(self, name: str, array: Any, is_written: bool = False) -> Data:
        """An array on the host, as NumPy's view of the same memory."""
        self.locate(name, array)
        return View(*self.read(name, array, HOST, 0, is_written)).as_numpy(is_written)

    def from_numpy(self, data: Data) -> Any:
        return data


def alignment_conditions(arrays: Sequence[InlinedArray]) -> list[str]:
    by_size: dict[int, list[str]] = {}
    for array in arrays:
        by_size.setdefault(max(array.alignment, array.element.bytes), []).append(array.address)
    return [f"not ({' | '.join(addresses)}) & {size - 1}" for size, addresses in by_size.items() if size > 1]


def checked(name: str, view: View, is_written: bool) -> View:
    """What holds for every library's arrays. An adapter may skip this for one that is plainly in order."""
    if 0 in view.shape:
        return view
    if not view.address:
        raise no_memory(name)
    if view.address % getattr(view.element, "part", view.element).bytes:
        raise LaunchError(f"argument `{name}` starts in the middle of an element", hint="pass a copy")
    if is_written and view.strides and not is_nested(view.shape, view.strides):
        refuse_self_overlap(name, view.as_numpy(False))
    return view


def no_memory(name: str) -> LaunchError:
    return LaunchError(f"argument `{name}` has no memory: its storage was freed, or never allocated")


def elsewhere(name: str, place: int, device: int) -> LaunchError:
    own, wanted = ("the host" if ordinal == HOST else f"GPU {ordinal}" for ordinal in (place, device))
    return LaunchError(
        f"argument `{name}` is on {own}, but the first array is on {wanted}", hint="put them on one device"
    )


def require_version(library: str, version: str, least: tuple[int, int]) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < least:
        raise LaunchError(f"reducegen needs {library} {least[0]}.{least[1]} or later, but this is {version}")
