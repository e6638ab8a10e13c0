"""Vulkan's targets: one for each subgroup size. What else a device has is checked when a kernel is loaded."""

from __future__ import annotations

from reducegen.targets.record import Feature, Target

_FEATURES = frozenset({Feature.REDUX, Feature.ATOMIC_F64})
_SHARED_BYTES = 64 * 1024  # the most that devices offer

VULKAN_TARGETS = [
    Target(f"vulkan-{size}", "spirv", size, _FEATURES, _SHARED_BYTES, None) for size in (4, 8, 16, 32, 64)
]
