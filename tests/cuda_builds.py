"""Builds C++ that includes a header: with nvcc, with NVRTC, or with g++ on simulated_cuda/, which needs no GPU."""

import ctypes
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from reducegen.runtime.cuda import driver

# What a pointer or a scalar of each type is to a caller.
CPP_TYPES = {f"{kind}{bits}": f"std::{'u' * (kind == 'u')}int{bits}_t" for kind in "iu" for bits in (8, 16, 32, 64)}
CPP_TYPES |= {"bool": "bool", "f16": "__half", "bf16": "__nv_bfloat16", "f32": "float", "f64": "double"}
CPP_TYPES |= {"f8e4m3fn": "__nv_fp8_e4m3", "f8e5m2": "__nv_fp8_e5m2"}

_PTX_IN_CPP = {
    r'asm\(text " %0, %1;".*?\);': "r = simulated::unary<To>(text, a);",
    r'asm\(text " %0, %1, %2;".*?\);': "r = simulated::binary(text, a, b);",
    r'asm\("{ .reg .pred p; " text.*?\)\);': "r = simulated::test(text, a, b);",
    r'asm\("fma.rn.f32.*?\)\);': "r = std::fma(a, b, c);",
    r'asm volatile\("redux.*?\)\);': "r = simulated::redux(text, a);",
    r'asm\("mov.u32 %0, %%laneid;".*?\);': "r = simulated::lane();",
    r'asm volatile\("atom.add.noftz.*?"memory"\);': "r = at->bits; *at = to_##T(to_f32(*at) + to_f32(value));",
    r"extern __shared__ .* reducegen_dynamic\[\];": "unsigned char* const reducegen_dynamic = dynamic_shared;",
}
_CUDAS_FLOATS = "#ifdef __NVCC__\n#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n#include <cuda_fp8.h>\n#endif\n"
_HARNESS = """
template <class... Parameters, class... Arguments>
cudaError_t start(void (*kernel)(Parameters...), unsigned blocks, dim3 block, Arguments... arguments) {
  cudaLaunchConfig_t launch = {};
  launch.gridDim = dim3(blocks), launch.blockDim = block;
  return cudaLaunchKernelEx(&launch, kernel, (Parameters)arguments...);
}

extern "C" int run(int which, int count, void** host, size_t* bytes) {
  void* a[256];
  for (int at = 0; at < count; at++)
    cudaMalloc(&a[at], bytes[at]), cudaMemcpy(a[at], host[at], bytes[at], cudaMemcpyDefault);
  cudaError_t error = cudaSuccess;
  switch (which) { CASES }
  const cudaError_t later = cudaDeviceSynchronize();
  for (int at = 0; at < count; at++) cudaMemcpy(host[at], a[at], bytes[at], cudaMemcpyDefault), cudaFree(a[at]);
  return error ? error : later;
}
"""


def _tool(name):
    wheels = find_spec("nvidia")
    folders = [
        path for root in (wheels.submodule_search_locations if wheels else ()) for path in Path(root).glob("cu*/bin")
    ]
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {name}")
    return found


def _finish(*command):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    return finished.returncode, (finished.stdout + finished.stderr)[:4000]


def nvcc(source, folder, *flags):
    """Its status, and all that it said. What it made is `folder/made`."""
    (folder / "source.cu").write_text(source, encoding="utf-8")
    warnings = "-Xcompiler", "-Wall,-Wextra", "-Wreorder"
    status, said = _finish(_tool("nvcc"), "-std=c++17", *warnings, *flags, "-o", folder / "made", folder / "source.cu")
    print(said)
    return status, said


def nvrtc(source, arch, *flags, names=()):
    """The PTX, or None; and all that it said. It has no include path."""
    _tool("nvcc")
    from cuda.bindings import nvrtc as api

    def written(size, read):
        text = bytearray(size(program)[1])
        read(program, text)
        return text.rstrip(b"\0").decode()

    _, program = api.nvrtcCreateProgram(source.encode(), b"source.cu", 0, [], [])
    for name in names:
        api.nvrtcAddNameExpression(program, name.encode())
    options = [each.encode() for each in ("-std=c++17", f"-arch={arch}", *flags)]
    (failed,) = api.nvrtcCompileProgram(program, len(options), options)
    ptx = None if failed else written(api.nvrtcGetPTXSize, api.nvrtcGetPTX)
    log = written(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog)
    api.nvrtcDestroyProgram(program)
    return ptx, log


@dataclass(frozen=True)
class Machine:
    """The GPU, or a simulated one of this `__CUDA_ARCH__`."""

    arch: int | None

    def build(self, source, calls, folder, *flags):
        """Each call is C++ that gives CUDA's error, and has the arrays as `a[0]` and on."""
        cases = "".join(f"case {at}: error = {call}; break;\n" for at, call in enumerate(calls))
        source = _CUDAS_FLOATS + source + _HARNESS.replace("CASES", cases)
        if self.arch is None:
            flags = *flags, f"-arch=sm_{driver.capability(0)}", "-shared", "-Xcompiler", "-fPIC"
            status, said = nvcc(source, folder, *flags)
        else:
            for pattern, simulated in _PTX_IN_CPP.items():
                source = re.sub(pattern, simulated, source)
            (folder / "source.cpp").write_text(source, encoding="utf-8")
            flags = *flags, f"-D__CUDA_ARCH__={self.arch}", f"-D__CUDA_ARCH_FAMILY_SPECIFIC__={self.arch}"
            flags += "-std=c++17", "-shared", "-fPIC", "-fno-gnu-unique", "-ffp-contract=off", "-U_FORTIFY_SOURCE", "-w"
            include = Path(__file__).with_name("simulated_cuda")
            status, said = _finish(_tool("g++"), *flags, "-I", include, "-o", folder / "made", folder / "source.cpp")
        assert (status, said) == (0, ""), said
        return Built(ctypes.CDLL(str((folder / "made").rename(folder / f"{len(list(folder.iterdir()))}.so"))))


@dataclass(frozen=True)
class Built:
    library: ctypes.CDLL

    def attempt(self, which, *arrays):
        """CUDA's error. The arrays change in place."""
        assert all(array.flags.c_contiguous for array in arrays)
        places = np.array([[array.ctypes.data for array in arrays], [array.nbytes for array in arrays]], np.uint64)
        return self.library.run(which, len(arrays), *(ctypes.c_void_p(row.ctypes.data) for row in places))

    def run(self, which, *arrays):
        assert self.attempt(which, *arrays) == 0


def machines(*archs):
    return [*map(Machine, archs), pytest.param(Machine(None), marks=pytest.mark.gpu)]
