"""The CUDA driver, with its failures as `LaunchError`. Nothing is loaded until it is needed.

Most calls go through cuda-python. The few that are made at each launch go straight to the library, which is quicker.
"""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import Any

from reducegen.errors import LaunchError

LEGACY_STREAM = 1  # the name of stream 0 in DLPack and the CUDA array interface, which the driver knows too
LEAST_VERSION = 12000

_ON_CPU = "run it with `--device cpu`, which names the line and the thread"
_HINTS = {
    "CUDA_ERROR_OUT_OF_MEMORY": "the GPU has too little free memory for these arrays",
    "CUDA_ERROR_ILLEGAL_ADDRESS": _ON_CPU,
    "CUDA_ERROR_ASSERT": "an `assert` failed, and the driver has printed its line; CUDA stays unusable in this process",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "the driver is older than this floor: update it, or pick a lower `--arch`",
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": "try a smaller block",
    "CUDA_ERROR_INVALID_CLUSTER_SIZE": "this GPU, or this slice of one, allows fewer blocks in a cluster",
    "CUDA_ERROR_NOT_INITIALIZED": "CUDA cannot be used in a process forked from one that used it: start with `spawn`",
}


@cache
def library() -> Any:
    """None if no driver is installed. Loading it starts nothing."""
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


@cache
def _start() -> Any | str:
    """The bindings, or why there is no GPU to use."""
    if library() is None:
        return "no NVIDIA driver is installed"
    if version() < LEAST_VERSION:
        found = f"{version() // 1000}.{version() % 1000 // 10}"
        return f"the NVIDIA driver is for CUDA {found}, but 12.0 (driver 525) or later is needed"
    try:
        driver = _import_bindings()
    except ImportError:
        return "the cuda-bindings package is not installed"
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        return f"the NVIDIA driver cannot be used ({error})"
    return f"the NVIDIA driver did not start ({status.name})" if status else driver


def _import_bindings() -> Any:
    from cuda.bindings import driver

    return driver


def is_available() -> bool:
    """Starts the driver, after which a forked process cannot use CUDA."""
    return not isinstance(_start(), str)


def has_started() -> bool:
    """Whether anything in this process has started the driver."""
    return library() is not None and library().cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0


def bindings() -> Any:
    if isinstance(driver := _start(), str):
        raise LaunchError(f"cannot use the device `cuda`: {driver}", hint="`cpu` runs the same program with no GPU")
    return driver


def call(function: str, *arguments: object) -> Any:
    """Calls the driver, and gives its result, or its results if it has several."""
    try:
        status, *results = getattr(bindings(), function)(*arguments)
    except RuntimeError as error:
        raise LaunchError(f"the NVIDIA driver lacks {function} ({error})", hint="update it") from None
    if status:
        raise failure(function, status)
    return results[0] if len(results) == 1 else results


def failure(function: str, status: int) -> LaunchError:
    try:
        code = bindings().CUresult(status)
    except ValueError:
        return LaunchError(f"{function} failed with the code {status}")
    text = bindings().cuGetErrorString(code)[1] or b"unknown error"
    return LaunchError(f"{function} failed: {text.decode()} ({code.name})", hint=_HINTS.get(code.name))


def attribute(ordinal: int, name: str) -> int:
    key = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", key, call("cuDeviceGet", ordinal)))


def capability(ordinal: int) -> int:
    """90 for an H100."""
    return attribute(ordinal, "COMPUTE_CAPABILITY_MAJOR") * 10 + attribute(ordinal, "COMPUTE_CAPABILITY_MINOR")


def owner_of(address: int) -> int:
    """The ordinal of the GPU that has the memory."""
    key = bindings().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(call("cuPointerGetAttribute", key, address))


def current_device() -> int:
    status, device = bindings().cuCtxGetDevice()
    return 0 if status else int(device)


def capture_of(stream: int) -> int | None:
    """The identity of the graph that the stream is being captured into."""
    state, identity = ctypes.c_int(), ctypes.c_uint64()
    # This name keeps its first meaning in the library, while cuda-python's needs a driver as new as itself.
    status = library().cuStreamGetCaptureInfo(ctypes.c_void_p(stream), ctypes.byref(state), ctypes.byref(identity))
    if status:
        raise failure("cuStreamGetCaptureInfo", status)
    return identity.value if state.value else None


def version() -> int:
    """The newest CUDA that it serves: 12030 for 12.3."""
    library().cuDriverGetVersion(ctypes.byref(found := ctypes.c_int()))
    return found.value
