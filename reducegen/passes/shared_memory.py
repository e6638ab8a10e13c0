"""Fits a kernel's shared arrays into its target's shared memory."""

from __future__ import annotations

from dataclasses import replace

from reducegen.errors import CompileError
from reducegen.ir.ops import Kernel
from reducegen.targets import Target


def place_shared_arrays(kernel: Kernel, target: Target) -> Kernel:
    """They are static if they can be, since a launch then has nothing to ask for."""
    needed = sum(array.padded_bytes for array in kernel.shared)
    if needed > target.shared_bytes:
        message = f"`{kernel.name}` needs {needed} bytes of shared memory, but {target.name} has {target.shared_bytes}"
        raise CompileError(message, max(kernel.shared, key=lambda array: array.padded_bytes).span)
    if target.static_shared_bytes is None or needed <= target.static_shared_bytes:
        return kernel
    scratch = sum(array.padded_bytes for array in kernel.shared if array.is_scratch)
    if scratch > target.static_shared_bytes:
        message = f"`{kernel.name}` needs {scratch} bytes of shared memory for its collectives, "
        message += f"but {target.name} allows them {target.static_shared_bytes}"
        raise CompileError(message, kernel.span, hint="put repeated collectives in a loop, or split the kernel")
    return replace(kernel, dynamic_shared_bytes=needed - scratch)
