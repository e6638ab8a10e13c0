"""Which GPU is present, found where possible without starting CUDA: once started, it is of no use after a fork."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache
from typing import Any

from reducegen.runtime.cuda import driver


def first_capability(may_start: bool) -> int | None:
    """That of GPU 0, or None if there is none."""
    if driver.library() is None:
        return None
    if not driver.has_started():
        if os.environ.get("CUDA_VISIBLE_DEVICES", "0")[:1] in ("", "-"):
            return None
        present = _capabilities()
        if len(present) == 1 or not may_start:  # of unlike GPUs, only CUDA knows which is first
            return min(present, default=None)
    return driver.capability(0) if driver.is_available() else None


def management_library() -> Any:
    return ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")


@cache
def _capabilities() -> frozenset[int]:
    try:
        nvml = management_library()
    except OSError:
        return frozenset()
    if nvml.nvmlInit_v2():
        return frozenset()
    count, handle, major, minor, found = ctypes.c_uint(), ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int(), set()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        if not (
            nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
            or nvml.nvmlDeviceGetCudaComputeCapability(handle, ctypes.byref(major), ctypes.byref(minor))
        ):
            found.add(10 * major.value + minor.value)
    nvml.nvmlShutdown()
    return frozenset(found)
