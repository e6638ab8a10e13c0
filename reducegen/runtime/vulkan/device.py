"""The `vulkan` device."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np

from reducegen.backends.spirv import to_assembly, to_binary
from reducegen.errors import LaunchError
from reducegen.ir.ops import Argument, Array, Kernel
from reducegen.pipeline import Compiled
from reducegen.runtime.binding.grid import LARGEST_GRID, Grid
from reducegen.runtime.binding.launch import Launch
from reducegen.runtime.code import Code, as_code
from reducegen.runtime.packing import packed
from reducegen.runtime.protocol import DeviceName
from reducegen.runtime.vulkan.adapters import RECONVERGENCE, Adapter, bindings, reporting
from reducegen.runtime.vulkan.probes import repeated_ordering, roll_call, uneven_fences, with_watched_loops
from reducegen.runtime.vulkan.queue import Pipeline, Queue
from reducegen.runtime.vulkan.requirements import check_kernel, check_launch
from reducegen.sim.scalars import Data
from reducegen.targets import Target


class VulkanDevice:
    name = DeviceName.VULKAN
    largest_grid: Grid

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.description = f"vulkan ({adapter.name}, {adapter.driver})"
        x, y, z = map(min, adapter.facts["maxComputeWorkGroupCount"], LARGEST_GRID)
        self.largest_grid = x, y, z
        with reporting(f"open {adapter.name}"):
            self._queue = Queue(adapter)
        self._pipelines: WeakKeyDictionary[Compiled, Pipeline] = WeakKeyDictionary()
        self._sound_blocks: set[tuple[int, int]] = set()
        # Older releases of lavapipe end a thread's loops after 65,535 rounds, and say nothing.
        self._may_cut_loops = adapter.facts["driverID"] == bindings().VK_DRIVER_ID_MESA_LLVMPIPE

    def run(self, code: Code | Compiled, launch: Launch, arrays: Mapping[Array, Data]) -> None:
        compiled = as_code(code).for_host()
        check_launch(self.adapter, compiled.lowered, launch.grid, arrays)
        with packed(arrays) as copies:
            self._dispatch(compiled, launch, {array.name: data for array, data in copies.items()})

    def _dispatch(self, compiled: Compiled, launch: Launch, arrays: Mapping[str, Data]) -> None:
        kernel, options = compiled.lowered, compiled.options
        if compiled not in self._pipelines:
            watched = with_watched_loops(kernel) if self._may_cut_loops else kernel
            pipeline = self._load(watched, options.target, options.fast_math)
            self._check_subgroups(kernel, options.target)
            self._check_fences(kernel, options.target)
            self._pipelines[compiled] = pipeline
        scalars = [item for item in (*kernel.parameters, *kernel.dimensions) if isinstance(item, Argument)]
        words = np.array([launch.arguments[scalar.name].bits for scalar in scalars], np.uint64)
        alarms = [np.zeros(1, np.uint32)] * self._may_cut_loops
        buffers = [(words, False), *((arrays[array.name], array.access != "in") for array in kernel.arrays)]
        with reporting(f"run `{kernel.name}`"):
            self._queue.dispatch(self._pipelines[compiled], launch.grid, buffers + [(alarm, True) for alarm in alarms])
        if any(alarms):
            message = f"{self.adapter.driver} stopped a loop of `{kernel.name}` early, so its results are wrong"
            raise LaunchError(message, kernel.span, hint="this driver allows a thread 65,535 rounds: use a newer Mesa")

    def _load(self, kernel: Kernel, target: Target, fast_math: bool = False) -> Pipeline:
        assembly = to_assembly([kernel], target, fast_math, self.adapter.facts[RECONVERGENCE])
        check_kernel(self.adapter, kernel, target, assembly)
        code, buffers = to_binary(assembly, target), 1 + len(kernel.arrays)
        with reporting(f"load `{kernel.name}`"):
            return self._queue.pipeline(code, kernel.symbol, buffers, kernel.threads, target.subgroup_size)

    def _check_subgroups(self, kernel: Kernel, target: Target) -> None:
        """Vulkan does not say how a block with a tail is split, and lavapipe can run fewer lanes than it reports."""
        threads, size = kernel.threads, target.subgroup_size
        if (threads, size) in self._sound_blocks:
            return
        probe, expected = roll_call(threads, size, kernel.span)
        if not self._passes(probe, expected, kernel, target):
            message = f"{self.adapter.name} does not run {threads} threads as consecutive subgroups of {size} lanes"
            hint = f"make the block a multiple of {size}" if threads % size else "its driver reports the wrong size"
            raise LaunchError(message, kernel.span, hint=hint)
        self._sound_blocks.add((threads, size))

    def _check_fences(self, kernel: Kernel, target: Target) -> None:
        """Mesa 22's lavapipe counts a fence as a barrier, so subgroups that pass different numbers fall out of step."""
        op = repeated_ordering(kernel) if kernel.threads > target.subgroup_size else None
        if op and not self._passes(*uneven_fences(target.subgroup_size, kernel.span), kernel, target):
            message = f"{self.adapter.driver} takes a release, an acquire or a fence in a loop for a barrier"
            hint = "make it relaxed, with a `fence()` outside the loop; or give the block only one subgroup"
            raise LaunchError(message, op.span, hint=hint)

    def _passes(self, probe: Kernel, expected: Data, kernel: Kernel, target: Target) -> bool:
        found = np.zeros_like(expected)
        with reporting(f"run a check before `{kernel.name}`"):
            self._queue.dispatch(self._load(probe, target), (1, 1, 1), [(found[:0], False), (found, True)])
        return np.array_equal(found, expected)


@cache
def open_adapter(adapter: Adapter) -> VulkanDevice:
    return VulkanDevice(adapter)
