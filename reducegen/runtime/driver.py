"""The CUDA driver, through cuda-python, with its failures as `LaunchError`. Nothing is imported until it is needed."""

from __future__ import annotations

import ctypes
import sys
import threading
from functools import cache
from typing import Any

from reducegen.errors import LaunchError

LOCK = threading.RLock()  # for the runtime's own records of what it holds on a GPU

_HINTS = {
    "CUDA_ERROR_OUT_OF_MEMORY": "the GPU has too little free memory for these arrays",
    "CUDA_ERROR_ILLEGAL_ADDRESS": "run it with `--device cpu`, which names the line and the thread",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "the driver is older than this floor: update it, or pick a lower `--arch`",
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": "try a smaller block",
}


@cache
def _start() -> Any | str:
    """The bindings, or why there is no GPU to use."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")  # far quicker to fail than the import
    except OSError:
        return "no NVIDIA driver is installed"
    try:
        from cuda.bindings import driver
    except ImportError:
        return "the cuda-bindings package is not installed"
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        return f"the NVIDIA driver cannot be used ({error})"
    return f"the NVIDIA driver did not start ({status.name})" if status else driver


def is_available() -> bool:
    return not isinstance(_start(), str)


def bindings() -> Any:
    if isinstance(driver := _start(), str):
        raise LaunchError(f"cannot use the device `cuda`: {driver}", hint="`cpu` runs the same program with no GPU")
    return driver


def call(function: str, *arguments: object) -> Any:
    """Calls the driver, and gives its result, or its results if it has several."""
    status, *results = getattr(bindings(), function)(*arguments)
    if status:
        raise failure(function, status)
    return results[0] if len(results) == 1 else results


def failure(function: str, status: Any) -> LaunchError:
    text = bindings().cuGetErrorString(status)[1] or b"unknown error"
    return LaunchError(f"{function} failed: {text.decode()} ({status.name})", hint=_HINTS.get(status.name))


def attribute(ordinal: int, name: str) -> int:
    key = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", key, call("cuDeviceGet", ordinal)))


def capability(ordinal: int) -> int:
    """90 for an H100."""
    return attribute(ordinal, "COMPUTE_CAPABILITY_MAJOR") * 10 + attribute(ordinal, "COMPUTE_CAPABILITY_MINOR")
