"""Where a plan runs: what the machine there allows, and how kernels and tables get to it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from reducegen.errors import CompileError, Source
from reducegen.fusion.launches import Launch
from reducegen.fusion.schedules.schedule import Machine
from reducegen.ir.ops import Assumptions
from reducegen.ir.types import Number
from reducegen.passes import Options
from reducegen.passes.assumptions import assumptions_for
from reducegen.runtime.code import Code, SpecialisedCall
from reducegen.runtime.cuda import Gpu, driver, open_gpu
from reducegen.runtime.devices import DeviceName, choose_target, open_device
from reducegen.runtime.views import HOST, NUMPY_DTYPES, Element, Shape, View
from reducegen.targets import Feature
from reducegen.unit import Unit

Launcher = Callable[[tuple[int, int, int], Sequence[Number], int], None]  # as `Function.launch`

# With no GPU to ask, a plan is that for an H100, so that the CPU checks the kernels that a GPU would run.
_MULTIPROCESSORS = 132
_CLUSTER_BLOCKS = 8
_VULKAN_SHARED_BYTES = 16 << 10  # what every device has
_VULKAN_GRID = 65535  # likewise
_VULKAN_BUFFER = 1 << 27  # likewise, in bytes
_MOST_KERNELS = 1024

_CAPTURED: set[_Upload] = set()  # a graph may outlive the plan that it came from


class Place:
    def __init__(self, ordinal: int, device: object, arch: str | None, fast_math: bool) -> None:
        """`ordinal` is that of the arrays' GPU. `device` says where arrays on the host run."""
        if device not in tuple(DeviceName):
            raise CompileError(f"unknown device `{device}`", hint="the choices are " + ", ".join(DeviceName))
        self.ordinal, self.name = ordinal, DeviceName(str(device)) if ordinal == HOST else DeviceName.CUDA
        target = choose_target(arch, self.name, None if ordinal == HOST else ordinal)
        self.options = Options(target, fast_math=fast_math, may_rake=False)  # schedules count on one barrier
        opened = open_device(self.name, target) if ordinal == HOST else open_gpu(ordinal)
        blocks = _CLUSTER_BLOCKS if Feature.CLUSTERS in target.features else 1
        if isinstance(opened, Gpu):
            blocks = min(blocks, opened.most_cluster_blocks())
            room = min(target.shared_bytes, opened.most_shared_bytes)
            self.machine = Machine(target, opened.multiprocessors, blocks, room, opened.largest_grid[0])
        elif target.backend == "spirv":
            self.machine = Machine(target, _MULTIPROCESSORS, blocks, _VULKAN_SHARED_BYTES, _VULKAN_GRID, _VULKAN_BUFFER)
        else:
            self.machine = Machine(target, _MULTIPROCESSORS, blocks, target.shared_bytes, opened.largest_grid[0])

    def specialised(self, launch: Launch) -> SpecialisedCall:
        code = self._unit(launch).code(launch.name, {})
        return code.call(_assumptions(code, launch))

    def launcher(self, launch: Launch) -> Launcher:
        """It takes the arrays' addresses, the scalars, and the arrays' sizes."""
        unit = self._unit(launch)
        if self.ordinal != HOST:
            code = unit.code(launch.name, {})
            return open_gpu(self.ordinal).load(code, _assumptions(code, launch)).launch
        function, arrays = unit.function(launch.name), list(launch.text.arrays.values())

        def on_host(grid: tuple[int, int, int], values: Sequence[Any], stream: int) -> None:
            views = (
                View(address, array.buffer.element, (size, array.vector)[: 1 + array.has_rows], None)
                for array, address, size in zip(arrays, values, values[-len(arrays) :], strict=False)
            )
            given = (view.as_numpy(array.is_written) for view, array in zip(views, arrays, strict=True))
            function(*given, *values[len(arrays) : -len(arrays)])

        return on_host

    def table(self, data: Any) -> Callable[[int], int]:
        """Gives a constant array's address, for a launch on a stream."""
        return (lambda _: data.ctypes.data) if self.ordinal == HOST else _Upload(open_gpu(self.ordinal), data).address

    def _unit(self, launch: Launch) -> Unit:
        starts_early = launch.may_start_early and Feature.EARLY_START in self.options.target.features
        return _unit(launch.name, launch.source, replace(self.options, starts_early=starts_early), self.name)


def allocate_on_host(like: object, element: Element, shape: Shape, device: int, stream: int) -> tuple[Any, int]:
    data = np.empty(shape, NUMPY_DTYPES[element])
    return data, data.ctypes.data


@lru_cache(_MOST_KERNELS)
def _unit(name: str, text: str, options: Options, device: DeviceName) -> Unit:
    return Unit(Source(f"<fused {name}>", text), options, {}, device)


def _assumptions(code: Code, launch: Launch) -> Assumptions:
    """The plan has seen to it that every array is flat, and that those with vectors are aligned."""
    if code.options.target.backend != "nvptx":
        return Assumptions()
    return assumptions_for(code.header, launch.sizes, {})


class _Upload:
    def __init__(self, gpu: Gpu, data: Any) -> None:
        self._address = gpu.context.allocate(data.nbytes)
        weakref.finalize(self, gpu.context.release, "cuMemFree", self._address).atexit = False
        with gpu.context.beside_captures():
            stream = driver.call("cuStreamCreate", driver.bindings().CUstream_flags.CU_STREAM_NON_BLOCKING)
            driver.call("cuMemcpyHtoDAsync", self._address, data.ctypes.data, data.nbytes, stream)
            driver.call("cuStreamSynchronize", stream)
            driver.call("cuStreamDestroy", stream)

    def address(self, stream: int) -> int:
        if stream and driver.capture_of(stream) is not None:
            _CAPTURED.add(self)
        return self._address
