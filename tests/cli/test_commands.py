"""`compile`, `explain`, `run` and `bench`, as a user calls them."""

import json
import subprocess
import sys

import numpy as np
import pytest

from reducegen.bench import paired
from reducegen.sim import primitives
from support import EXAMPLES, cli

WARP_SUM = EXAMPLES / "warp_sum.rk"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize(
    "options, present, absent",
    [
        ("--arch sm_80", "redux.sync.add", "shfl"),
        ("--arch sm_75", "shfl.sync.bfly", "redux."),
        ("--arch sm_80 --strategy shuffle", "shfl.sync.bfly", "redux."),
        ("--arch sm_80 --emit ir", "nativereduce add", "llvm"),
        ("--arch sm_80 --emit llvm", "@llvm.nvvm.redux.sync.add", "shfl"),
        ("--arch sm_80 --emit sass", "REDUX.SUM", "SHFL"),
    ],
)
def test_compile(options, present, absent):
    result = cli("compile", WARP_SUM, *options.split())
    assert (result.status, result.err) == (0, "")
    assert present in result.out
    assert absent not in result.out


def test_a_failed_compile_leaves_the_output_whole(tmp_path):
    source, output = tmp_path / "k.rk", tmp_path / "k.ptx"
    assert cli("compile", WARP_SUM, "-o", output).status == 0
    before = output.read_text()
    source.write_text("kernel k() grid(1) block(1) {\n    let v = subgroup.reduce_addd(1);\n}")
    result = cli("compile", source, "-o", output)
    assert (result.status, result.out, output.read_text()) == (1, "", before)
    assert result.err.startswith(f"{source}:2:")
    assert "did you mean `subgroup.reduce_add`" in result.err
    assert sorted(tmp_path.iterdir()) == [output, source]


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        (["compile"], 2, "required: FILE"),
        (["compile", WARP_SUM, "--strategy", "fast"], 2, "shuffle"),
        (["compile", WARP_SUM, "-D", "T"], 2, "NAME=VALUE"),
        (["frobnicate"], 2, "frobnicate"),
        (["compile", "absent.rk"], 1, "cannot read absent.rk"),
        (["compile", WARP_SUM, "-o", EXAMPLES / "absent" / "k.ptx"], 1, "cannot write"),
        (["compile", WARP_SUM, "--emit", "spirv"], 1, "has no `spirv` output"),
        (["compile", WARP_SUM, "--kernel", "other"], 1, "it has warp_sum"),
        (["compile", EXAMPLES / "softmax.rk"], 1, "-D"),
        (["run", WARP_SUM], 1, "lacks its argument `x`"),
        (["run", WARP_SUM, "x=absent.npy"], 1, "cannot read absent.npy"),
        (["run", EXAMPLES / "compact.rk"], 1, "--kernel"),
    ],
)
def test_bad_usage_and_bad_input(arguments, status, message):
    result = cli(*arguments)
    assert (result.status, result.out) == (status, "")
    assert message in result.err


def test_explain():
    text = cli("explain", WARP_SUM, "--arch", "sm_75").out
    assert f"{WARP_SUM}:5:" in text
    assert "chose tree" in text
    assert "not redux: " in text
    (entry,) = json.loads(cli("explain", WARP_SUM, "--arch", "sm_80", "--json").out)
    assert (entry["line"], entry["recipe"], entry["other_floors"]["sm_75"]) == (5, "redux", "tree")


@pytest.mark.parametrize("device", [*DEVICES, "reference"])
def test_run_prints_or_saves_and_names_its_device(device, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(64, dtype="i8"))
    command = ["run", EXAMPLES / "partial_sum.rk", f"x={tmp_path / 'x.npy'}", "-D", "LOG2=5", "--device", device]
    result = cli(*command)
    assert (result.status, result.out) == (0, "sums = [ 496 1520]\n")
    assert f" on {device}" in result.err
    assert cli(*command, f"sums={tmp_path / 'y.npy'}").out == ""
    assert np.load(tmp_path / "y.npy").tolist() == [496, 1520]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("arch, path", [("sm_80", "redux"), ("sm_75", "shuffle")])
