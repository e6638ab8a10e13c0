"""The Vulkan devices on this machine, what each can do, and which to take."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from reducegen.errors import LaunchError
from reducegen.targets import TARGETS, Target

_VERSION_1_3 = 1 << 22 | 3 << 12
RECONVERGENCE = "VK_KHR_shader_maximal_reconvergence"
PORTABILITY_SUBSET = "VK_KHR_portability_subset"  # a device that has it must be opened with it
_PORTABILITY, _ENUMERATE_PORTABILITY = "VK_KHR_portability_enumeration", 0x1
_PREFERENCE = ("DISCRETE_GPU", "INTEGRATED_GPU", "VIRTUAL_GPU", "OTHER", "CPU")
_NO_DRIVER = "install a Vulkan 1.3 driver, such as Mesa's lavapipe; `cpu` runs the same program with none"
_HINTS = {
    "VkErrorOutOfDeviceMemory": "the device has too little free memory for these arrays",
    "VkErrorDeviceLost": "run it with `--device cpu`, which names the line and the thread",
}


@dataclass(frozen=True, eq=False)
class Adapter:
    """A physical device."""

    handle: Any
    name: str
    driver: str
    is_gpu: bool
    queue_family: int
    facts: Mapping[str, Any]  # its features, properties and limits, under Vulkan's names

    @property
    def subgroup_sizes(self) -> list[int]:
        """Its own size first, then those that a pipeline can ask for."""
        facts, own = self.facts, self.facts["subgroupSize"]
        if not (facts["subgroupSizeControl"] and facts["requiredSubgroupSizeStages"] & _compute_stage()):
            return [own]
        least, most = facts["minSubgroupSize"], facts["maxSubgroupSize"]
        return [own, *(1 << log2 for log2 in range(8) if least <= 1 << log2 <= most and 1 << log2 != own)]


def bindings() -> Any:
    try:
        import vulkan
    except ImportError:
        problem, hint = "the `vulkan` package is not installed", "it comes with reducegen's `vulkan` extra"
    except OSError:
        problem, hint = "no Vulkan loader is installed", _NO_DRIVER
    else:
        return vulkan
    raise LaunchError(f"cannot use the device `vulkan`: {problem}", hint=hint)


@contextmanager
def reporting(action: str) -> Iterator[None]:
    """Turns the driver's failures into `LaunchError`."""
    vk = bindings()
    try:
        yield
    except (vk.VkError, vk.VkException) as error:
        name = type(error).__name__
        raise LaunchError(f"Vulkan could not {action} ({name})", hint=_HINTS.get(name)) from None


@cache
def adapters() -> tuple[Adapter, ...]:
    """The devices that have Vulkan 1.3 and can compute, GPUs first."""
    vk = bindings()
    application = vk.VkApplicationInfo(pApplicationName="reducegen", apiVersion=_VERSION_1_3)
    try:
        # The loader hides a driver that lies over another API, such as MoltenVK, unless it is asked for.
        has_portability = any(e.extensionName == _PORTABILITY for e in vk.vkEnumerateInstanceExtensionProperties(None))
        portable = {"flags": _ENUMERATE_PORTABILITY, "ppEnabledExtensionNames": [_PORTABILITY]}
        wanted = vk.VkInstanceCreateInfo(pApplicationInfo=application, **portable if has_portability else {})
        instance = vk.vkCreateInstance(wanted, None)
        weakref.finalize(vk, vk.vkDestroyInstance, instance, None)
        handles = list(vk.vkEnumeratePhysicalDevices(instance))
    except vk.VkError:
        handles = []
    found = [adapter for handle in handles if (adapter := _describe(handle))]
    if not found:
        raise LaunchError("cannot use the device `vulkan`: no driver has a Vulkan 1.3 device", hint=_NO_DRIVER)
    kinds = [getattr(vk, f"VK_PHYSICAL_DEVICE_TYPE_{kind}") for kind in _PREFERENCE]
    return tuple(sorted(found, key=lambda adapter: kinds.index(adapter.facts["deviceType"])))


def choose_adapter(target: Target | None = None) -> Adapter:
    """The best device that has the target's subgroup size, among those that REDUCEGEN_VULKAN_DEVICE names."""
    wanted = os.environ.get("REDUCEGEN_VULKAN_DEVICE", "")
    named = [adapter for adapter in adapters() if wanted.lower() in adapter.name.lower()]
    if not named:
        hint = "the devices are " + "; ".join(adapter.name for adapter in adapters())
        raise LaunchError(f"REDUCEGEN_VULKAN_DEVICE is `{wanted}`, but no Vulkan device is called that", hint=hint)
    for adapter in named:
        if target is None or target.subgroup_size in adapter.subgroup_sizes:
            return adapter
    assert target
    sizes = "; ".join(f"{adapter.name} has {' or '.join(map(str, adapter.subgroup_sizes))}" for adapter in named)
    message = f"{target.name} needs subgroups of {target.subgroup_size} lanes, but {sizes}"
    raise LaunchError(message, hint="with no `--arch`, the device's own size is taken")


def own_target() -> Target:
    adapter = choose_adapter()
    for size in adapter.subgroup_sizes:
        if target := TARGETS.get(f"vulkan-{size}"):
            return target
    raise LaunchError(f"{adapter.name} has subgroups of {adapter.subgroup_sizes[0]} lanes, and 4 to 64 are supported")


def _compute_stage() -> int:
    return int(bindings().VK_SHADER_STAGE_COMPUTE_BIT)


def _describe(handle: Any) -> Adapter | None:
    vk = bindings()
    families = vk.vkGetPhysicalDeviceQueueFamilyProperties(handle)
    computing = [at for at, family in enumerate(families) if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
    if vk.vkGetPhysicalDeviceProperties(handle).apiVersion < _VERSION_1_3 or not computing:
        return None
    features, properties = _query(handle, "Features"), _query(handle, "Properties")
    parts = [features[0].features, *features[1:], properties[0].properties, *properties[1:]]
    limits = properties[0].properties.limits
    facts: dict[str, Any] = {
        name: value for part in (*parts, limits) for name in dir(part) if type(value := getattr(part, name)) is int
    }
    facts |= {"maxComputeWorkGroupCount": list(limits.maxComputeWorkGroupCount)}
    facts |= {"maxComputeWorkGroupSize": list(limits.maxComputeWorkGroupSize)}
    extensions = {extension.extensionName for extension in vk.vkEnumerateDeviceExtensionProperties(handle, None)}
    facts |= {name: name in extensions for name in (RECONVERGENCE, PORTABILITY_SUBSET)}
    name, driver = (
        vk.ffi.string(text).decode(errors="replace")
        for text in (properties[0].properties.deviceName, properties[2].driverInfo)
    )
    return Adapter(handle, name, driver, facts["deviceType"] != vk.VK_PHYSICAL_DEVICE_TYPE_CPU, computing[0], facts)


def structure_chain(kind: str) -> list[Any]:
    """The empty `Features` or `Properties` structures of Vulkan 1.0 to 1.3, linked."""
    vk, chain = bindings(), list[Any]()
    for name in (f"Vulkan13{kind}", f"Vulkan12{kind}", f"Vulkan11{kind}", f"{kind}2"):
        chain.insert(0, getattr(vk, f"VkPhysicalDevice{name}")(pNext=chain[0] if chain else None))
    return chain


def _query(handle: Any, kind: str) -> list[Any]:
    chain = structure_chain(kind)
    getattr(bindings(), f"vkGetPhysicalDevice{kind}2")(handle, chain[0])
    return chain
