"""AMD code: LLVM takes all of it, the reductions use DPP, and `prove` reads that from the assembly."""

import re
import struct
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import control_flow
import every_operation
import reducegen
from reducegen.backends.amdgpu import lld
from reducegen.ir.ops import RowPattern
from reducegen.proof.vendors import prove_vendor
from reducegen.sim.rows import source_lanes
from reducegen.targets import TARGETS, find_target
from reducegen.targets.amd import AMD_TARGETS
from support import EXAMPLES, cli, per_thread
from vendors import emitted, example, missing

ARCHES = [target.name for target in AMD_TARGETS]
WARP_SUM = EXAMPLES / "warp_sum.rk"


def reduction(call, type="f32", arch="gfx942", threads=128):
    source = per_thread(f"let y = {call};", {"x": type}, {"y": type}, threads)
    return reducegen.compile(source, arch=arch)


@pytest.mark.parametrize("arch", ARCHES)
def test_llvm_takes_every_operation(arch, tmp_path):
    """In a process of its own, since LLVM ends the process on what it cannot select."""
    (path := tmp_path / "all.rk").write_text(every_operation.source() + control_flow.kernels(range(4)))
    command = [sys.executable, "-m", "reducegen", "prove", path, "--arch", arch]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (finished.returncode, finished.stderr) == (0, "")


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.rk")), ids=lambda path: path.stem)
def test_every_example_keeps_to_its_plan(path):
    if re.search(r"\bcluster\(", path.read_text()):
        with pytest.raises(reducegen.CompileError, match="gfx942 has no clusters"):
            example(path, "gfx942")
    else:
        module = example(path, "gfx942")
        assert module.prove().all_problems == []
        assert "s_swappc" not in emitted(module, "asm"), "a call to a library that nothing links"


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("call, type", [("subgroup.reduce_add", "u64"), ("block.reduce_all_add", "f32")])
def test_a_full_wave_add_has_no_bpermute(arch, call, type):
    module = reduction(f"{call}(x)", type, arch)
    report = module.prove()
    assert "ds_bpermute" not in emitted(module, "asm")
    assert (report.all_problems, report.kernels[0].path) == ([], "dpp")


@pytest.mark.parametrize("arch, folded", [("gfx90a", 6), ("gfx1201", 4)])
def test_the_moves_ride_on_the_adds(arch, folded):
    text = emitted(reduction("subgroup.reduce_all_add(x)", arch=arch), "asm")
    assert re.findall(r"\bv_\w+_dpp", text) == ["v_add_f32_dpp"] * folded


@pytest.mark.parametrize("arch, log2", [("gfx942", 6), ("gfx942", 3), ("gfx1100", 5)])
def test_the_shuffle_strategy_is_the_plain_tree(arch, log2):
    module = reduction(f"subgroup.reduce_all_add(x, {log2}, strategy=shuffle)", arch=arch)
    report = module.prove()
    assert emitted(module, "asm").count("ds_bpermute_b32") == log2
    assert (report.all_problems, report.kernels[0].found) == ([], {"shuffle.bpermute": log2})


@pytest.mark.parametrize("threads, shuffles", [(96, 1), (80, 2), (45, 6)])
def test_only_the_rounds_that_a_tail_leaves_partly_empty_shuffle(threads, shuffles):
    assert emitted(reduction("subgroup.reduce_all_add(x)", threads=threads), "asm").count("ds_bpermute") == shuffles


def test_multiplies_and_adds_fuse_only_under_fast_math():
    source = per_thread("let y = x * x + x;", {"x": "f32"}, {"y": "f32"})
    strict, fast = (emitted(reducegen.compile(source, arch="gfx942", fast_math=on), "asm") for on in (False, True))
    assert ("v_fma" in strict, "v_fma" in fast) == (False, True)
    assert ".amdhsa_float_denorm_mode_32 3" in strict, "subnormals are kept"


@pytest.mark.parametrize(
    "pattern, selectors, expected",
    [
        (RowPattern.QUAD_PERM, (1, 0, 3, 3), {0: 1, 1: 0, 2: 3, 3: 3, 61: 60}),
        (RowPattern.ROW_HALF_MIRROR, (), {0: 7, 5: 2, 8: 15, 62: 57}),
        (RowPattern.ROW_MIRROR, (), {0: 15, 9: 6, 16: 31, 63: 48}),
        (RowPattern.ROW_SHARE, (7,), {0: 7, 15: 7, 16: 23, 63: 55}),
        (RowPattern.ROW_BCAST15, (), {15: -1, 16: 15, 31: 15, 32: 31, 63: 47}),
        (RowPattern.ROW_BCAST31, (), {0: -1, 31: -1, 32: 31, 63: 31}),
        (RowPattern.PERMLANEX16, (15,), {0: 31, 15: 31, 16: 15, 31: 15}),
        (RowPattern.READLANE, (63,), {0: 63, 40: 63}),
    ],
)
def test_each_move_reads_the_lane_that_the_manual_says(pattern, selectors, expected):
    sources = source_lanes(pattern, selectors, np.arange(64))
    assert {lane: sources[lane] for lane in expected} == expected