def test_the_paired_benchmark_checks_and_proves_and_times_only_a_gpu(device, arch, path):
    result = cli("bench", "--device", device, "--arch", arch, "--json", "--samples", 3)
    report = json.loads(result.out)
    assert (result.status, report["checked_iterations"]) == (0, [0, 1, 2, 3, 8, 17])
    assert {name: (arm["R"], arm["path"]) for name, arm in report["arms"].items()} == {
        "api_chain": (1, path),
        "shuffle_chain": (1, "shuffle"),
        "api_independent": (4, path),
        "shuffle_independent": (4, "shuffle"),
    }
    assert all(("median_ms" in arm) == (device == "cuda") for arm in report["arms"].values())


def test_the_paired_benchmark_refuses_a_wrong_arm(monkeypatch):
    monkeypatch.setattr(primitives, "native_reduce", lambda threads, op, value: value)
    result = cli("bench", "--device", "cpu", "--arch", "sm_80")
    assert result.status == 1
    assert "api_chain is wrong after 1 iterations: block 0, warp 0, lane 0" in result.err


def test_the_scaling_check_warns_when_time_does_not_grow():
    assert paired.scaling_warnings("arm", {1000: 1.0, 5000: 5.0}) == []
    assert "does not grow" in paired.scaling_warnings("arm", {1000: 1.0, 5000: 1.01})[0]


@pytest.mark.parametrize("device", DEVICES)
def test_bench_tries_each_strategy_on_a_file(device):
    result = cli("bench", EXAMPLES / "normalise.rk", "--device", device, "--arch", "sm_80", "--json", "--samples", 2)
    auto, shuffle, redux = json.loads(result.out)["results"]
    assert (auto["path"], shuffle["path"], "median_ms" in auto) == ("shuffle", "shuffle", device == "cuda")
    assert "redux" in redux["refused"]


def test_run_reports_errors_in_the_source_before_missing_arguments(tmp_path):
    (source := tmp_path / "k.rk").write_text("kernel k(x: i32[1]) grid(1) block(1) { let y = nothing; }")
    assert "unknown name `nothing`" in cli("run", source).err


def test_a_closed_standard_output_is_an_error():
    result = subprocess.run(
        ["sh", "-c", '"$0" -m reducegen targets >&-', sys.executable], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (1, "reducegen: error: standard output is closed\n")


@pytest.mark.parametrize("command", ["compile", "explain", "prove", "check", "run", "bench"])
def test_a_warning_is_printed_once_and_plainly(command, tmp_path):
    source = tmp_path / "k.rk"
    source.write_text("kernel k(y: out f32[2]) grid(1) block(1) { for i in range(0, 2) { y[i] = max(7, 1) / 2; } }")
    for _ in ("compiled", "from the cache"):
        result = cli(command, source, "--device", "cpu")
        assert (result.status, result.err.count("warning:"), "warning:" in result.out) == (0, 1, False)
        assert result.err.startswith(f"{source}:1:")
        assert "CompileWarning" not in result.err


@pytest.mark.parametrize("command", ["run", "check", "bench"])
@pytest.mark.parametrize(
    "arguments", ["a=1e999 -D B=1", "a=-1e999 -D B=1", "a=1e39 -D B=1", "a=1 -D B=1e999", "a=1 -D B=1e39"]
)
def test_a_number_that_overflows_is_no_infinity(command, arguments, tmp_path):
    source = tmp_path / "k.rk"
    source.write_text("kernel k<const B: f32>(a: f32, y: out f32[1]) grid(1) block(1) { y[0] = a + B; }")
    assert cli(command, source, "a=inf", "-D", "B=1e38", "--device", "cpu").status == 0
    result = cli(command, source, *arguments.split(), "--device", "cpu")
    assert result.status == 1
    assert any(cause in result.err for cause in ("too large", "does not fit")), result.err
