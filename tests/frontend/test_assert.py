"""`assert` on each kind of device."""

import re
import subprocess
import sys

import numpy as np
import pytest

import reducegen
from reducegen import CompileError, LaunchError
from support import Runner
from vendors import emitted

SOURCE = """fn halved(v: i32) -> i32 {
    assert(v % 2 == 0, "odd \\ é");
    return v / 2;
}
kernel k(x: i32[n], y: out i32[64]) grid(1) block(64) {
    let v = x.load<2>(2 * thread_id.x);
    assert(v >= 0);
    y[thread_id.x] = block.reduce_all_add(halved(v[0])) / x[1];
}"""


def test_an_assertion_that_holds_changes_nothing(on):
    assert on.compile(SOURCE).k(np.arange(128, dtype=np.int32)).tolist() == [sum(range(64))] * 64


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("at", "value", "line", "message"),
    [(6, 3, 2, r"thread 3 .* fails an assertion: odd \\ é$"), (81, -2, 7, r"thread 40 .* fails an assertion$")],
)
def test_the_executor_names_the_line_and_the_thread(device, at, value, line, message):
    x = np.full(128, 2, np.int32)
    x[at] = value
    with pytest.raises(LaunchError) as failure:
        Runner(device, "sm_80").compile(SOURCE).k(x)
    assert failure.value.span.line == line and re.search(message, failure.value.message)


@pytest.mark.gpu
def test_a_gpu_stops_and_names_the_line(tmp_path):
    """In a process of its own, since CUDA cannot be used afterwards."""
    (file := tmp_path / "halves.rk").write_text(SOURCE, encoding="utf-8")
    np.save(x := tmp_path / "x.npy", np.full(128, -2, np.int32))
    command = [sys.executable, "-m", "reducegen", "run", file, f"x={x}", "--device", "cuda"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 1 and "CUDA_ERROR_ASSERT" in finished.stderr
    assert re.search(r"halves\.rk:7: .*`v >= 0` failed", finished.stdout + finished.stderr)


def test_the_ptx_holds_the_sources_own_assertions_and_is_proved(tmp_path):
    (file := tmp_path / "halves.rk").write_text(SOURCE, encoding="utf-8")
    module = reducegen.compile(file, "sm_80")
    texts = {bytes(map(int, found.split(","))).decode() for found in re.findall(r"\] = \{([\d, ]+)\}", module.ptx)}
    assert texts == {"odd \\ é", "v >= 0", "halves.rk", "k"}
    assert len(re.findall(r"call\S*\s+__assertfail", module.ptx)) == 2  # and none for the division
    assert module.prove(strict=True).ok and emitted(module, "cubin")


def test_the_steps_between_blocks_are_still_proved():
    source = """kernel k(x: i32[n], y: out i32[1]) grid(n / 64) block(64) {
        assert(x[global_id.x] >= 0);
        y[0] = grid.reduce_add(x[global_id.x]);
    }"""
    assert reducegen.compile(source, "sm_80").prove(strict=True).ok


def test_an_assertion_is_not_lost_in_a_constant_or_where_a_literal_is_widened():
    scaled = 'fn scaled<T>(v: T, by: i32) -> T { assert(by > 0, "no scale"); return v * T(by); }'
    kernel = "kernel k(y: out f64[1]) grid(1) block(1) { y[0] = scaled(0.5, thread_id.x); }"
    with pytest.raises(CompileError, match="this assertion fails: no scale"):
        reducegen.compile(f"{scaled} const C = scaled(1, 0); {kernel}")
    with pytest.warns(reducegen.CompileWarning), pytest.raises(LaunchError, match="no scale"):
        Runner("cpu", "sm_80").compile(scaled + kernel).k()


def test_amd_traps_and_vulkan_checks_nothing():
    amd, vulkan = (reducegen.compile(SOURCE, arch) for arch in ("gfx942", "vulkan-32"))
    assert "s_trap 2" in amd.asm and amd.prove().ok and vulkan.prove().ok


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("assert();", "takes a condition"),
        ('assert("why");', "takes a condition"),
        ("assert(true, 1);", "quoted message"),
        ("assert(thread_id.x);", "expected bool"),
        ("let v = assert(true);", "gives no value"),
    ],
)
def test_what_is_refused(statement, message):
    with pytest.raises(CompileError, match=message):
        reducegen.compile(f"kernel k() grid(1) block(2) {{ {statement} }}")