@pytest.mark.parametrize(
    "arch, old, new, problem",
    [
        ("gfx942", "quad_perm:[1,0,3,2]", "quad_perm:[1,0,3,3]", "1 dpp.quad_perm[1,0,3,3]"),
        ("gfx942", "row_bcast:31", "row_bcast:15", "2 dpp.row_bcast15"),
        ("gfx942", "row_mirror row_mask:0xf", "row_mirror row_mask:0x3", "dpp.row_mirror.masked"),
        ("gfx942", "\tv_readlane", "\t; v_readlane", "the plan promised"),
        ("gfx942", "\tv_readlane", "\ts_endpgm\n\tv_readlane", "control leaves it early"),
        ("gfx1100", "-1, -1", "0, 0", "unknown.v_permlanex16_b32"),
        ("gfx1100", "\ts_endpgm", "\tds_bpermute_b32 v0, v0, v0\n\ts_endpgm", "outside every collective"),
    ],
)
def test_prove_notices_altered_code(arch, old, new, problem):
    module = reduction("subgroup.reduce_all_add(x)", arch=arch)
    code, plans = emitted(module, "asm").replace(old, new), {"k": module._unit.kernels()[0].sites}
    assert problem in "".join(prove_vendor(code, find_target(arch), plans).all_problems)


def test_prove_notices_a_shuffle_too_many():
    module = reduction("subgroup.reduce_all_add(x, 1, strategy=shuffle)")
    code = emitted(module, "asm").replace("\tds_bpermute", "\tds_bpermute_b32 v0, v0, v0\n\tds_bpermute")
    report = prove_vendor(code, find_target("gfx942"), {"k": module._unit.kernels()[0].sites})
    assert "but the code has 2 shuffle.bpermute" in report.all_problems[0]


def test_a_spilled_scalar_is_not_taken_for_a_move_between_lanes():
    names = [f"a{at}" for at in range(70)]
    source = f"""kernel k({", ".join(f"{name}: u64" for name in names)}, y: inout u64[n]) grid(1) block(64) {{
        for i in range(n) {{ {" ".join(f"y[i] = subgroup.reduce_all_max(y[i] * {name}, 1);" for name in names)} }}
    }}"""
    module = reducegen.compile(source, arch="gfx942")
    assert "v_readlane" in emitted(module, "asm")
    assert module.prove().all_problems == []


@pytest.mark.parametrize(
    "body, message",
    [
        ("shared big: f32[16385]; big[x] = 1; let y = u32(big[0]);", "65540 bytes of shared memory, but gfx942 has"),
        ("let y = subgroup.reduce_all_add(x, strategy=redux);", "gfx942 lacks redux"),
    ],
)
def test_what_the_target_lacks_is_a_compile_error(body, message):
    with pytest.raises(reducegen.CompileError, match=message):
        reducegen.compile(per_thread(body, {"x": "u32"}, {"y": "u32"}), arch="gfx942")


def test_a_thread_that_would_overflow_its_stack_is_refused(monkeypatch):
    monkeypatch.setitem(TARGETS, "gfx942", replace(TARGETS["gfx942"], live_bytes=1024))
    source = """kernel k<const N: i32>(y: inout u64[64, N]) grid(1) block(64) {
        var held: u64[N];
        for at in range(N) { held[at] = y[thread_id.x, at]; }
        block.barrier();
        for at in range(N) { y[63 - thread_id.x, at] = held[at]; }
    }"""
    reducegen.compile(source, arch="gfx942", params={"N": 120})
    with pytest.raises(reducegen.CompileError, match="bytes at once, but gfx942 allows 1024"):
        reducegen.compile(source, arch="gfx942", params={"N": 129})


def test_the_commands():
    file = WARP_SUM, "--arch", "gfx1100"
    assert '.amdgcn_target "amdgcn-amd-amdhsa--gfx1100"' in cli("compile", *file).out
    assert [cli("prove", *file, "--expect", path).status for path in ("dpp", "shuffle", "redux")] == [0, 1, 1]
    assert "results are proved from PTX only" in cli("prove", *file, "--strict").err
    assert "gfx1100 has no `ptx` output" in cli("compile", *file, "--emit", "ptx").err
    assert "`cuda` cannot run gfx1100 code" in cli("check", *file, "--device", "cuda").err
    assert "redux" not in cli("explain", *file).out
    assert "dpp" not in cli("explain", WARP_SUM, "--arch", "sm_80", "--json").out


@pytest.mark.parametrize("arch, machine", [("gfx90a", 0x3F), ("gfx942", 0x4C), ("gfx1100", 0x41), ("gfx1201", 0x4E)])
def test_a_code_object_is_a_shared_object_for_its_chip(arch, machine, tmp_path):
    result = cli("compile", WARP_SUM, "--arch", arch, "--emit", "hsaco", "-o", tmp_path / "k.hsaco")
    if "lld" in result.err:
        missing(result.err)
    code = (tmp_path / "k.hsaco").read_bytes()
    assert struct.unpack_from("<4s3xB8xHH28xB", code) == (b"\x7fELF", 64, 3, 224, machine)  # HSA, shared, AMDGPU
    assert b"warp_sum.kd" in code


@pytest.mark.skipif(sys.platform == "win32", reason="its linkers are shell scripts")
def test_the_newest_linker_is_taken_and_its_failure_is_an_error(tmp_path, monkeypatch):
    for name in ("PATH", "ROCM_PATH"):
        monkeypatch.setenv(name, str(tmp_path))
    with pytest.raises(reducegen.CompileError, match=r"needs `ld\.lld`, which is not installed"):
        lld.to_hsaco(b"", AMD_TARGETS[0])
    for name in ("ld.lld", "ld.lld-9", "ld.lld-14"):
        (tmp_path / name).write_text(f"#!/bin/sh\necho {name} is too old >&2; exit 1")
        (tmp_path / name).chmod(0o755)
    with pytest.raises(reducegen.CompileError, match=r"cannot link gfx90a code: ld\.lld-14 is too old"):
        lld.to_hsaco(b"", AMD_TARGETS[0])
