"""The first release's commands keep their flags, exit statuses, JSON keys and environment variables."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import reducegen

SHARED = "--kernel --arch -D --strategy --tune --fast-math --device"
FLAGS = {
    "compile": f"{SHARED} -o --output --emit",
    "explain": f"{SHARED} --json",
    "prove": f"{SHARED} --expect --ptx --strict --paths-only --json",
    "run": SHARED,
    "check": SHARED,
    "bench": f"{SHARED} --samples --json --iterations --blocks --warps",
    "targets": "--json",
}
TARGETS = """sm_50 sm_52 sm_53 sm_60 sm_61 sm_62 sm_70 sm_72 sm_75 sm_80 sm_86 sm_87 sm_88 sm_89 sm_90 sm_90a sm_100
sm_100a sm_100f sm_101 sm_101a sm_101f sm_103 sm_103a sm_103f sm_110 sm_110a sm_110f sm_120 sm_120a sm_120f sm_121
sm_121a sm_121f gfx90a gfx942 gfx1100 gfx1201 vulkan-4 vulkan-8 vulkan-16 vulkan-32 vulkan-64"""


def has_keys(entry, keys):
    return set(keys.split()) <= entry.keys()


@pytest.mark.parametrize("name", FLAGS)
def test_flags(command, name):
    result = command(f"{name} --help")
    assert result.status == 0
    assert set(FLAGS[name].split()) <= set(re.findall(r"-[-\w]+", result.out))


@pytest.mark.parametrize(
    ("line", "status", "printed"),
    [
        ("--version", 0, "reducegen "),
        ("compile warp_sum.rk", 0, "redux.sync"),
        ("compile warp_sum.rk --emit ptx --strategy shuffle --tune latency --device reference", 0, "shfl.sync"),
        ("compile row_sum.rk -D T=u32 --strategy redux --tune throughput --device auto", 0, "redux.sync"),
        ("compile recurrence.rk --fast-math --strategy auto", 0, "fma"),
        ("compile compact.rk --kernel offsets --emit llvm", 0, "@offsets"),
        ("compile warp_sum.rk --emit ir", 0, "warp_sum"),
        ("compile warp_sum.rk --arch gfx942", 0, ".amdhsa_kernel warp_sum"),
        ("compile warp_sum.rk --arch vulkan-32 --emit asm", 0, "OpEntryPoint"),
        ("explain warp_sum.rk", 0, "redux"),
        ("prove warp_sum.rk --expect redux --strict", 0, "proved"),
        ("prove warp_sum.rk --arch sm_75 --expect shuffle --paths-only", 0, "shuffle"),
        ("prove warp_sum.rk --arch gfx942 --expect dpp", 0, "dpp"),
        ("check warp_sum.rk n=70 --device cpu", 0, "ok"),
        ("targets", 0, "sm_90"),
        ("prove warp_sum.rk --arch sm_75 --expect redux", 1, ""),
        ("prove warp_sum.rk --arch gfx942 --strict", 1, ""),
        ("compile missing.rk", 1, ""),
        ("compile warp_sum.rk --arch sm_1", 1, ""),
        ("compile warp_sum.rk --kernel other", 1, ""),
        ("run warp_sum.rk --device cpu", 1, ""),
        ("", 2, ""),
        ("compile", 2, ""),
        ("compile warp_sum.rk --unheard-of", 2, ""),
        ("prove warp_sum.rk --strict --paths-only", 2, ""),
    ],
)
def test_exit_statuses(command, line, status, printed):
    result = command(line)
    assert result.status == status, result.err
    assert printed in result.out
    assert result.err or not status


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ("--arch vulkan-32 --emit spirv", b"\x03\x02\x23\x07"),
        ("--emit cubin", b"\x7fELF"),
        ("--emit sass", b""),
        ("--arch gfx942 --emit hsaco", b"\x7fELF"),
    ],
)
def test_other_outputs(command, options, start):
    result = command(f"compile warp_sum.rk {options} --output code")
    if result.status == 1 and re.search("ptxas|nvdisasm|lld", result.err):
        pytest.skip(result.err)
    assert result.status == 0
    assert Path("code").read_bytes().startswith(start) and Path("code").stat().st_size


def test_run_and_check(command, device):
    np.save("x.npy", np.arange(64, dtype=np.uint32))
    assert "sums = [ 496 1520]" in command(f"run warp_sum.rk x=x.npy --device {device}").out
    assert command(f"run warp_sum.rk x=x.npy sums=sums.npy --device {device}").status == 0
    assert np.load("sums.npy").tolist() == [496, 1520]
    assert command(f"check warp_sum.rk x=x.npy --device {device}").status == 0
    Path("add.rk").write_text("kernel add(x: inout u32[n], by: u32) grid(n) block(1) { x[block_id.x] += by; }")
    assert command(f"run add.rk x=x.npy by=5 --device {device}").status == 0
    assert np.load("x.npy").tolist() == list(range(5, 69))
    Path("gap.rk").write_text("kernel gap(y: out u32[2]) grid(1) block(1) { y[0] = 1; }")
    assert command(f"check gap.rk --device {device}").status == 1


def test_proofs_of_given_ptx(command):
    assert command("compile warp_sum.rk --arch sm_75 -o own.ptx").status == 0
    assert command("prove own.ptx --expect shuffle").status == 0
    assert command("prove own.ptx --expect redux").status == 1
    assert command("prove warp_sum.rk --arch sm_75 --ptx own.ptx --strict").status == 0
    Path("wrong.ptx").write_text(Path("own.ptx").read_text().replace(", 4, 31", ", 2, 31"))
    result = command("prove warp_sum.rk --arch sm_75 --ptx wrong.ptx --json")
    (found,) = json.loads(result.out)["kernels"][0]["results"]
    assert (result.status, found["verdict"]) == (1, "refuted")
    assert has_keys(found["counterexample"], "thread inputs others expected actual")


def test_json_of_explain(command):
    (entry,) = json.loads(command("explain row_sum.rk --json").out)
    assert has_keys(entry, "file column log2_size instructions fused_with other_floors")
    known = {"kernel": "row_sum", "arch": "sm_80", "line": 7, "call": "block.reduce_add", "types": ["f32"]}
    assert known.items() <= entry.items() and entry["path"] == "shuffle"
    for choice in (entry, entry["steps"][0], entry["alternatives"][0]):
        assert has_keys(choice, "recipe reason latency_ns throughput_ns")


def test_json_of_prove(command):
    report = json.loads(command("prove warp_sum.rk --json").out)
    assert {"ok": True, "verdict": "proved", "floor": "sm_80", "problems": []}.items() <= report.items()
    (kernel,) = report["kernels"]
    assert report["assumptions"] and has_keys(kernel, "problems notes not_covered")
    assert {"name": "warp_sum", "path": "redux", "found": {"redux.add": 1}}.items() <= kernel.items()
    assert has_keys(kernel["sites"][0], "calls lines recipe promised found path copies is_reduction problems")
    assert has_keys(kernel["results"][0], "call line verdict reason counterexample")


def test_json_of_targets(command):
    targets = {row["name"]: row for row in json.loads(command("targets --json").out)}
    assert has_keys(targets, TARGETS) and has_keys(targets["sm_90"], "ptx_version")
    assert (targets["gfx942"]["subgroup_size"], targets["sm_90"]["shared_bytes"] >= 49152) == (64, True)
    features = {"redux", "redux_f32", "fast_f64_mma", "nan_minmax", "atomic_f64", "scoped_fence", "clusters"}
    assert features <= set(targets["sm_100a"]["features"])
    assert {"dpp", "row_bcast"} <= set(targets["gfx942"]["features"])


def test_json_of_bench(command, device):
    report = json.loads(command(f"bench warp_sum.rk n=64 --samples 1 --json --device {device}").out)
    assert has_keys(report, "device arch")
    paths = [(row["kernel"], row["strategy"], row["path"]) for row in report["results"]]
    assert paths == [("warp_sum", *pair) for pair in (("auto", "redux"), ("shuffle", "shuffle"), ("redux", "redux"))]
    paired = json.loads(command(f"bench --iterations 10 --blocks 1 --warps 1 --samples 1 --json --device {device}").out)
    assert has_keys(paired, "device arch blocks warps checked_iterations warnings")
    assert has_keys(paired["arms"], "api_chain shuffle_chain api_independent shuffle_independent")
    assert has_keys(paired["arms"]["api_chain"], "R path")
    if device == "cuda":
        assert has_keys(report["results"][0], "median_ms dimensions")
        assert has_keys(paired, "card timer iterations samples ratios")
        assert has_keys(paired["arms"]["api_chain"], "median_ms ns_per_reduction scaling_ms")


def test_the_environment_names_the_floor_and_the_cache(tmp_path):
    source = Path(__file__).parent / "examples/warp_sum.rk"
    settings = {"REDUCEGEN_ARCH": "sm_86", "REDUCEGEN_CACHE_DIR": str(tmp_path / "cache")}
    settings["PYTHONPATH"] = str(Path(reducegen.__file__).parents[1])
    line = [sys.executable, "-m", "reducegen", "compile", source]
    done = subprocess.run(line, env=os.environ | settings, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ".target sm_86" in done.stdout
    assert any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


def test_no_color(command, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[" in command("compile missing.rk").err
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in command("compile missing.rk").err


def test_the_environment_names_the_vulkan_device(tmp_path):
    source = Path(__file__).parent / "examples/row_sum.rk"
    settings = {"REDUCEGEN_VULKAN_DEVICE": "unheard-of", "PYTHONPATH": str(Path(reducegen.__file__).parents[1])}
    line = [sys.executable, "-m", "reducegen", "check", source, "--device", "vulkan"]
    done = subprocess.run(line, env=os.environ | settings, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    if "unheard-of" not in done.stderr and re.search("extra|driver|loader", done.stderr):
        pytest.skip(done.stderr)
    assert "unheard-of" in done.stderr


def test_rocm_path_names_the_linker(command, monkeypatch):
    linker = Path("rocm/llvm/bin/ld.lld").absolute()
    linker.parent.mkdir(parents=True)
    linker.write_text("#!/bin/sh\necho the linker under ROCM_PATH >&2\nexit 1\n")
    linker.chmod(0o755)
    monkeypatch.setenv("ROCM_PATH", str(linker.parents[2]))
    assert "the linker under ROCM_PATH" in command("compile row_sum.rk --arch gfx90a --emit hsaco -o code").err
