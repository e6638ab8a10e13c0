"""Which recipe the compiler picks, and what it says about it."""

import re
import subprocess
import sys

import numpy as np
import pytest

import reducegen
from reducegen import CompileError
from reducegen.backends.nvptx.ptxas import to_cubin
from reducegen.targets import find_target
from reducegen.targets.nvidia import NVIDIA_TARGETS, capability
from support import EXAMPLES, ROOT, per_thread

F32_REDUX = {"sm_100a", "sm_100f", "sm_103a", "sm_103f"}


def compiled(call, type, arch="sm_90", threads=128, **options):
    return reducegen.compile(per_thread(f"let y = {call};", {"x": type}, {"y": type}, threads), arch, **options)


def count(instruction, ptx):
    return len(re.findall(rf"^\s*{instruction}", ptx, re.MULTILINE))


@pytest.mark.parametrize("arch", [target.name for target in NVIDIA_TARGETS])
def test_redux_stands_exactly_where_the_floor_has_it(arch):
    body = "let y = subgroup.reduce_all_add(x); let z = subgroup.reduce_all_max(f);"
    ptx = reducegen.compile(per_thread(body, {"x": "u32", "f": "f32"}, {"y": "u32", "z": "f32"}), arch).ptx
    has_redux = capability(arch) >= 80
    assert f".target {arch}\n" in ptx
    assert (count(r"redux\.sync\.add", ptx), count("shfl", ptx)) == ((1, 0) if has_redux else (0, 10))
    assert count(r"redux\.sync\.max\.NaN\.f32", ptx) == (arch in F32_REDUX)


@pytest.mark.parametrize("part", range(2))
def test_ptxas_takes_the_code_of_every_target(part):
    """In another process, since LLVM ends its own on what a target lacks."""
    script = """if True:
        import pathlib, sys, reducegen
        print(*(reducegen.compile(pathlib.Path(sys.argv[1]), arch).ptx for arch in sys.argv[2:]), sep="\\0")"""
    targets = NVIDIA_TARGETS[part::2]
    command = [sys.executable, "-c", script, ROOT / "tests/data/every_floor.rk", *(target.name for target in targets)]
    for target, ptx in zip(targets, subprocess.check_output(command, text=True).split("\0"), strict=True):
        # CUDA 13's ptxas builds older PTX only for newer GPUs, and knows sm_101 as sm_110.
        gpu = "sm_75" if capability(target.name) < 75 else target.name.replace("sm_101", "sm_110")
        assert to_cubin(ptx, find_target(gpu)).startswith(b"\x7fELF")


def test_the_floor_comes_from_the_option_the_environment_the_gpu_or_the_default(monkeypatch):
    def floor(arch=None):
        return reducegen.compile(EXAMPLES / "warp_sum.rk", arch).explain()[0]["arch"]

    for gpu, expected in [(None, "sm_80"), (61, "sm_61"), (90, "sm_90"), (100, "sm_100a"), (130, "sm_121")]:
        monkeypatch.setattr("reducegen.runtime.devices.first_capability", lambda may_start, gpu=gpu: gpu)
        assert floor() == expected
    monkeypatch.setenv("REDUCEGEN_ARCH", "sm_75")
    assert (floor(), floor("sm_86")) == ("sm_75", "sm_86")


def test_an_unknown_floor_lists_the_known_ones():
    with pytest.raises(CompileError, match=r"(?s)sm_79.*sm_50.*sm_121a"):
        reducegen.compile(EXAMPLES / "warp_sum.rk", "sm_79")


@pytest.mark.parametrize(
    "call, type, throughput, latency",
    [
        ("subgroup.reduce_all_add(x)", "u32", "redux", "redux"),
        ("subgroup.reduce_all_add(x)", "i8", "redux", "redux"),
        ("subgroup.reduce_all_add(x, 3)", "u32", "tree", "tree-radix-8"),
        ("subgroup.reduce_all_add(x & 1)", "u64", "vote-count", "vote-count"),
        ("subgroup.reduce_all_or(x)", "bool", "vote", "vote"),
        ("subgroup.reduce_all_add(x)", "u64", "redux-limbs", "redux-limbs"),
        ("subgroup.reduce_all_max(x)", "f64", "redux-key", "redux-key"),
        ("subgroup.reduce_all_argmax(x, rank).0", "f32", "redux-arg", "redux-arg"),
        ("subgroup.reduce_all_add(x)", "f32", "tree", "tree-radix-8"),
    ],
)
def test_each_tuning_takes_its_cheapest_recipe(call, type, throughput, latency):
    for tune, recipe in (("throughput", throughput), ("latency", latency)):
        (entry,) = compiled(call, type, tune=tune).explain()
        assert entry["recipe"] == recipe
        assert all(other["reason"] for other in entry["alternatives"])
        assert entry[f"{tune}_ns"] <= 1.03 * min(other[f"{tune}_ns"] or np.inf for other in entry["alternatives"])


def test_a_narrow_redux_pads_and_never_masks():
    ptx = compiled("subgroup.reduce_all_add(x, 4)", "u32", strategy="redux").ptx
    first, second = re.findall(r"redux\.sync\S+\s+%r\d+, %r\d+, (\S+);", ptx)
    assert first == second
    assert re.search(rf"mov\.b32\s+{first}, -1;", ptx)


def test_both_forms_stand_in_one_module():
    module = reducegen.compile(EXAMPLES / "both_paths.rk", "sm_80")
    assert [entry["path"] for entry in module.explain()] == ["shuffle", "redux"]
    assert (count("shfl", module.ptx), count("redux", module.ptx)) == (5, 1)
    assert count("redux", compiled("subgroup.reduce_all_add(x, strategy=redux)", "u32", strategy="shuffle").ptx) == 1


@pytest.mark.parametrize("type, arch", [("u32", "sm_75"), ("f32", "sm_90")])
def test_redux_cannot_be_forced_where_it_cannot_serve(type, arch):
    with pytest.raises(CompileError, match="redux"):
        compiled("subgroup.reduce_all_add(x)", type, arch, strategy="redux")


def test_independent_reductions_share_a_tree_and_a_barrier():
    def ptx(scope, **options):
        body = "".join(f"let s{k} = {scope}.reduce_all_add(x * {k + 2}); y_out[at] = s{k};" for k in range(4))
        source = per_thread(body + "let y = s0 * s1 * s2 * s3;", {"x": "f32"}, {"y": "f32"}, 256)
        return reducegen.compile(source, "sm_90", **options).ptx

    assert (count("shfl", ptx("subgroup")), count("shfl", ptx("subgroup", strategy="shuffle"))) == (9, 20)
    assert [count(r"bar\.sync", ptx("block", tune="latency", strategy=each)) for each in ("auto", "shuffle")] == [1, 4]
    assert [count(r"bar\.sync", ptx("block", strategy=each)) for each in ("auto", "shuffle")] == [2, 4]  # one rake


def test_a_block_reduction_has_one_barrier_and_one_subgroup_needs_none():
    for threads, barriers in ((32, 0), (33, 1), (1024, 1)):
        assert count(r"bar\.sync", compiled("block.reduce_all_add(x)", "f32", threads=threads).ptx) == barriers


def test_only_fast_math_fuses_and_reorders():
    for fast_math in (False, True):
        ptx = compiled("subgroup.reduce_all_add(x * x + x)", "f64", fast_math=fast_math).ptx
        assert (count("fma", ptx), count("mma", ptx)) == (fast_math, 2 * fast_math)
    assert count("mma", compiled("subgroup.reduce_all_add(x)", "f64", "sm_89", fast_math=True).ptx) == 0
