"""Holds a kernel and a launch to what a device has. A driver that is given more may do anything."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping

from reducegen.errors import LaunchError
from reducegen.ir.ops import Array, Atomic, Const, Effect, Kernel, Load, Store, walk
from reducegen.runtime.vulkan.adapters import Adapter, bindings
from reducegen.sim.scalars import Data
from reducegen.targets import Target

# For each SPIR-V capability: the feature that allows it, and what in a kernel calls for it.
_CAPABILITIES = {
    "Int8": ("shaderInt8", "8-bit values"),
    "Int16": ("shaderInt16", "16-bit values"),
    "Int64": ("shaderInt64", "64-bit integers"),
    "Float64": ("shaderFloat64", "f64 arithmetic"),
    "StorageBuffer8BitAccess": ("storageBuffer8BitAccess", "arrays of 8-bit values"),
    "StorageBuffer16BitAccess": ("storageBuffer16BitAccess", "arrays of 16-bit values"),
}
_SUBGROUP_OPERATIONS = {
    "GroupNonUniformVote": "VOTE",
    "GroupNonUniformArithmetic": "ARITHMETIC",
    "GroupNonUniformBallot": "BALLOT",
    "GroupNonUniformShuffle": "SHUFFLE",
    "GroupNonUniformShuffleRelative": "SHUFFLE_RELATIVE",
}
_FLOAT_CONTROLS = {"RoundingModeRTE": "round to the nearest", "SignedZeroInfNanPreserve": "keep -0, inf and NaN"}
FEATURES_TO_ENABLE = (
    *(feature for feature, _ in _CAPABILITIES.values()),
    "shaderBufferInt64Atomics",
    "shaderSharedInt64Atomics",
    "robustBufferAccess",
    "subgroupSizeControl",
    "computeFullSubgroups",
)
_LONGEST_ARRAY = 2**31 - 1  # an index is a signed 32-bit number


def check_kernel(adapter: Adapter, kernel: Kernel, target: Target, assembly: str) -> None:
    facts = adapter.facts
    for name, purpose, is_there in _needs(adapter, kernel, assembly):
        if not is_there:
            raise LaunchError(f"`{kernel.name}` needs {name}, for {purpose}, and {adapter.name} lacks it", kernel.span)
    threads = min(facts["maxComputeWorkGroupInvocations"], facts["maxComputeWorkGroupSize"][0])
    if len(adapter.subgroup_sizes) > 1:
        threads = min(threads, facts["maxComputeWorkgroupSubgroups"] * target.subgroup_size)
    for needed, limit, what in (
        (kernel.threads, threads, "threads in a block"),
        (sum(map(_shared_bytes, kernel.shared)), facts["maxComputeSharedMemorySize"], "bytes of shared memory"),
        (len(kernel.arrays), facts["maxPerStageDescriptorStorageBuffers"] - 1, "arrays"),
    ):
        if needed > limit:
            raise LaunchError(f"`{kernel.name}` has {needed} {what}, but {adapter.name} allows {limit}", kernel.span)


def check_launch(adapter: Adapter, kernel: Kernel, grid: tuple[int, int, int], arrays: Mapping[Array, Data]) -> None:
    for axis, size, limit in zip("xyz", grid, adapter.facts["maxComputeWorkGroupCount"], strict=True):
        if size > limit:
            raise LaunchError(f"the grid's {axis} size is {size}, but {adapter.name} allows {limit}", kernel.span)
    for array, data in arrays.items():
        limit = min(_LONGEST_ARRAY, adapter.facts["maxStorageBufferRange"] // 4 * 4 // data.itemsize)
        if data.size > limit:
            raise LaunchError(f"`{array.name}` has {data.size} elements, but {adapter.name} allows {limit}", array.span)


def _needs(adapter: Adapter, kernel: Kernel, assembly: str) -> Iterator[tuple[str, str, bool]]:
    facts = adapter.facts
    for capability in re.findall(r"^OpCapability (\w+)", assembly, re.MULTILINE):
        if capability in _CAPABILITIES:
            feature, purpose = _CAPABILITIES[capability]
            yield feature, purpose, facts[feature]
        elif capability in _SUBGROUP_OPERATIONS:
            flag = f"VK_SUBGROUP_FEATURE_{_SUBGROUP_OPERATIONS[capability]}_BIT"
            yield flag, "its collectives", facts["subgroupSupportedOperations"] & getattr(bindings(), flag)
    for control, width in re.findall(r"^OpExecutionMode \S+ (\w+) (\d+)$", assembly, re.MULTILINE):
        name = f"shader{control}Float{width}"
        yield name, f"f{width} results that {_FLOAT_CONTROLS[control]}", facts[name]
    for op in walk(kernel.body):
        if isinstance(op, Atomic | Load | Store) and Effect.ATOMIC in op.effects and op.array.element.bits == 64:
            name = f"shader{'Shared' if op.array.access == 'shared' else 'Buffer'}Int64Atomics"
            yield name, "64-bit atomics", facts[name]


def _shared_bytes(array: Array) -> int:
    size = math.prod(size.bits for size in array.shape if isinstance(size, Const)) * array.element.bytes
    return size + -size % 8
