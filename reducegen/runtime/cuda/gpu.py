"""The `cuda` device."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TYPE_CHECKING

from reducegen.errors import LaunchError
from reducegen.ir.ops import Array, Assumptions
from reducegen.runtime.binding.grid import LARGEST_GRID
from reducegen.runtime.code import Code, as_code
from reducegen.runtime.cuda import driver
from reducegen.runtime.cuda.context import Context
from reducegen.runtime.cuda.events import Events
from reducegen.runtime.cuda.function import Function
from reducegen.runtime.cuda.workspaces import Workspaces
from reducegen.runtime.protocol import DeviceName
from reducegen.targets import Feature
from reducegen.targets.nvidia import floor_for, runs_on

if TYPE_CHECKING:
    from reducegen.pipeline import Compiled
    from reducegen.runtime.binding.launch import Launch
    from reducegen.sim.scalars import Data

_PORTABLE_CLUSTER = 8
_EMPTY_KERNEL = b".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry empty() .maxntid 1024 { ret; }"


class Gpu:
    name = DeviceName.CUDA
    largest_grid = LARGEST_GRID

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        device = driver.call("cuDeviceGet", ordinal)
        self.card = driver.call("cuDeviceGetName", 256, device).split(b"\0")[0].decode()
        self.capability = driver.capability(ordinal)
        self.target = floor_for(self.capability)
        self.multiprocessors = driver.attribute(ordinal, "MULTIPROCESSOR_COUNT")
        self.most_shared_bytes = driver.attribute(ordinal, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.description = f"cuda ({self.card}, sm_{self.capability})"
        self.context = Context(device)
        self.events, self.workspaces = Events(self.context), Workspaces(self.context)
        self.zeroed_workspaces = Workspaces(self.context)  # apart, since a grid reduction leaves its totals behind
        self._functions: weakref.WeakKeyDictionary[Code, dict[Assumptions, Function]] = weakref.WeakKeyDictionary()
        self._cluster_blocks: dict[tuple[int, int], int] = {}

    def current(self) -> AbstractContextManager[None]:
        return self.context.current()

    def load(self, code: Code, assumptions: Assumptions) -> Function:
        """It stays loaded for as long as it or the code is held."""
        versions = self._functions.setdefault(code, {})
        if assumptions not in versions:
            kernel, target = code.header, code.options.target
            if target.backend != "nvptx" or not runs_on(target, self.capability):
                message = f"code for {target.name} cannot run on this GPU, {self.card}, which is sm_{self.capability}"
                hint = f"compile with `--arch {self.target.name}` or a lower floor, or use `--device cpu`"
                raise LaunchError(message, hint=hint)
            if (needed := sum(array.padded_bytes for array in kernel.shared)) > self.most_shared_bytes:
                message = f"`{kernel.name}` has {needed} bytes of shared memory"
                raise LaunchError(f"{message}, but {self.card} allows {self.most_shared_bytes}", kernel.span)
            ptx, parameters, shared_bytes = code.image(assumptions)
            function = Function(self, ptx.encode(), kernel.symbol, kernel.block, parameters, shared_bytes)
            versions.setdefault(assumptions, function)
        return versions[assumptions]

    def most_cluster_blocks(self, threads: int = 1024, shared_bytes: int = 0) -> int:
        """A small GPU, or a slice of a large one, allows fewer than eight."""
        if Feature.CLUSTERS not in self.target.features:
            return 1
        if (threads, shared_bytes) not in self._cluster_blocks:
            probe = Function(self, _EMPTY_KERNEL, "empty", (threads, 1, 1), 0, shared_bytes)
            launch = driver.bindings().CUlaunchConfig()
            launch.gridDimX, launch.gridDimY, launch.gridDimZ = _PORTABLE_CLUSTER, 1, 1
            launch.blockDimX, launch.blockDimY, launch.blockDimZ = probe.block
            launch.sharedMemBytes = shared_bytes
            with self.context.beside_captures():
                most = driver.call("cuOccupancyMaxPotentialClusterSize", probe.handle, launch)
            self._cluster_blocks[threads, shared_bytes] = max(1, min(int(most), _PORTABLE_CLUSTER))
        return self._cluster_blocks[threads, shared_bytes]

    @contextmanager
    def copy_of(self, data: Data) -> Iterator[int]:
        """The address of a copy on the GPU of a packed array. The context must be current."""
        address = driver.call("cuMemAlloc", max(1, data.nbytes))
        try:
            driver.call("cuMemcpyHtoD", address, data.ctypes.data, data.nbytes)
            yield int(address)
        finally:
            driver.bindings().cuMemFree(address)

    def copy_back(self, address: int, data: Data) -> None:
        driver.call("cuMemcpyDtoH", data.ctypes.data, address, data.nbytes)

    @contextmanager
    def staged(
        self, code: Code | Compiled, launch: Launch, arrays: Mapping[Array, Data]
    ) -> Iterator[Callable[[], None]]:
        """Copies the arrays over, gives a function that launches the kernel, and at the end copies the results back."""
        from reducegen.runtime.cuda.staging import mirrored, parameter_values

        code = as_code(code)
        with self.current(), mirrored(arrays) as views:
            function = self.load(code, code.assumptions_for(launch, views))
            values = parameter_values(code.header, launch, views)
            yield lambda: function.launch(launch.grid, values)

    def run(self, code: Code | Compiled, launch: Launch, arrays: Mapping[Array, Data]) -> None:
        with self.staged(code, launch, arrays) as start:
            start()

    def milliseconds(self, work: Callable[[], None]) -> float:
        return self.events.milliseconds(work)


@cache
def open_gpu(ordinal: int) -> Gpu:
    return Gpu(ordinal)
