"""`export fn`: its results, and what it refuses."""

import numpy as np
import pytest

import oracle
import reducegen
from cuda_builds import Machine, machines
from oracle import assert_same, hard_values
from support import cli

SOURCE = """
fn compose(f: (u32, u32), g: (u32, u32)) -> (u32, u32) { return (g.0 * f.0, g.0 * f.1 + g.1); }
export fn warp_argmax(v: f32, i: i32) -> (f32, i32) { return subgroup.reduce_all_argmax(v, i); }
export fn recurrence(f: (u32, u32)) -> (u32, u32) block(16, 6) { return block.inclusive_scan(f, compose, (1, 0)); }
export fn four_sums(v: f32[4]) -> f32[4] { return subgroup.reduce_all_add(v); }
export fn ragged(v: f16) -> f16 block(70) { return block.reduce_all_add(v); }
export fn unfused(new: f32, v1: f32, rg: f32) -> f32 { return new * v1 + rg; }
"""
CALLERS = """
__global__ void best(float* x, int* i) {
  auto [v, at] = warp_argmax(x[threadIdx.x], i[threadIdx.x]);
  x[threadIdx.x] = v, i[threadIdx.x] = at;
}
__global__ void recur(unsigned* a, unsigned* b) {
  for (int t = threadIdx.x + 16 * threadIdx.y; t < 3 * 96; t += 96) b[t] = recurrence({a[t], b[t]})._1;
}
__global__ void sums(reducegen::array<float, 4>* x) { x[threadIdx.x] = four_sums(x[threadIdx.x]); }
__global__ void halves(__half* x) { for (int t = threadIdx.x; t < 3 * 70; t += 70) x[t] = ragged(x[t]); }
__global__ void plain(float* x) { x[threadIdx.x] = unfused(x[threadIdx.x], x[threadIdx.x], -1); }
"""
CALLS = [
    "start(best, 1, 512, a[0], a[1])",
    "start(recur, 1, dim3(16, 6), a[0], a[1])",
    "start(sums, 1, 64, a[0])",
    "start(halves, 1, 70, a[0])",
    "start(plain, 1, 64, a[0])",
]


@pytest.mark.parametrize("machine", machines(600, 800, 1000), ids=str)
def test_exported_functions_give_numpys_bits(machine, tmp_path):
    built, random = machine.build(reducegen.compile(SOURCE).cuda + CALLERS, CALLS, tmp_path), np.random.default_rng(0)

    x, index = hard_values("f32", 512), random.permutation(512).astype("i4")
    expected = oracle.arg("argmax", x, index, 512, 32)
    built.run(0, x, index)
    assert_same(x, expected[0])
    assert_same(index, expected[1])

    a, b = random.integers(0, 2**32, (2, 3 * 96), "u4")
    states = []
    for at in range(a.size):
        states.append(((int(a[at]) * states[-1] if at % 96 else 0) + int(b[at])) % 2**32)
    built.run(1, a, b)
    assert b.tolist() == states

    x = random.standard_normal((64, 4), "f4")
    expected = np.stack([oracle.collective("reduce_all", "add", "f32", part, 64, 32) for part in x.T], axis=1)
    built.run(2, x)
    assert_same(x, expected)

    x = random.standard_normal(3 * 70).astype("f2")
    expected = oracle.collective("reduce_all", "add", "f16", x, 70, 70)
    built.run(3, x)
    assert_same(x, expected)

    x = 1 + random.random(64, "f4") / 64
    expected = x * x - 1
    built.run(4, x)
    assert_same(x, expected)


