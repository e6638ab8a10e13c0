"""What each target can do. Passes ask these records; none compares architecture numbers."""

from __future__ import annotations

import re

from reducegen.errors import CompileError
from reducegen.targets.amd import AMD_TARGETS
from reducegen.targets.nvidia import NVIDIA_TARGETS
from reducegen.targets.record import Feature, Target
from reducegen.targets.vulkan import VULKAN_TARGETS

__all__ = ["DEFAULT_ARCH", "TARGETS", "Feature", "Target", "find_target"]

DEFAULT_ARCH = "sm_80"
TARGETS = {target.name: target for target in (*NVIDIA_TARGETS, *AMD_TARGETS, *VULKAN_TARGETS)}


def find_target(name: str) -> Target:
    """The target called `name`. `SM_80`, `sm80`, `compute_80` and `8.0` all mean `sm_80`."""
    spelled = re.sub(r"^(?:sm_?|compute_)?(\d+)\.?(\d[af]?)$", r"sm_\1\2", str(name).strip().lower())
    if spelled not in TARGETS:
        raise CompileError(f"unknown architecture `{name}`", hint="the known ones are " + ", ".join(TARGETS))
    return TARGETS[spelled]
