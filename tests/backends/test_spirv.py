"""The SPIR-V itself, with no driver: Khronos's tools accept it, and `prove` reads its path."""

import re
import subprocess
import sys

import pytest

import control_flow
import every_operation
import reducegen
from reducegen.backends.spirv import names, to_binary
from reducegen.proof.vendors import prove_vendor
from reducegen.targets import find_target
from support import EXAMPLES, ROOT, cli, per_thread
from vendors import emitted, example, tool, validated

RECONVERGING = {"OpExtension", "MaximallyReconvergesKHR"}  # newer than Debian's tools: only a driver checks these


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.rk")), ids=lambda path: path.stem)
def test_every_example_is_valid(path):
    if re.search(r"\bcluster\(", path.read_text()):
        with pytest.raises(reducegen.CompileError, match="vulkan-32 has no clusters"):
            example(path, "vulkan-32")
    elif path.stem == "select":
        with pytest.raises(reducegen.CompileError, match="wait for others"):
            example(path, "vulkan-32")
    else:
        assert validated(example(path, "vulkan-32")).prove().all_problems == []


def test_every_operation_is_valid():
    validated(reducegen.compile(every_operation.source(), arch="vulkan-8"))


def test_generated_control_flow_is_valid():
    validated(reducegen.compile(control_flow.kernels(range(16, 40)), arch="vulkan-8"))


@pytest.mark.parametrize("arch", ["vulkan-4", "vulkan-64"])
def test_the_binary_is_what_the_khronos_assembler_makes_of_the_text(arch):
    module = validated(reducegen.compile(every_operation.LANES, arch=arch))
    text = emitted(module, "asm")
    assert {*names.OPCODES, *names.CAPABILITIES, *names.ENUMERANTS} - set(text.split()) == {*RECONVERGING}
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
    assert "which vulkan-32 does not run" in cli("prove", *file, "--ptx", ROOT / "tests/data/triton_row_sum.ptx").err


def test_compiling_for_nvidia_imports_no_other_back_end():
    script = f"""import reducegen, sys, pathlib
reducegen.compile(pathlib.Path({str(EXAMPLES / "warp_sum.rk")!r}), arch="sm_80").ptx
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    unwanted = ("numpy", "vulkan", "reducegen.runtime.vulkan", "reducegen.backends.spirv", "reducegen.backends.amdgpu")
    assert "reducegen.backends.nvptx" in loaded
    assert [name for name in loaded if name.startswith(unwanted)] == []