def test_each_function_states_and_checks_what_its_caller_must_ensure(tmp_path, capfd):
    header = reducegen.compile(SOURCE).cuda
    for name, duty in {
        "warp_argmax": "all 32 threads of a warp call it together",
        "recurrence": "all threads of a block of 16 x 6 x 1 call it together",
        "unfused": "Any thread may call it",
    }.items():
        assert duty in header.partition(f" {name}(")[0].splitlines()[-2]
    calls = [
        "start(recur, 1, dim3(16, 6), a[0], a[1])",
        "start(recur, 1, 96, a[0], a[1])",
        "start(best, 1, 48, a[0], a[1])",
    ]
    built = Machine(900).build(header + CALLERS, calls, tmp_path, "-DREDUCEGEN_DEBUG")
    assert [built.attempt(at, *np.zeros((2, 512), "u4")) for at in range(3)] == [0, 710, 710]
    said = capfd.readouterr().err
    assert "recurrence: Assertion `the block has the size" in said
    assert "warp_argmax: Assertion `all 32 threads" in said


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("export fn f(x: f32[n]) -> f32 { return x[0]; }", "cannot take an array in memory"),
        ("export fn f(v: f32) -> f32 { return block.reduce_all_add(v); }", "block"),
        ("export fn f(v: f32) -> f32 { return block.broadcast(v, 0); }", "block"),
        ("export fn f(v: f32) -> f32 block(64) { return cluster.reduce_all_add(v); }", "only a kernel's launch"),
        ("export fn f(v: f32) -> f32 block(64) { return grid.inclusive_add(v); }", "grid"),
        ("export fn f(v: f32) -> f32 grid(1) { return v; }", "takes one clause"),
        ("export fn f(v: f32) -> f32 { return if v > 0 { subgroup.reduce_all_add(v) } else { v }; }", "reduce_all_add"),
        ("export fn f(v: f32) -> f32 { return subgroup.reduce_add(v, 6); }", "wider than the subgroup"),
        ("export fn f<T>(v: T) -> T { return v; }", "`T`"),
        ("export fn delete(v: f32) -> f32 { return v; }", "C\\+\\+ or CUDA keeps that name"),
        ("kernel switch(x: out f32[1]) grid(1) block(1) { x[0] = 1; }", "C\\+\\+ or CUDA keeps that name"),
    ],
)
def test_what_cannot_be_exported_is_an_error_at_its_place(source, message):
    with pytest.raises(reducegen.CompileError, match=message) as caught:
        _ = reducegen.compile(source).cuda
    assert caught.value.span.line == 1


def test_export_is_still_a_name():
    source = """fn export(export: f32) -> f32 { return export + 1; }
    kernel k(x: inout f32[1]) grid(1) block(1) { let export = export(x[0]); x[0] = export; }"""
    reducegen.compile(source, device="cpu").k(x := np.ones(1, "f4"))
    assert x == 2


def test_a_kernel_may_call_an_exported_function():
    source = SOURCE + "kernel k(x: inout f16[70]) grid(1) block(70) { x[thread_id.x] = ragged(x[thread_id.x]); }"
    reducegen.compile(source, device="cpu").k(x := np.ones(70, "f2"))
    assert (x == 70).all()


def test_a_header_serves_every_nvidia_floor_and_nothing_else(tmp_path):
    (file := tmp_path / "k.rk").write_text(SOURCE)
    command = "compile", file, "--emit", "cuda", "--arch", "sm_75"
    assert cli(*command, "--arch", "sm_90").out == reducegen.compile(file).cuda
    assert "cannot serve gfx942" in cli(*command, "--arch", "gfx942").err
    assert "`-lineinfo`" in cli(*command, "--lineinfo").err


def test_kernels_may_have_the_names_of_the_modules_members():
    source = "kernel cuda(x: out i32[1]) grid(1) block(1) { x[0] = 1; }"
    module = reducegen.compile(source + source.replace("cuda", "numba"), device="cpu")
    assert module.cuda().tolist() == module.numba().tolist() == [1]


def test_the_command_binds_types_and_gives_the_librarys_text(tmp_path):
    (file := tmp_path / "k.rk").write_text("export fn f<T>(v: T) -> T { return subgroup.reduce_all_max(v); }")
    assert cli("compile", file, "-D", "T=f64", "--emit", "cuda", "-o", tmp_path / "k.cuh").status == 0
    text = (tmp_path / "k.cuh").read_text()
    assert "double f([[maybe_unused]] double v)" in text
    assert text == reducegen.compile(file, params={"T": "f64"}, arch="sm_52").cuda
    assert str(tmp_path) not in text
    assert "`--emit cuda`" in cli("compile", file, "-D", "T=f64").err
