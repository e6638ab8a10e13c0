"""How a device and a target are picked."""

from __future__ import annotations

import os

from reducegen.errors import LaunchError
from reducegen.runtime.cuda import driver, open_gpu
from reducegen.runtime.cuda.presence import first_capability
from reducegen.runtime.protocol import Device, DeviceName
from reducegen.runtime.simulator import Simulator
from reducegen.targets import DEFAULT_ARCH, Target, find_target
from reducegen.targets.nvidia import floor_for

__all__ = ["Device", "DeviceName", "Simulator", "choose_target", "named_arch", "open_device"]

_GPUS = {"nvptx": DeviceName.CUDA, "spirv": DeviceName.VULKAN}  # what runs each back end's code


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


def named_arch(arch: str | None) -> str | None:
    return arch or os.environ.get("REDUCEGEN_ARCH") or None


def choose_target(arch: str | None, device: DeviceName, ordinal: int | None = None) -> Target:
    """The floor: as given, else from the environment, else the GPU's own, else the default."""
    if arch := named_arch(arch):
        return find_target(arch)
    if device is DeviceName.VULKAN:
        from reducegen.runtime.vulkan.adapters import own_target

        return own_target()
    if ordinal is not None:
        return open_gpu(ordinal).target
    capability = first_capability(may_start=device in (DeviceName.AUTO, DeviceName.CUDA))
    return floor_for(capability) if capability else find_target(DEFAULT_ARCH)
