"""A stand-in for NVIDIA's driver, and for CuPy, so that the whole way of a call on a GPU is tested without one.

Its GPUs' memory is the host's. A launch decodes the parameters as the PTX declares them, and runs the loaded version
on the executor. Only what the driver's manual promises is given: a default stream needs a current context, a kernel
runs only on its own GPU, and a call that is unsafe during a capture ruins it.
"""

import ctypes
import itertools
import re
import struct
import sys
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from reducegen import ops
from reducegen.ir.ops import Array
from reducegen.ops.operation import operation
from reducegen.runtime.binding.launch import plan_launch
from reducegen.runtime.code import Code
from reducegen.runtime.cuda import driver, presence
from reducegen.runtime.interop import adapters
from reducegen.runtime.protocol import DeviceName
from reducegen.runtime.simulator import Simulator
from reducegen.runtime.views import View

_NOT_STARTED, _INVALID_CONTEXT, _INVALID_HANDLE, _UNSUPPORTED_IN_CAPTURE = 3, 201, 400, 900
_UNSAFE_IN_CAPTURE = {"cuMemAlloc", "cuMemFree", "cuModuleLoadData", "cuModuleUnload", "cuStreamSynchronize"}
_DEFAULT_STREAMS = (0, 1, 2)
_OPERATIONS = ("sum", "rms_norm", "add_rms_norm", "layer_norm", "softmax", "log_softmax", "cross_entropy")
_HANDLES = itertools.count(1000)


