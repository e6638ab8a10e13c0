"""A host that launches the first release's code by its documented ABI can launch today's."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

import reducegen

PROGRAMS = Path(__file__).parent / "programs"


def entries(ptx):
    """For each entry: the bytes of each parameter, with `*` for a pointer, and the directives after them."""
    found = {}
    for name, parameters, directives in re.findall(r"\.entry ([\w$]+)\((.*?)\)(.*?)\{", ptx, re.DOTALL):
        sizes = []
        for parameter in parameters.split(","):
            bits, count = re.search(r"\.[a-z](\d+) ", parameter)[1], re.search(r"\[(\d+)\]", parameter)
            sizes.append("*" if ".ptr" in parameter else int(bits) // 8 * int(count[1] if count else 1))
        found[name] = sizes, " ".join(directives.split())
    return found


def test_entries_and_parameters():
    ptx = reducegen.compile(PROGRAMS / "abi.rk", "sm_80").ptx
    found = entries(ptx)
    assert list(found) == ["scalars", "best", "WARP_SZ$"]
    assert found["scalars"][0] == [1, 1, "*", 2, 2, 4, 4, "*", 8, 8, 8, 8]
    assert found["best"][0] == ["*", "*", "*", 4, "*", 8]
    assert ".reqntid 16, 4, 1" in found["best"][1]
    assert ".version 7.0" in ptx and ".extern .shared" not in ptx
    assert (
        ".reqnctapercluster 4, 1, 1" in entries(reducegen.compile(PROGRAMS / "clusters.rk", "sm_90").ptx)["clusters"][1]
    )


def test_amd_arguments(command):
    Path("abi.rk").write_text((PROGRAMS / "abi.rk").read_text())
    code = command("compile abi.rk --kernel best --arch gfx942").out
    arguments = re.findall(r"\.offset: +(\d+)\s+\.size: +(\d+)\s+\.value_kind: +(global_buffer|by_value)", code)
    assert [(int(offset), int(size)) for offset, size, _ in arguments] == [
        (0, 8),
        (8, 8),
        (16, 8),
        (24, 4),
        (32, 8),
        (40, 8),
    ]
    assert "amdhsa_code_object_version 5" in code


def test_vulkan_bindings(command):
    Path("abi.rk").write_text((PROGRAMS / "abi.rk").read_text())
    code = command("compile abi.rk --kernel best --arch vulkan-32 --emit asm").out
    assert re.search(r'OpEntryPoint GLCompute \S+ "best"', code)
    assert sorted(set(re.findall(r"Binding (\d+)", code))) == list("01234")
    assert set(re.findall(r"DescriptorSet (\d+)", code)) == {"0"}


def launch(ptx, name, grid, block, arguments):
    """Through the driver alone. Arrays are copied there and back, and the rest are NumPy scalars."""
    from cuda.bindings import driver

    def call(function, *given):
        status, *results = function(*given)
        assert status == driver.CUresult.CUDA_SUCCESS, function
        return results[0] if results else None

    call(driver.cuInit, 0)
    call(driver.cuCtxPushCurrent, call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, 0)))
    module = call(driver.cuModuleLoadData, ptx.encode() + b"\0")
    arrays = [(call(driver.cuMemAlloc, a.nbytes), a) for a in arguments if isinstance(a, np.ndarray)]
    for pointer, array in arrays:
        call(driver.cuMemcpyHtoD, pointer, array.ctypes.data, array.nbytes)
    pointers = (np.uint64(int(pointer)) for pointer, _ in arrays)
    values = [np.array(next(pointers) if isinstance(a, np.ndarray) else a) for a in arguments]
    table = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    function = call(driver.cuModuleGetFunction, module, name.encode())
    call(driver.cuLaunchKernel, function, *grid, *block, 0, driver.CUstream(0), ctypes.addressof(table), 0)
    call(driver.cuCtxSynchronize)
    for pointer, array in arrays:
        call(driver.cuMemcpyDtoH, array.ctypes.data, pointer, array.nbytes)
        call(driver.cuMemFree, pointer)
    call(driver.cuModuleUnload, module)
    call(driver.cuCtxPopCurrent)


@pytest.mark.gpu
def test_a_raw_launch():
    ptx = reducegen.compile(PROGRAMS / "abi.rk", "sm_75").ptx
    x, y = np.arange(6.0).reshape(2, 3), np.zeros((3, 9))
    arguments = [np.True_, np.int8(-2), x, np.uint16(60000), np.float16(0.5), np.int32(-5), np.float32(1.5), y]
    launch(ptx, "scalars", (3, 1, 1), (1, 1, 1), [*arguments, np.uint64(2**40), np.float64(0.1), *np.int64([2, 3])])
    assert y.tolist() == [[1, -2, 60000, 0.5, -5, 1.5, 2**40, 0.1, last] for last in (3, 4, 5)]

    x, value, index = np.random.default_rng(0).normal(size=6400).astype(np.float32), np.float32([0]), np.int64([0])
    words = 4 + 3 * 100
    workspace = np.uint32([0] + [0xDEADBEEF] * (words + 63))  # only the first word has to be zero
    for by in (1, -1):
        launch(ptx, "best", (100, 1, 1), (16, 4, 1), [x, value, index, np.float32(by), workspace, np.int64(6400)])
        assert (value[0], index[0]) == ((x * by).max(), (x * by).argmax())
        assert workspace[0] == 0 and (workspace[words:] == 0xDEADBEEF).all()
