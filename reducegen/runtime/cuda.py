"""Loads PTX and launches it, in each GPU's primary context: the one that torch, CuPy and JAX use too."""

from __future__ import annotations

import ctypes
import struct
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial

from reducegen.errors import LaunchError
from reducegen.ir.ops import Array, Assumptions, Kernel
from reducegen.pipeline import Compiled, emit
from reducegen.runtime import driver
from reducegen.runtime.devices import DeviceName
from reducegen.runtime.launch import Launch
from reducegen.runtime.workspaces import Workspaces
from reducegen.sim.scalars import Data
from reducegen.targets.nvidia import floor_for, runs_on


class Function:
    """A kernel that is loaded on a GPU. Its module is unloaded with it."""

    def __init__(self, gpu: Gpu, image: bytes, name: str, block: tuple[int, int, int], parameters: int) -> None:
        with gpu.current():
            module = driver.call("cuModuleLoadData", image + b"\0")
            weakref.finalize(self, gpu.unload, module).atexit = False
            self.handle = driver.call("cuModuleGetFunction", module, name.encode())
        self.gpu, self.block = gpu, block
        self._launch = driver.bindings().cuLaunchKernel
        self._lock = threading.Lock()
        # The driver reads as many bytes of each slot as the parameter has, and GPUs and their hosts are little-endian.
        self._slots = (ctypes.c_uint64 * parameters)()
        self._pack = struct.Struct(f"<{parameters}Q").pack_into
        self._pointers = (ctypes.c_void_p * parameters)(
            *(ctypes.addressof(self._slots) + 8 * at for at in range(parameters))
        )
        self._address = ctypes.addressof(self._pointers) if parameters else 0

    def launch(self, grid: tuple[int, int, int], words: Sequence[int], stream: int = 0) -> None:
        (x, y, z), (width, height, depth) = grid, self.block
        arguments = self.handle, x, y, z, width, height, depth, 0, stream, self._address, 0
        with self._lock:
            self._pack(self._slots, 0, *words)
            (status,) = self._launch(*arguments)
            if status and status.name in ("CUDA_ERROR_INVALID_CONTEXT", "CUDA_ERROR_INVALID_HANDLE"):
                with self.gpu.current():  # it nearly always is already, and asking would slow every launch
                    (status,) = self._launch(*arguments)
        if status:
            raise driver.failure("cuLaunchKernel", status)


def parameter_words(kernel: Kernel, launch: Launch, addresses: Mapping[Array, int]) -> list[int]:
    """The kernel's ABI: its parameters in order, then its named dimensions."""
    return [
        addresses[p] if isinstance(p, Array) else launch.values[p.value].bits
        for p in (*kernel.parameters, *kernel.dimensions)
    ]


class Gpu:
    name = DeviceName.CUDA

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        device = driver.call("cuDeviceGet", ordinal)
        self.card = driver.call("cuDeviceGetName", 256, device).split(b"\0")[0].decode()
        self.capability = driver.capability(ordinal)
        self.multiprocessors = driver.attribute(ordinal, "MULTIPROCESSOR_COUNT")
        self.context = driver.call("cuDevicePrimaryCtxRetain", device)
        self.description = f"cuda ({self.card}, sm_{self.capability})"
        self._functions: weakref.WeakKeyDictionary[Compiled, dict[Assumptions, Function]] = weakref.WeakKeyDictionary()
        self.workspaces = Workspaces()

    @contextmanager
    def current(self) -> Iterator[None]:
        driver.call("cuCtxPushCurrent", self.context)
        try:
            yield
        finally:
            driver.bindings().cuCtxPopCurrent()

    def load(self, compiled: Compiled, assumptions: Assumptions) -> Function:
        versions = self._functions.setdefault(compiled, {})
        if assumptions not in versions:
            kernel, target = replace(compiled.lowered, assumptions=assumptions), compiled.options.target
            if target.backend != "nvptx" or not runs_on(target, self.capability):
                message = f"code for {target.name} cannot run on this GPU, {self.card}, which is sm_{self.capability}"
                hint = (
                    f"compile with `--arch {floor_for(self.capability).name}` or a lower floor, or use `--device cpu`"
                )
                raise LaunchError(message, hint=hint)
            ptx = str(emit("ptx", [replace(compiled, lowered=kernel)])).encode()
            strides = sum(len(array.shape) for array in kernel.arrays if array.name in assumptions.strided)
            count = len(kernel.parameters) + len(kernel.dimensions) + strides
            versions[assumptions] = Function(self, ptx, kernel.symbol, kernel.block, count)
        return versions[assumptions]

    def unload(self, module: object) -> None:
        with self.current():
            driver.bindings().cuModuleUnload(module)  # after a fault the context is lost, and the module with it

    @contextmanager
    def copy_of(self, data: Data) -> Iterator[int]:
        """The address of a copy on the GPU. The context must be current."""
        address = driver.call("cuMemAlloc", max(1, data.nbytes))
        try:
            driver.call("cuMemcpyHtoD", address, data.ctypes.data, data.nbytes)
            yield int(address)
        finally:
            driver.bindings().cuMemFree(address)

    def copy_back(self, address: int, data: Data) -> None:
        driver.call("cuMemcpyDtoH", data.ctypes.data, address, data.nbytes)

    @contextmanager
    def staged(self, compiled: Compiled, launch: Launch, arrays: Mapping[Array, Data]) -> Iterator[Callable[[], None]]:
        """Copies the arrays over, gives a function that launches the kernel, and at the end copies the results back."""
        function = self.load(compiled, Assumptions())
        with self.current(), ExitStack() as stack:
            addresses = {array: stack.enter_context(self.copy_of(data)) for array, data in arrays.items()}
            yield partial(function.launch, launch.grid, parameter_words(compiled.lowered, launch, addresses))
            driver.call("cuStreamSynchronize", 0)
            for array, data in arrays.items():
                if array.access != "in":
                    self.copy_back(addresses[array], data)

    def run(self, compiled: Compiled, launch: Launch, arrays: Mapping[Array, Data]) -> None:
        with self.staged(compiled, launch, arrays) as start:
            start()

    def milliseconds(self, work: Callable[[], None]) -> float:
        """The time between CUDA events around what `work` puts on the default stream. The context must be current."""
        with ExitStack() as stack:
            before, after = (driver.call("cuEventCreate", 0) for _ in range(2))
            for event in (before, after):
                stack.callback(driver.bindings().cuEventDestroy, event)
            driver.call("cuEventRecord", before, 0)
            work()
            driver.call("cuEventRecord", after, 0)
            driver.call("cuEventSynchronize", after)
            return float(driver.call("cuEventElapsedTime", before, after))


@cache
def open_gpu(ordinal: int) -> Gpu:
    return Gpu(ordinal)