class Driver:
    """Its `cu` methods have the form of cuda-python's. It has no memory pools."""

    def __init__(self, monkeypatch, capabilities=(90,), version=12000):
        if driver.library():
            pytest.skip("needs a machine with no NVIDIA driver, which finalisers would confuse with the stand-in")
        self.enums = pytest.importorskip("cuda.bindings.driver")
        self.capabilities, self.version, self.largest_cluster = capabilities, version, 8
        self.is_started, self.contexts, self.has_torch = False, [], False
        self.memory, self.modules, self.versions, self.events = {}, {}, {}, {}
        self.launches, self.attributes, self.log, self.runs_kernels = [], [], [], True
        self.captured_stream, self.is_capture_ruined, self.mode = None, False, None
        self.library = _Library(self)
        image = Code.image

        def noted(code, assumptions):
            self.versions[(made := image(code, assumptions)).ptx] = code, assumptions
            return made

        monkeypatch.setattr(Code, "image", noted)
        monkeypatch.setattr(driver, "library", lambda: self.library)
        monkeypatch.setattr(driver, "_import_bindings", lambda: _Bindings(self))
        monkeypatch.setattr(presence, "management_library", lambda: self.library)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setitem(sys.modules, "cupy", CuPy(self))
        monkeypatch.setattr(adapters, "_adapter", cache(lambda kind: kind()))
        monkeypatch.setattr(adapters, "_by_type", {})
        self.cupy = sys.modules["cupy"]
        for module, name in ((driver, "_start"), (presence, "_capabilities")):
            monkeypatch.setattr(module, name, cache(getattr(module, name).__wrapped__))
        for name in _OPERATIONS:  # afresh, since each holds the kernels that it has loaded
            monkeypatch.setattr(ops, name, operation(getattr(ops, name).__wrapped__))

    def take_over(self, torch, monkeypatch):
        """Makes torch's tensors on the host pass for those on GPU 0, whose current stream is `torch_stream`."""
        self.has_torch, self.torch_stream, guards = True, 0, torch._C._dynamo.guards
        monkeypatch.setattr(torch.Tensor, "is_cuda", torch.Tensor.is_cpu, raising=False)
        monkeypatch.setattr(torch.Tensor, "get_device", lambda _: 0, raising=False)
        monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: self.torch_stream, raising=False)
        monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0, raising=False)
        monkeypatch.setattr(guards, "_empty_strided_cuda", guards._empty_strided_cpu)

    def array(self, data, device=0, stream=None, is_read_only=False):
        """`data`'s own memory, as an array of no particular library."""
        self.place(data, device)
        return Foreign(data, stream, is_read_only)

    def place(self, data, device):
        self.memory[np.lib.array_utils.byte_bounds(data)[0]] = data, device

    def fetch(self, array):
        return np.asarray(SimpleNamespace(__array_interface__=array.__cuda_array_interface__)).copy()

    @contextmanager
    def capturing(self, stream):
        self.captured_stream = stream
        yield
        self.captured_stream = None

    def cuInit(self, flags):
        self.is_started = True

    def cuGetErrorString(self, code):
        return code.name.encode()

    def cuDeviceGet(self, ordinal):
        return ordinal

    def cuDeviceGetName(self, size, device):
        return b"Stand-in"

    def cuDeviceGetAttribute(self, key, device):
        major, minor = divmod(self.capabilities[device], 10)
        return {"MAJOR": major, "MINOR": minor, "COUNT": 8, "OPTIN": 96 << 10}[key.name.rpartition("_")[2]]

    def cuDevicePrimaryCtxRetain(self, device):
        return device

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def cuCtxPopCurrent(self):
        return self.contexts.pop()

    def cuCtxGetDevice(self):
        return self.contexts[-1] if self.contexts else 0

    def cuThreadExchangeStreamCaptureMode(self, mode):
        self.mode, before = mode, self.mode
        return [before]

    def cuMemAlloc(self, size):
        data = np.full(size + 256, 0xAB, np.uint8)
        self.place(aligned := data[-data.ctypes.data % 256 :][:size], self.contexts[-1])
        return aligned.ctypes.data

    def cuMemFree(self, address):
        self.memory.pop(address, None)

    def cuMemsetD8Async(self, address, value, size, stream):
        ctypes.memset(address, value, size)

    def cuMemcpyHtoD(self, to, source, size, stream=None):
        ctypes.memmove(to, source, size)

    cuMemcpyDtoH = cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = cuMemcpyDtoDAsync = cuMemcpyHtoD

    def cuPointerGetAttribute(self, key, address):
        bounds = ((np.lib.array_utils.byte_bounds(data), device) for data, device in self.memory.values())
        return next((device for (low, high), device in bounds if low <= address < high), 0 if self.has_torch else None)

    def cuModuleLoadData(self, image):
        self.modules[module := next(_HANDLES)] = image[:-1].decode(), self.contexts[-1]
        return module

    def cuModuleLoadDataEx(self, image, count, options, values):
        self.jit_options = {option.name: value for option, value in zip(options[:count], values, strict=True)}
        return self.cuModuleLoadData(image)

    def cuModuleUnload(self, module):
        self.modules.pop(module, None)  # or it is an earlier test's

    def cuModuleGetFunction(self, module, name):
        assert f".entry {name.decode()}(" in self.modules[module][0]
        return module

    def cuOccupancyMaxPotentialClusterSize(self, function, launch):
        return self.largest_cluster

    def cuStreamCreate(self, flags):
        return next(_HANDLES)

    cuEventCreate = cuStreamCreate

    def cuFuncSetAttribute(self, *arguments):
        pass

    cuStreamSynchronize = cuStreamDestroy = cuFuncSetAttribute

    def cuEventRecord(self, event, stream):
        self.events[event] = stream

    def cuStreamWaitEvent(self, stream, event, flags):
        self.log.append(f"{stream} waits for {self.events[event]}")

    def launch(self, configuration, function, pointers):
        *shape, stream, attributes, count = struct.unpack_from("<7I4xQQI", configuration)
        ptx, device = self.modules[function]
        if stream in _DEFAULT_STREAMS and self.contexts[-1:] != [device]:
            return _INVALID_HANDLE if self.contexts else _INVALID_CONTEXT
        if self.runs_kernels:
            self.log.append(f"launch on {stream}")
            self.attributes.append([*struct.iter_unpack("<i4xi60x", ctypes.string_at(attributes, 72 * count))])
            self.launches.append(self._run(ptx, device, tuple(shape[:3]), tuple(shape[3:6]), pointers))
        return 0

    def _run(self, ptx, device, grid, block, pointers):
        code, assumptions = self.versions[ptx]
        kernel = code.specialised(assumptions).lowered
        heading = ptx[ptx.index(".entry") :].partition(")")[0]
        declared = re.findall(r"\.param.* \.[a-z](\d+) [^[\n]*\[?(\d*)", heading)
        widths = [int(bits) // 8 * int(count or 1) for bits, count in declared]
        assert (len(widths), block) == (len(pointers), kernel.block)
        words = [ctypes.string_at(pointer, width) for pointer, width in zip(pointers, widths, strict=True)]
        given = list(zip(kernel.launch_parameters, (int.from_bytes(word, "little") for word in words), strict=True))
        addresses = {each.name: bits for each, bits in given if isinstance(each, Array)}
        numbers = [(each.name, each.value.type.decode(bits)) for each, bits in given if not isinstance(each, Array)]
        count = len(numbers) - len(kernel.strides)
        launch, strides = plan_launch(code.header, {}, dict(numbers[:count])), (step for _, step in numbers[count:])
        assert launch.grid == grid
        views, arrays = {}, {}
        for array, shape in launch.shapes.items():
            steps = tuple(next(strides) for _ in shape) if array.name in assumptions.strided else None
            views[array.name] = View(addresses[array.name], array.element, shape, steps)
            assert 0 in shape or self.cuPointerGetAttribute(None, addresses[array.name]) == device
            arrays[array] = views[array.name].as_numpy(True)
        assert code.assumptions_for(launch, views) == assumptions, "this version is for another class of calls"
        Simulator(DeviceName.CPU, "").run(code, launch, arrays)
        return SimpleNamespace(ptx=ptx, device=device, addresses=addresses)


class _Bindings:
    def __init__(self, driver):
        self._driver = driver

    def __getattr__(self, name):
        if name.startswith("CU"):
            return getattr(self._driver.enums, name)
        own, function = self._driver, getattr(self._driver, name)

        def call(*arguments):
            if name in _UNSAFE_IN_CAPTURE and own.captured_stream and "RELAXED" not in repr(own.mode):
                own.is_capture_ruined = True
                return _UNSUPPORTED_IN_CAPTURE, None
            result = function(*arguments)
            return (0,) if result is None else (0, *result) if isinstance(result, list) else (0, result)

        return call


class _Library:
    """The functions that are called through ctypes, and NVML's."""

    def __init__(self, driver):
        self._driver = driver

    def cuDriverGetVersion(self, version):
        version._obj.value = self._driver.version

    def cuDeviceGetCount(self, count):
        return 0 if self._driver.is_started else _NOT_STARTED

    def cuLaunchKernelEx(self, configuration, function, pointers, extra):
        return self._driver.launch(configuration._obj, ctypes.addressof(function._obj), pointers._obj)

    def cuStreamGetCaptureInfo(self, stream, state, identity):
        state._obj.value = identity._obj.value = int(
            bool(stream.value) and stream.value == self._driver.captured_stream
        )
        return self._needs_context(stream)

    def cuStreamIsCapturing(self, stream, state):
        state[0] = stream.value == self._driver.captured_stream
        return self._needs_context(stream)

    def cuStreamGetId(self, stream, identity):
        identity._obj.value = stream.value
        return self._needs_context(stream)

    def cuEventRecord(self, event, stream):
        self._driver.cuEventRecord(event.value, stream.value or 0)
        return self._needs_context(stream)

    def _needs_context(self, stream):
        return _INVALID_CONTEXT if (stream.value or 0) in _DEFAULT_STREAMS and not self._driver.contexts else 0

    def nvmlInit_v2(self):
        return 0

    nvmlShutdown = nvmlInit_v2

    def nvmlDeviceGetCount_v2(self, count):
        count._obj.value = len(self._driver.capabilities)

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        handle._obj.value = index + 1

    def nvmlDeviceGetCudaComputeCapability(self, handle, major, minor):
        major._obj.value, minor._obj.value = divmod(self._driver.capabilities[handle.value - 1], 10)


class Foreign:
    def __init__(self, data, stream=None, is_read_only=False):
        self.__cuda_array_interface__ = data.__array_interface__ | {
            "data": (data.ctypes.data, is_read_only),
            "stream": stream,
        }


class CuPy:
    """The little of the module that the runtime uses. Like the real one, it has a current stream for each GPU."""

    __version__ = "14.0.0"

    def __init__(self, driver):
        self._driver, self.device, self.streams = driver, 0, {}
        self.cuda = SimpleNamespace(
            Device=self._on_device,
            Stream=SimpleNamespace(from_external=lambda stream: self.on_stream(stream.__cuda_stream__()[1])),
            get_current_stream=lambda device: SimpleNamespace(ptr=self.streams.get(device, 0)),
            runtime=SimpleNamespace(getDevice=lambda: self.device),
        )

    def ndarray(self, shape, dtype):
        return self.wrap(np.empty(shape, dtype), self.device)

    def wrap(self, data, device=0):
        self._driver.place(data, device)
        return ndarray(self, data, device)

    @contextmanager
    def on_stream(self, stream):
        device, before = self.device, dict(self.streams)
        self.streams[device] = stream
        yield
        self.streams = before

    @contextmanager
    def _on_device(self, device):
        self.device, before = device, self.device
        yield
        self.device = before


class ndarray:
    __module__ = "cupy"

    def __init__(self, cupy, data, device):
        self.host, self.data, self._cupy = data, SimpleNamespace(ptr=data.ctypes.data, device_id=device), cupy
        self.dtype, self.shape, self.strides, self.size = data.dtype, data.shape, data.strides, data.size
        self._c_contiguous, self.made_on = data.flags.c_contiguous, cupy.streams.get(device, 0)

    def __getitem__(self, key):
        return ndarray(self._cupy, self.host[key], self.data.device_id)
