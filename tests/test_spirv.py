"""The SPIR-V itself, with no driver: Khronos's tools accept it, and `prove` reads its path."""

import re
import subprocess
import sys

import pytest

import control_flow
import reducegen
from reducegen.backends.spirv import names, to_binary
from reducegen.proof.vendors import prove_vendor
from reducegen.targets import find_target
from support import EXAMPLES, cli, per_thread
from vendors import emitted, example, tool, validated

EVERYTHING = """
kernel floats(x: f32[n], wide: f64[n], y: inout f32[n], k: i8) grid(n / 96) block(8, 4, 3) {
    let i = global_id.x + grid_dim.x + thread_id.y;
    let v = x.load<4>(i)[3] + f32(k) + f32(u16(x[i])) + f32(i32(wide[i] / 3)) + sqrt(x[i]);
    let near = fast_exp2(v) + fast_log2(v) + fast_rsqrt(v) + fast_sin(v) + fast_cos(v) + fast_rcp(v);
    atomic_add(y[0], block.inclusive_add(near * v) + subgroup.shuffle_up(v, 1) + subgroup.shuffle_down(v, 1));
}
kernel integers(a: inout i32[n], b: inout u32[n], c: inout u64[1], h: out f16[n], flags: out bool[n])
grid(n / 64) block(64) {
    let i = global_id.x;
    let (s, u) = (a[i], b[i]);
    a[i] = subgroup.reduce_all_min(s) / subgroup.reduce_all_max(s) + subgroup.reduce_all_add(-s) >> s;
    b[i] = subgroup.reduce_all_min(u) % subgroup.reduce_all_max(u) + subgroup.reduce_all_and(u) + popcount(u);
    b[i] += subgroup.reduce_all_or(u) + subgroup.reduce_all_xor(u) + subgroup.shuffle_xor(u, 1);
    flags[i] = subgroup.any(s <= 1) == subgroup.all(u <= 1) || subgroup.ballot(true) == 0;
    h[i] = f16(s);
    flags[0] = false;
    atomic_min(a[0], s); atomic_max(a[0], s); atomic_min(b[0], u); atomic_max(b[0], u); atomic_and(b[0], u);
    atomic_or(b[0], u); atomic_xor(b[0], u); atomic_exchange(b[0], u); atomic_cas(c[0], 1, 2);
    c[0] = grid.reduce_add(u64(u));
}"""


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.rk")), ids=lambda path: path.stem)
def test_every_example_is_valid(path):
    if re.search(r"\bcluster\(", path.read_text()):
        with pytest.raises(reducegen.CompileError, match="vulkan-32 has no clusters"):
            example(path, "vulkan-32")
    else:
        assert validated(example(path, "vulkan-32")).prove().all_problems == []


def test_generated_control_flow_is_valid():
    validated(reducegen.compile(control_flow.kernels(range(16, 40)), arch="vulkan-8"))


@pytest.mark.parametrize("arch", ["vulkan-4", "vulkan-64"])
def test_the_binary_is_what_the_khronos_assembler_makes_of_the_text(arch):
    module = validated(reducegen.compile(EVERYTHING, arch=arch))
    text = emitted(module, "asm")
    assert {*names.OPCODES, *names.CAPABILITIES, *names.ENUMERANTS} - set(text.split()) == set()
    theirs = tool("spirv-as", "--target-env", "spv1.5", "-o", "-", "-", given=text.encode())
    listings = [tool("spirv-dis", "--no-header", "-", given=code) for code in (emitted(module, "spirv"), theirs)]

    def renumbered(listing):
        ids = {}
        return [ids.setdefault(word, len(ids)) if word.startswith(b"%") else word for word in listing.split()]

    assert renumbered(listings[0]) == renumbered(listings[1])


def test_float_arithmetic_may_fuse_only_under_fast_math():
    source = per_thread("let y = subgroup.reduce_all_add(x * x + x);", {"x": "f32"}, {"y": "f32"})
    strict, fast = (
        emitted(reducegen.compile(source, arch="vulkan-8", fast_math=flag), "asm") for flag in (False, True)
    )
    arithmetic = set(re.findall(r"(%\w+) = OpF(?:Add|Sub|Mul) ", strict))
    assert arithmetic and arithmetic == set(re.findall(r"OpDecorate (%\w+) NoContraction", strict))
    assert "NoContraction" not in fast


@pytest.mark.parametrize(
    "type, call, found",
    [
        ("u32", "add(x)", {"redux.add": 1}),
        ("i32", "max(x)", {"redux.max.i32": 1}),
        ("u32", "add(x, 2)", {"shuffle.xor": 2}),
        ("u32", "add(x, 3, strategy=redux)", {"redux.add": 2}),
        ("f32", "add(x)", {"shuffle.xor": 4}),
    ],
)
def test_the_native_reduction_serves_whole_subgroups_of_integers(type, call, found):
    source = per_thread(f"let y = subgroup.reduce_all_{call};", {"x": type}, {"y": type})
    report = reducegen.compile(source, arch="vulkan-16").prove()
    assert (report.all_problems, report.kernels[0].found) == ([], found)


@pytest.mark.parametrize(
    "old, new, problem",
    [
        ("GroupNonUniformIAdd", "GroupNonUniformUMax", "promised 1 redux.add, but the code has 1 redux.max.u32"),
        (" Reduce ", " 1 ", "the code has 1 unknown.scan"),
        ("site 0 out", "elsewhere", "its last mark is missing"),
        ("site 0 in", "elsewhere", "outside every collective"),
        ('"warp_sum"', '"other"', "no kernel `warp_sum`"),
    ],
)
def test_prove_notices_altered_code(old, new, problem):
    module, target = reducegen.compile(EXAMPLES / "warp_sum.rk", arch="vulkan-32"), find_target("vulkan-32")
    code = to_binary(emitted(module, "asm").replace(old, new), target)
    report = prove_vendor(code, target, {"warp_sum": module._unit.kernels()[0].sites})
    assert problem in "".join(report.all_problems)


def test_the_commands(tmp_path):
    file = EXAMPLES / "warp_sum.rk", "--arch", "vulkan-32"
    assert cli("compile", *file, "-o", tmp_path / "k.spv").status == 0
    assert (tmp_path / "k.spv").read_bytes()[:4] == b"\x03\x02\x23\x07"
    assert cli("prove", *file, "--expect", "redux").status == 0
    assert cli("prove", *file, "--expect", "shuffle").status == 1
    assert "vulkan-32 has no `ptx` output" in cli("compile", *file, "--emit", "ptx").err
    assert "which vulkan-32 does not run" in cli("prove", *file, "--ptx", file[0]).err


def test_compiling_for_nvidia_imports_no_other_back_end():
    script = f"""import reducegen, sys, pathlib
reducegen.compile(pathlib.Path({str(EXAMPLES / "warp_sum.rk")!r}), arch="sm_80").ptx
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    unwanted = ("numpy", "vulkan", "reducegen.runtime.vulkan", "reducegen.backends.spirv", "reducegen.backends.amdgpu")
    assert "reducegen.backends.nvptx" in loaded
    assert [name for name in loaded if name.startswith(unwanted)] == []
