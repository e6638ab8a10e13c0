"""What every device offers."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from reducegen.ir.ops import Array
    from reducegen.pipeline import Compiled
    from reducegen.runtime.binding.launch import Launch
    from reducegen.runtime.code import Code
    from reducegen.sim.scalars import Data


class DeviceName(StrEnum):
    AUTO = auto()
    CUDA = auto()
    VULKAN = auto()
    CPU = auto()
    REFERENCE = auto()


class Device(Protocol):
    @property
    def name(self) -> DeviceName: ...

    @property
    def description(self) -> str: ...

    @property
    def largest_grid(self) -> tuple[int, int, int]: ...

    def run(self, code: Code | Compiled, launch: Launch, arrays: Mapping[Array, Data]) -> None:
        """Runs a grid that is not empty, on arrays of any layout, and returns when the written ones hold the results.

        The kernel is the general one. A device whose real calls run a specialised version runs that.
        """
