"""Kernels in a header, called through their launchers. `REDUCEGEN_HEADER_KERNELS` sets how many are fuzzed."""

import os
import re
from dataclasses import replace

import numpy as np
import pytest

import oracle
import reducegen
from cuda_builds import CPP_TYPES, Machine, machines, nvcc
from fuzz.programs import generate
from fuzz.trials import attempt, difference_from_reference
from oracle import DTYPES, assert_same, hard_values
from reducegen.ir.ops import Array
from reducegen.runtime.cuda import driver
from reducegen.targets import find_target
from support import EXAMPLES

KERNELS = int(os.environ.get("REDUCEGEN_HEADER_KERNELS", 6))


def unread_variables(header):
    """nvcc warns of them, and the simulated GPU's compiler does not."""
    return [
        declared[1]
        for declared in re.finditer(r"^ *const [\w: ]+ (v\d+) =", header, re.MULTILINE)
        if not re.search(rf"\b{declared[1]}\b", header[declared.end() :].partition("\n}\n")[0])
    ]


def test_what_only_an_unused_result_needs_gets_no_variable():
    source = """kernel k(x: inout u32[32]) grid(1) block(32) {
        let unused = subgroup.inclusive_xor(x[thread_id.x]);
        x[thread_id.x] = 1;
    }"""
    header = reducegen.compile(source, device="cpu", arch="sm_90").cuda
    assert "shuffle_" in header.partition("__global__")[2]
    assert not unread_variables(header)


def launched_on(machine, source, folder, **options):
    def run(kernel, launch, arrays):
        given, arguments = [], []
        for at, parameter in enumerate(p for p in kernel.launch_parameters if getattr(p, "access", "") != "workspace"):
            if isinstance(parameter, Array):
                given.append(arrays[parameter.name])
                arguments.append(f"({CPP_TYPES[parameter.element.name]}*)a[{at}]")
            else:
                constant = launch.arguments[parameter.name]
                given.append(np.array([constant.bits], "u8"))
                arguments.append(f"fetch<{CPP_TYPES[constant.type.name]}>(host[{at}])")
        fetch = (
            "template <class T> T fetch(void* at) { T value; memcpy((void*)&value, at, sizeof value); return value; }"
        )
        header = reducegen.compile(source, device="cpu", **options).cuda
        assert not unread_variables(header)
        machine.build(header + fetch, [f"launch_{kernel.name}({', '.join(arguments)})"], folder).run(0, *given)

    return run


@pytest.mark.parametrize("machine", machines(600, 750, 900, 1000), ids=str)
def test_random_kernels_agree_with_the_reference(machine, tmp_path):
    arch = machine.arch // 10 if machine.arch else driver.capability(0)
    target, tried, seed = find_target("sm_100f" if arch == 100 else f"sm_{arch}"), 0, 1000 * arch
    while tried < KERNELS:
        program = generate(seed := seed + 1, "cpu", [target])
        trial = replace(program, settings=replace(program.settings, prefer=None)).trial()
        if (program.cluster == 1 or not machine.arch) and attempt(trial).verdict == "agreed":
            options = {"arch": target.name, "tune": trial.settings.tune, "strategy": trial.settings.strategy}
            found = difference_from_reference(trial, launched_on(machine, trial.source, tmp_path, **options))
            assert found is None, f"{found}\n{trial}"
            tried += 1


LAUNCHERS = """
kernel total(x: f32[n], sum: out f32[1]) grid(max(ceil_div(n, 256), 1)) block(256) {
    sum[0] = grid.reduce_add(if global_id.x < n { x[global_id.x] } else { 0 });
}
kernel running(x: u32[n], y: out u32[n]) grid(n / 64) block(64) { y[global_id.x] = grid.inclusive_add(x[global_id.x]); }
kernel reverse(x: inout f64[n]) grid(n / 8192) block(256) {
    shared tile: f64[8192];
    for i in range(32) { tile[256 * i + thread_id.x] = x[256 * i + thread_id.x]; }
    block.barrier();
    for i in range(32) { x[256 * i + thread_id.x] = tile[8191 - 256 * i - thread_id.x]; }
}
kernel tally(x: f32[64], low: inout f32[1], halves: inout f16[2], brains: inout bf16[2]) grid(1) block(64) {
    let t = thread_id.x;
    atomic_min(low[0], x[t]);
    atomic_add(halves[t & 1], f16(t & 3));
    atomic_add(brains[t & 1], bf16(t & 3));
}
kernel checked(x: i32[32], rows: i32) grid(1, rows) block(32) { assert(x[thread_id.x] >= 0, "no 'debts'?"); }
"""


