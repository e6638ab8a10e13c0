"""Calls on NumPy arrays, and the package's public names."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reducegen
from oracle import assert_same
from reducegen import CompileError, LaunchError
from reducegen.runtime.cuda import driver
from support import EXAMPLES, ROOT

SOURCE = """
kernel scale<T>(x: T[rows, cols], by: T, y: out T[rows, cols], sums: out T[rows]) grid(rows) block(32) {
    var sum = T(0);
    for c in range(thread_id.x, cols, 32) {
        y[block_id.x, c] = x[block_id.x, c] * by;
        sum += x[block_id.x, c];
    }
    sum = subgroup.reduce_all_add(sum);
    if thread_id.x == 0 { sums[block_id.x] = sum; }
}

kernel add(total: inout i16[n], x: i16[n], times: u8) grid(n) block(1) { total[block_id.x] += x[block_id.x] * times; }
"""
X = np.arange(120, dtype="i4").reshape(3, 40)
SHORTS = np.zeros(4, "i2")


@pytest.fixture(scope="module")
def module():
    return reducegen.compile(SOURCE)


def test_the_public_names_are_those_that_the_manual_lists(module):
    table = (ROOT / "docs/library.md").read_text(encoding="utf-8").partition("## Public names")[2].partition("\n## ")[0]
    listed = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE)))
    assert sorted(listed) == sorted(reducegen.__all__) == [name for name in dir(reducegen) if name[0] != "_"]
    results = module, module.add, module.add.specialise(SHORTS, SHORTS.copy(), 1), module.prove(results=False)
    assert all(getattr(reducegen, type(each).__name__) is type(each) for each in (*results, reducegen.fuse(abs)))
    assert issubclass(CompileError, reducegen.Error)
    assert issubclass(LaunchError, reducegen.Error)


def test_outputs_are_returned_or_filled_and_types_are_inferred(on):
    module = on.compile(SOURCE)
    for x in (X, X.astype("f8"), X.T, X[::-1, ::3], X.astype(">i4"), X[:0], X[:, :0]):
        y, sums = module.scale(x, 2)
        assert (y.tolist(), sums.tolist()) == ((x * 2).tolist(), x.sum(axis=1).tolist())
        assert y.dtype.name == x.dtype.name
    y, sums = np.zeros((40, 3), "i4"), np.zeros(6, "i4")
    assert module["scale"](X, 3, y.T, sums[::2]) is None
    assert (y.T.tolist(), sums.tolist()) == ((X * 3).tolist(), [780, 0, 2380, 0, 3980, 0])
    assert_same(module.scale(by=1, x=X, sums=sums[:3]), X)
    total = np.ones(3, "i2")
    module.add(total, np.array([1, 2, 3], "i2"), 200)
    assert total.tolist() == [201, 401, 601]


def test_a_kernel_may_have_a_methods_name():
    source = "kernel {}(x: i32[1], y: out i32[1]) grid(1) block(1) {{ y[0] = x[0] + 1; }}"
    module = reducegen.compile(source.format("prove") + source.format("ptx"), "sm_80", device="cpu")
    assert [kernel(X[0, :1]) for kernel in (module.prove, module["prove"], module["ptx"])] == [1, 1, 1]
    assert (module.prove().ok, ".entry" in module.ptx) == (True, True)


def test_each_target_has_an_accessor_for_its_code():
    amd, vulkan = (reducegen.compile(EXAMPLES / "warp_sum.rk", arch) for arch in ("gfx1100", "vulkan-32"))
    assert ("s_endpgm" in amd.asm, "OpEntryPoint" in vulkan.asm, vulkan.spirv[:4]) == (True, True, b"\x03\x02#\x07")
    with pytest.raises(CompileError, match="gfx1100 has no `ptx` output"):
        _ = amd.ptx


def test_params_fix_a_type():
    module = reducegen.compile(SOURCE, "sm_80", device="cpu", params={"T": "u32"})
    assert "redux.sync.add" in module.ptx
    assert "llvm.nvvm.redux.sync.add" in module.llvm_ir
    with pytest.raises(LaunchError, match="`x` holds i32, but the kernel takes u32"):
        module.scale(X, 2)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda m: m.scale(X[0], 2), "`x` has rank 1"),
        (lambda m: m.scale(X.tolist(), 2), "`x` must be an array"),
        (lambda m: m.scale(X.astype(complex), 2), "`x` has dtype complex128"),
        (lambda m: m.scale(X, 2.5), "`by` must be an integer"),
        (lambda m: m.scale(X), "lacks its argument `by`"),
        (lambda m: m.scale(X, bye=2), "did you mean `by`"),
        (lambda m: m.scale(X, 2, y=X[:2].copy()), r"`y` has shape \(2, 40\), but the kernel needs \(3, 40\)"),
        (lambda m: m.scale(X, 2, y=X[::-1]), "`y` is written, and overlaps `x`"),
        (lambda m: m.scale(X, 2, y=np.broadcast_to(X.copy(), X.shape)), "`y` is read-only"),
        (lambda m: m.scale(X, 2, stream=0), "on the host"),
        (lambda m: m.add(SHORTS, SHORTS.copy(), 256), "does not fit in u8"),
        (lambda m: m.scal, "no kernel `scal`"),
    ],
)
def test_a_wrong_call_names_the_argument(module, call, message):
    with pytest.raises(LaunchError, match=message):
        call(module)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"source": "examples/warp_sum.rk"}, "looks like a file name"),
        ({"source": EXAMPLES / "absent.rk"}, "cannot read"),
        ({"source": ""}, "defines no kernel"),
        ({"params": {"U": "f32"}}, "parameter `U`"),
        ({"params": {"T": "f33"}}, "f33"),
        ({"strategy": "fast"}, "auto, shuffle, redux"),
        ({"device": "tpu"}, "unknown device"),
    ],
)
def test_a_wrong_option_names_itself(options, message):
    with pytest.raises(CompileError, match=message):
        reducegen.compile(**{"source": SOURCE, **options})


@pytest.mark.skipif(driver.is_available(), reason="needs a machine with no NVIDIA GPU")
def test_with_no_driver_cuda_says_so():
    with pytest.raises(LaunchError, match="cannot use the device `cuda`"):
        reducegen.compile(SOURCE, device="cuda").scale(X, 2)


def test_threads_compile_and_launch_at_once(on):
    module = on.compile(SOURCE)

    def work(dtype):
        own = on.compile(SOURCE.replace("* by", "* by * 2"))
        return [kernel(X.astype(dtype), 1)[0].sum() for kernel in (module.scale, own.scale) * 3]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, ["i4", "f4", "u8", "i2"] * 2)) == [[7140, 14280] * 3] * 8


def test_compiling_loads_no_gpu_library_or_solver():
    script = f"""if True:
        import sys, pathlib, reducegen
        reducegen.compile(pathlib.Path({str(EXAMPLES / "warp_sum.rk")!r}), "sm_80").ptx
        print(*{{"cuda.bindings", "z3", "numpy", "rich", "vulkan"}} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


def test_ops_needs_no_import_of_its_own():
    script = "import numpy, reducegen; print(reducegen.ops.sum(numpy.arange(5), device='cpu'))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "10\n"


def test_options_and_arrays_of_the_wrong_kind():
    assert ".target sm_75" in reducegen.compile(EXAMPLES / "warp_sum.rk", arch=75).ptx
    with pytest.raises(reducegen.CompileError, match="`params` must be a dict"):
        reducegen.compile(SOURCE, params=["T"])
    with pytest.raises(reducegen.LaunchError, match="`x` is masked"):
        reducegen.compile(SOURCE, device="cpu").scale(np.ma.array(X, mask=X > 3), 1)
