"""`module.numba` against Numba's own compiler and NVIDIA's linker, which need no GPU."""

import re
import runpy

import numpy as np
import pytest

import reducegen
from conftest import optional
from support import EXAMPLES

pytestmark = pytest.mark.filterwarnings("error:NVRTC log")

MIXED = """
    export fn mixed(a: bool, b: i8, c: u16, d: (i64, (bool, f64)), e: f32[2]) -> (bool, i8, (u16, f64), f32[2], i64) {
        return (!a, b - 1, (c + 1, if d.1.0 { d.1.1 } else { 0 }), [e[1], e[0]], d.0 + i64(b));
    }"""


@pytest.fixture
def cuda(monkeypatch):
    optional("numba_cuda")
    # It asks for the driver's version only to warn of an old one.
    monkeypatch.setattr("cuda.core._program.driver_version", lambda: (99, 0, 0), raising=False)
    return optional("numba.cuda")


def compiled(cuda, kernel, signature, output):
    """The kernel's code, and then that of each source that it links."""
    codes, _ = cuda.compile_all(kernel, signature, device=False, abi="numba", cc=(9, 0), output=output)
    codes = [getattr(code, "code", code) for code in codes]
    return [code.encode() if isinstance(code, str) else code for code in codes]


def linked(cuda, kernel, signature="void(int64[::1])"):
    """The PTX after link-time optimisation, which Numba uses wherever it can."""
    linker, options = optional("cuda.bindings.nvjitlink"), ["-arch=sm_90", "-lto", "-ptx"]
    handle = linker.create(len(options), options)
    for code in compiled(cuda, kernel, signature, "ltoir"):
        linker.add_data(handle, linker.InputType.LTOIR, code, len(code), "part")
    linker.complete(handle)
    ptx = bytearray(linker.get_linked_ptx_size(handle))
    linker.get_linked_ptx(handle, ptx)
    linker.destroy(handle)
    return ptx.decode()


def stored(ptx):
    """The integers that a kernel stores, by their places, once the linker has worked them all out."""
    constants = dict(re.findall(r"mov\.[ub]64\s+(%rd\d+), (-?\d+);", ptx))
    stores = re.findall(r"st\.global\.[ub]64\s+\[%rd\d+\+?(\d*)\], (\S+);", ptx)
    return [int(constants.get(value, value)) for _, value in sorted(stores, key=lambda store: int(store[0] or 0))]


@pytest.fixture
def calls_mixed(cuda):
    mixed = reducegen.compile(MIXED).numba("mixed")

    def kernel(y):
        a, b, c, d, e = mixed(
            False, np.int8(-5), np.uint16(65000), (1 << 40, (True, 7.0)), (np.float32(8), np.float32(9))
        )
        y[0], y[1], y[2], y[3], y[4], y[5], y[6] = a, b, c[0], c[1], d[0], d[1], e

    return kernel


def test_values_of_every_shape_go_in_and_come_out(cuda, calls_mixed):
    assert stored(linked(cuda, calls_mixed)) == [1, -6, 65001, 7, 9, 8, (1 << 40) - 5]


def test_both_sides_have_the_same_parameters_without_link_time_optimisation(cuda, calls_mixed):
    caller, callee = (
        re.findall(r"\.param \.(\w+) reducegen_mixed_\w+_param_\d+", code.decode())
        for code in compiled(cuda, calls_mixed, "void(int64[::1])", "ptx")
    )
    assert caller == callee == ["b64", "b32", "b32", "b32", "b64", "b32", "b64", "b32", "b32"]


def test_a_function_may_return_nothing(cuda):
    wait = reducegen.compile("export fn wait() block(64) { block.barrier(); }").numba("wait")

    def kernel(y):
        wait()
        y[0] = 3

    ptx = linked(cuda, kernel)
    assert stored(ptx) == [3]
    assert re.search(r"bar(rier)?\.sync", ptx)


@pytest.mark.parametrize("name", ["result", "a0"])
def test_a_function_may_be_named_as_its_wrappers_parameters_are(cuda, name):
    twice = reducegen.compile(f"export fn {name}(v: i64) -> i64 {{ return 2 * v; }}").numba(name)

    def kernel(y):
        y[0] = twice(21)

    assert stored(linked(cuda, kernel)) == [42]


def test_a_function_that_is_asked_for_twice_is_linked_once(cuda):
    first, second = (reducegen.compile("export fn f(v: i64) -> i64 { return v + 1; }").numba("f") for _ in range(2))

    def kernel(y):
        y[0] = second(first(1))

    assert stored(linked(cuda, kernel)) == [3]


def test_functions_of_one_name_from_two_files_stay_apart(cuda):
    first, second = (reducegen.compile(f"export fn f(v: i64) -> i64 {{ return v * {k}; }}").numba("f") for k in (2, 5))

    def kernel(y):
        y[0], y[1] = first(1), second(1)

    assert stored(linked(cuda, kernel)) == [2, 5]


def test_numbas_old_target_is_refused(cuda, monkeypatch):
    monkeypatch.setattr(cuda, "declare_device", lambda name, sig: None)
    with pytest.raises(reducegen.CompileError, match="numba-cuda"):
        reducegen.compile("export fn old(v: i32) -> i32 { return v; }").numba("old")


def test_the_example_links_with_its_collectives_inline(cuda):
    kernel = runpy.run_path(EXAMPLES / "cuda" / "with_numba.py")["find_peaks"].py_func
    ptx = linked(cuda, kernel, "void(float32[:, ::1], float32, float32[:, ::1], int32[:, ::1])")
    assert "redux.sync" in ptx
    assert "shfl.sync" in ptx
    assert not re.search(r"\bcall\b", ptx)
