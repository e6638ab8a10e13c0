"""The devices that run a kernel on NumPy arrays, and how one is picked."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Protocol

from reducegen.errors import LaunchError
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
    VULKAN = auto()
    CPU = auto()
    REFERENCE = auto()


_GPUS = {"nvptx": DeviceName.CUDA, "spirv": DeviceName.VULKAN}  # what runs each back end's code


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
        name = _gpu_for(target) or DeviceName.CPU
    if name in _GPUS.values() and name is not _GPUS.get(target.backend):
        hint = f"leave out `--arch` to compile for that device, or use `cpu`, which runs the {target.name} program"
        raise LaunchError(f"the device `{name}` cannot run {target.name} code", hint=hint)
    if name is DeviceName.VULKAN:
        from reducegen.runtime.vulkan.adapters import choose_adapter
        from reducegen.runtime.vulkan.device import open_adapter

        return open_adapter(choose_adapter(target))
    if name is DeviceName.CUDA:
        from reducegen.runtime.cuda import open_gpu

        return open_gpu(0)
    return Simulator(name, f"cpu (the {target.name} program, lane by lane)" if name is DeviceName.CPU else "reference")


def _gpu_for(target: Target) -> DeviceName | None:
    """A Vulkan driver that runs on the CPU does not count: `cpu` also checks every index."""
    if target.backend != "spirv":
        return DeviceName.CUDA if target.backend == "nvptx" and driver.is_available() else None
    from reducegen.runtime.vulkan.adapters import choose_adapter

    try:
        return DeviceName.VULKAN if choose_adapter(target).is_gpu else None
    except LaunchError:
        return None


def choose_target(arch: str | None, device: DeviceName) -> Target:
    """The floor: as given, else from the environment, else the GPU present, else the default."""
    if arch := arch or os.environ.get("REDUCEGEN_ARCH"):
        return find_target(arch)
    if device is DeviceName.VULKAN:
        from reducegen.runtime.vulkan.adapters import own_target

        return own_target()
    return floor_for(driver.capability(0)) if driver.is_available() else find_target(DEFAULT_ARCH)
