"""The devices that run a kernel on NumPy arrays, and how one is picked."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Protocol

from reducegen.runtime import driver
from reducegen.targets import DEFAULT_ARCH, Target, find_target
from reducegen.targets.nvidia import floor_for

if TYPE_CHECKING:
    from reducegen.ir.ops import Array
    from reducegen.pipeline import Compiled
    from reducegen.runtime.launch import Launch
    from reducegen.sim.scalars import Data


class DeviceName(StrEnum):
    AUTO = auto()
    CUDA = auto()
    CPU = auto()
    REFERENCE = auto()


class Device(Protocol):
    @property
    def name(self) -> DeviceName: ...

    @property
    def description(self) -> str: ...

    def run(self, compiled: Compiled, launch: Launch, arrays: Mapping[Array, Data]) -> None:
        """Runs a grid that is not empty, on contiguous arrays, and returns when the writable ones hold the results."""


@dataclass(frozen=True, slots=True)
class Simulator:
    name: DeviceName
    description: str

    def run(self, compiled: Compiled, launch: Launch, arrays: Mapping[Array, Data]) -> None:
        from reducegen.sim import execute

        kernel = compiled.written if self.name is DeviceName.REFERENCE else compiled.lowered
        execute(kernel, compiled.options.target.subgroup_size, launch.grid, launch.values, arrays)


def open_device(name: DeviceName, target: Target) -> Device:
    if name is DeviceName.AUTO:
        name = DeviceName.CUDA if target.backend == "nvptx" and driver.is_available() else DeviceName.CPU
    if name is DeviceName.CUDA:
        from reducegen.runtime.cuda import open_gpu

        return open_gpu(0)
    return Simulator(name, f"cpu (the {target.name} program, lane by lane)" if name is DeviceName.CPU else "reference")


def choose_target(arch: str | None, device: DeviceName) -> Target:
    """The floor: as given, else from the environment, else the GPU present, else the default."""
    if arch := arch or os.environ.get("REDUCEGEN_ARCH"):
        return find_target(arch)
    return floor_for(driver.capability(0)) if driver.is_available() else find_target(DEFAULT_ARCH)