@pytest.mark.parametrize("machine", machines(600, 900), ids=str)
def test_launchers_lend_workspaces_and_return_cudas_error(machine, tmp_path):
    has_room = machine.arch != 600
    calls = [
        "launch_total((float*)a[0], (float*)a[1], 5000)",
        "launch_running((unsigned*)a[0], (unsigned*)a[1], 640)",
        "launch_reverse((double*)a[0], 8192)" if has_room else "cudaSuccess",
        "launch_tally((float*)a[0], (float*)a[1], (__half*)a[2], (__nv_bfloat16*)a[3])",
        "launch_running(nullptr, nullptr, 0)",
        "launch_running(nullptr, nullptr, -64)",
        "launch_checked(nullptr, 70000)",
    ]
    built = machine.build(reducegen.compile(LAUNCHERS, device="cpu").cuda, calls, tmp_path)
    x, total = np.arange(5000, dtype="f4") % 7, np.zeros(1, "f4")
    built.run(0, x, total)
    assert total == x.sum()
    words, sums = hard_values("u32", 640), np.zeros(640, "u4")
    built.run(1, words, sums)
    assert_same(sums, np.cumsum(words, dtype="u4"))
    built.run(2, wide := np.arange(8192.0))
    assert_same(wide, np.arange(8192.0)[:: -1 if has_room else 1])
    low, halves, brains = np.ones(1, "f4"), np.zeros(2, "f2"), np.zeros(2, DTYPES["bf16"])
    built.run(3, 3 - x[:64], low, halves, brains)
    assert (low.tolist(), halves.tolist(), brains.tolist()) == ([-3], [32, 64], [32, 64])
    assert [built.attempt(at) for at in (4, 5, 6)] == [0, 1, 9]


def test_an_assertion_stops_the_kernel_with_its_line(tmp_path, capfd):
    header = reducegen.compile(LAUNCHERS, device="cpu").cuda
    built = Machine(900).build(header, ["launch_checked((int*)a[0], 1)"], tmp_path)
    assert [built.attempt(0, np.arange(32, dtype="i4") - debt) for debt in (0, 1)] == [0, 710]
    line = len(LAUNCHERS.splitlines())
    assert f":{line}: checked: Assertion `no 'debts'?` failed" in capfd.readouterr().err


@pytest.mark.gpu
def test_a_cluster_reduces(tmp_path):
    if driver.capability(0) < 90:
        pytest.skip("this GPU has no clusters")
    source = """kernel k(x: inout f32[512]) grid(4) block(128) cluster(4) {
        x[global_id.x] = cluster.reduce_all_add(x[global_id.x]);
    }"""
    x = np.random.default_rng(0).standard_normal(512, "f4")
    expected = oracle.collective("reduce_all", "add", "f32", x, 512, 512)
    Machine(None).build(reducegen.compile(source, arch="sm_90").cuda, ["launch_k((float*)a[0])"], tmp_path).run(0, x)
    assert_same(x, expected)


def test_every_example_builds_with_no_warning(tmp_path):
    includes = []
    for path in sorted(EXAMPLES.glob("*.rk")):
        params = {"T": "bf16", "COLS": 1024} if path.stem == "softmax" else {}
        module = reducegen.compile(path, device="cpu", arch="sm_90", params=params)
        (tmp_path / f"{path.stem}.cuh").write_text(module.cuda, encoding="utf-8")
        names = [
            line.split("(")[0].split()[-1] for line in module.cuda.splitlines() if line.startswith("static cudaError_t")
        ]
        assert names
        includes += [f'#include "{path.stem}.cuh"', *(f"auto* use_{name} = {name}<>;" for name in names)]
    assert nvcc("\n".join(includes), tmp_path, "-c", "-arch=sm_90") == (0, "")
