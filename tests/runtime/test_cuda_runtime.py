"""What goes wrong around a GPU, and what the runtime holds on to."""

import enum
import gc
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import reducegen
from reducegen import LaunchError
from reducegen.runtime.cuda import driver, open_gpu
from support import EXAMPLES, ROOT

gpu = pytest.mark.gpu
TOTAL = "kernel k(x: i32[n], y: out i32[1]) grid(n / 32) block(32) { y[0] = grid.reduce_add(x[global_id.x]); }"


def test_a_driver_that_is_too_old_for_the_floor_says_so(monkeypatch):
    status = enum.IntEnum("CUresult", {"CUDA_ERROR_UNSUPPORTED_PTX_VERSION": 222})(222)
    old = SimpleNamespace(
        CUresult=type(status), cuModuleLoadData=lambda _: (status, None), cuGetErrorString=lambda _: (0, b"unsupported")
    )
    monkeypatch.setattr(driver, "_start", lambda: old)
    with pytest.raises(LaunchError, match="the driver is older than this floor"):
        driver.call("cuModuleLoadData", b"")


@gpu
def test_code_for_a_higher_floor_is_refused():
    arch = "sm_121a" if driver.capability(0) != 121 else "sm_100a"
    with pytest.raises(LaunchError, match=f"code for {arch} cannot run on this GPU"):
        reducegen.compile(TOTAL, arch, device="cuda").k(np.ones(32, "i4"))


@gpu
def test_running_out_of_device_memory_is_an_error_and_the_next_call_works():
    module = reducegen.compile("kernel k(y: out u8[n]) grid(1) block(1) { y[0] = 1; }", device="cuda")
    huge = SimpleNamespace(nbytes=1 << 45)
    with open_gpu(0).current(), pytest.raises(LaunchError, match="too little free memory"), open_gpu(0).copy_of(huge):
        pass
    assert module.k(n=1).tolist() == [1]


@gpu
def test_a_kernel_that_faults_leaves_the_earlier_output_whole(tmp_path):
    source, output = tmp_path / "k.rk", tmp_path / "y.npy"
    source.write_text("kernel k(y: out i32[1], at: i64) grid(1) block(1) { y[at] = 7; }")
    command = [sys.executable, "-m", "reducegen", "run", source, f"y={output}", "--device", "cuda"]
    subprocess.run([*command, "at=0"], check=True)
    failed = subprocess.run([*command, f"at={2**44}"], capture_output=True, text=True)
    assert (failed.returncode, np.load(output).tolist()) == (1, [7])
    assert "--device cpu" in failed.stderr
    assert "Traceback" not in failed.stderr


@gpu
def test_ten_thousand_launches_and_a_thousand_modules_leak_nothing(monkeypatch):
    """By counting the driver's calls, since other processes change how much of the GPU is free."""
    pairs = {"cuMemAlloc": "cuMemFree", "cuModuleLoadData": "cuModuleUnload", "cuCtxPushCurrent": "cuCtxPopCurrent"}
    calls = dict.fromkeys([*pairs, *pairs.values()], 0)
    x, source = np.ones(64, "i4"), (EXAMPLES / "partial_sum.rk").read_text()

    def counted(name, function):
        def call(*arguments):
            calls[name] += 1
            return function(*arguments)

        return call

    def objects_after(modules, launches):
        for _ in range(modules):
            module = reducegen.compile(source, device="cuda")
            assert all(module.partial_sum(x)[7] == 8 for _ in range(launches))
        del module
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(20, 1)
    for name in calls:
        monkeypatch.setattr(driver.bindings(), name, counted(name, getattr(driver.bindings(), name)))
    assert objects_after(1000, 10) - before < 500
    assert [calls[name] for name in pairs] == [calls[name] for name in pairs.values()]
    assert (calls["cuMemAlloc"], calls["cuModuleLoadData"]) == (20_000, 1000)


@gpu
@pytest.mark.parametrize("tool", ["racecheck", "synccheck"])
def test_compute_sanitizer_finds_nothing_in_the_block_collectives(tool, tmp_path):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    command = [
        "compute-sanitizer",
        "--tool",
        tool,
        "--error-exitcode",
        "9",
        sys.executable,
        ROOT / "tests/sanitized.py",
    ]
    clean = subprocess.run(command, capture_output=True, text=True)
    assert (clean.returncode, "all ran" in clean.stdout) == (0, True), clean.stdout + clean.stderr
    if tool == "racecheck":
        planted = os.environ | {"WITHOUT_BARRIERS": "1", "REDUCEGEN_CACHE_DIR": str(tmp_path)}  # or it loads sound code
        assert subprocess.run(command, capture_output=True, env=planted).returncode == 9
