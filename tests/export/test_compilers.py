"""NVIDIA's compilers take the headers with no warning, and each floor's PTX has that floor's recipes."""

import multiprocessing
import re

import pytest

import every_operation
import reducegen
from cuda_builds import nvcc, nvrtc
from reducegen.errors import Source
from reducegen.proof.census import census
from reducegen.ptx import Instruction, parse_ptx
from support import cli, per_thread

FLOORS = "sm_75", "sm_80", "sm_90", "sm_100f", "sm_120"
# In `.rk`; the types; and the block's threads. The headers spell each the same, but for the size.
CALLS = [
    ("subgroup.reduce_all_add", ("u32",), 128),
    ("subgroup.reduce_all_add", ("u64",), 128),
    ("subgroup.reduce_add", ("f32",), 128),
    ("subgroup.reduce_all_max", ("f32",), 128),
    ("subgroup.reduce_all_min", ("f64",), 128),
    ("subgroup.reduce_all_xor", ("bool",), 128),
    ("subgroup.reduce_all_argmax", ("f32", "u32"), 128),
    ("subgroup.exclusive_add", ("u32",), 128),
    ("subgroup.match_any", ("u32",), 128),
    ("block.reduce_all_add", ("u32",), 1024),
    ("block.reduce_all_max", ("f32",), 256),
    ("block.reduce_all_add", ("f32",), 256),
    ("block.reduce_argmax", ("f32", "u32"), 256),
    ("block.inclusive_add", ("f32",), 256),
]
_CPP = {"u32": "unsigned", "u64": "unsigned long long", "f32": "float", "f64": "double", "bool": "bool"}


def censuses(ptx):
    return {
        function.name: census(each for each in function.body if isinstance(each, Instruction))
        for function in parse_ptx(Source("k.ptx", ptx)).functions
    }


def planned(call, types, threads, floor):
    """What the `.rk` kernel's own PTX has."""
    names = dict(zip("ab", types, strict=False))
    results = dict(zip("yz", types, strict=False))
    body = f"let {'(y, z)' if len(types) > 1 else 'y'} = {call}({', '.join(names)});"
    return censuses(reducegen.compile(per_thread(body, names, results, threads), arch=floor, device="cpu").ptx)["k"]


def callers(spelling):
    kernels = []
    for at, (call, types, threads) in enumerate(CALLS):
        parameters = ", ".join(f"{_CPP[type]}* {name}" for name, type in zip("ab", types, strict=False))
        places = [f"{name}[threadIdx.x]" for name in "ab"[: len(types)]]
        result = f"auto r = {spelling(at, call, threads)}({', '.join(places)});"
        stores = f"{places[0]} = r;" if len(types) == 1 else f"{places[0]} = r._0; {places[1]} = r._1;"
        kernels.append(f'extern "C" __global__ void k{at}({parameters}) {{ {result} {stores} }}\n')
    return "".join(kernels)


@pytest.fixture(scope="module")
def exported():
    functions = []
    for at, (call, types, threads) in enumerate(CALLS):
        parameters = ", ".join(f"{name}: {type}" for name, type in zip("ab", types, strict=False))
        result, arguments = types[0] if len(types) == 1 else f"({', '.join(types)})", ", ".join("ab"[: len(types)])
        functions.append(
            f"export fn f{at}({parameters}) -> {result} block({threads}) {{ return {call}({arguments}); }}"
        )
    return reducegen.compile("\n".join(functions)).cuda


def builtin(_, call, threads):
    return f"reducegen::{call.replace('.', '::')}" + f"<{threads}>" * call.startswith("block")


@pytest.mark.parametrize("floor", FLOORS)
@pytest.mark.parametrize("spelling", [builtin, lambda at, *_: f"f{at}"], ids=["builtin", "exported"])
def test_each_floor_gets_the_instructions_of_its_rk_kernel(spelling, floor, builtin_header, exported):
    ptx, log = nvrtc(exported + builtin_header() + callers(spelling), floor.replace("sm", "compute"))
    assert log == ""
    found = censuses(ptx)
    for at, (call, types, threads) in enumerate(CALLS):
        expected = planned(call, types, threads, floor)
        if "barrier" in expected:
            expected["barrier"] += 1  # for the call before it
        assert found[f"k{at}"] == expected, (call, types)
    assert ("redux.add" in found["k0"]) == (floor != "sm_75")
    assert ("redux.max.f32" in found["k3"]) == (floor == "sm_100f")


def test_a_call_that_is_synced_takes_one_barrier(builtin_header):
    call = "reducegen::block::reduce_add<256>(x[threadIdx.x], reducegen::block::synced{})"
    ptx, _ = nvrtc(builtin_header() + f'extern "C" __global__ void k(int* x) {{ *x = {call}; }}', "compute_80")
    assert censuses(ptx)["k"]["barrier"] == 1


@pytest.mark.parametrize(("floor", "path"), [("sm_75", "shuffle"), ("sm_80", "redux")])
def test_prove_gates_a_kernel_that_includes_the_header(floor, path, builtin_header, tmp_path):
    kernel = "__global__ void k(int* x) { x[threadIdx.x] = reducegen::subgroup::reduce_all_add(x[threadIdx.x]); }"
    (file := tmp_path / "k.ptx").write_text(nvrtc(builtin_header() + kernel, floor.replace("sm", "compute"))[0])
    statuses = {each: cli("prove", file, "--expect", each).status for each in ("shuffle", "redux")}
    assert statuses == {each: int(each != path) for each in statuses}


@pytest.mark.parametrize("flags", [(), ("-DREDUCEGEN_DEBUG", "-std=c++20")], ids=["plain", "debug"])
def test_nvcc_builds_both_headers_together_for_several_floors(flags, builtin_header, exported, tmp_path):
    source = builtin_header() + exported + builtin_header() + callers(builtin)
    source += callers(lambda at, *_: f"f{at}").replace("void k", "void e")
    floors = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in ("75", "100f")]
    status, said = nvcc(source, tmp_path, "-c", *floors, *flags)
    assert (status, re.sub(r"nvcc warning : incompatible redefinition for option 'std'.*\n", "", said)) == (0, "")


def test_nvrtc_takes_the_debug_checks(builtin_header, exported):
    ptx, log = nvrtc(builtin_header() + exported + callers(builtin), "compute_80", "-DREDUCEGEN_DEBUG")
    assert (log, "__assertfail" in ptx) == ("", True)


def test_a_pointless_comparison_gets_no_warning(tmp_path):
    source = "kernel k(x: inout u32[2]) grid(1) block(1) { x[0] = ceil_div(x[0], x[1]) + u32(x[1] < 0); }"
    header = reducegen.compile(source, device="cpu").cuda
    assert nvrtc(header, "compute_80", names=["k<>"])[1] == ""
    assert nvcc(f"{header}auto* use = launch_k<>;", tmp_path, "-c", "-arch=sm_80") == (0, "")
    assert "pointless" in nvrtc(header.replace("nv_diag_suppress", "nv_diag_default"), "compute_80", names=["k<>"])[1]


@pytest.mark.parametrize("step", ["v * v + v", "subgroup.reduce_all_argmin(v, v, 2).1"])
def test_nvrtc_finishes_a_long_chain(step):
    """In another process, since the fault is that it never returns."""
    source = f"kernel k(x: inout u32[4]) grid(1) block(32) {{ var v = x[0]; {f'v = {step};' * 60} x[2] = v; }}"
    header = reducegen.compile(source, device="cpu").cuda
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        ptx, log = pool.apply_async(nvrtc, (header, "compute_80"), {"names": ["k<>"]}).get(timeout=120)
    assert (log, ptx.count(".entry")) == ("", 1)


@pytest.mark.parametrize("floor", ["75", "90"])
def test_every_operation_builds(floor, tmp_path):
    header = reducegen.compile(every_operation.source(), device="cpu").cuda
    names = re.findall(r"^static cudaError_t launch_(\w+)", header, re.MULTILINE)
    ptx, log = nvrtc(header, f"compute_{floor}", names=[f"{name}<>" for name in names])
    assert (log, ptx and ptx.count(".entry")) == ("", len(names))
    uses = "".join(f"auto* use_{name} = launch_{name}<>;\n" for name in names)
    assert nvcc(header + uses, tmp_path, "-c", f"-arch=sm_{floor}") == (0, "")


def test_no_result_depends_on_whether_the_build_flushes_subnormals(builtin_header):
    """These give the same result for a subnormal as for 0."""
    harmless = r"\.approx\.|setp\.(nan|num)\.|cvt\.r[zn]i\.|setp\.neu?\.ftz\.f32\s+%p\d+, (%\w+), \2;"
    harmless += r"|setp\S+\s+%p\d+, %\w+, 0f[3-7B-F]\w{7};"  # beside a constant of 1e-9 or more
    header = reducegen.compile(every_operation.scalars("f32") + every_operation.scalars("f64"), device="cpu").cuda
    source = header + builtin_header() + callers(builtin) + "__global__ void own(float* x) { x[0] += x[1]; }"
    ptx, _ = nvrtc(source, "compute_80", "--ftz=true", names=["scalars_f32<>", "scalars_f64<>"])
    ptx = re.sub(r"cvt\.rn\.f32\.u64\s+(%\w+), %\w+;\s+setp\S+\s+%p\d+, \1,.*", "", ptx)  # beside the largest u64
    flushing = [line.split()[0] for line in ptx.splitlines() if ".ftz" in line and not re.search(harmless, line)]
    assert flushing == ["add.ftz.f32"]  # that of `own`


def test_a_kernel_that_an_old_floor_lacks_fails_only_where_it_is_used(tmp_path):
    source = "kernel k(x: inout f32[256]) grid(2) block(128) cluster(2) { x[0] = cluster.reduce_all_add(x[1]); }"
    header = reducegen.compile(source, arch="sm_90", device="cpu").cuda
    assert nvrtc(header, "compute_80")[1] == ""
    assert "cluster" in nvrtc(header, "compute_80", names=["k<>"])[1]
    assert nvcc(header + "auto* used = launch_k<>;", tmp_path, "-c", "-arch=sm_90") == (0, "")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("subgroup::reduce_xor(1.0f)", "bitwise operators take no float"),
        ("subgroup::reduce_add(true)", "count with int(flag)"),
        ("subgroup::reduce_add<32>(1)", "LOG2_SIZE is an exponent"),
        ("block::reduce_add<100>(1)", "whole warps"),
        ("subgroup::reduce_add(float2{})", "a built-in operator takes"),
        ("subgroup::reduce_argmax(1, 1.0f)", "an index is an integer"),
    ],
)
def test_a_misuse_says_why_first(call, message, builtin_header):
    ptx, log = nvrtc(builtin_header() + f"__global__ void k() {{ reducegen::{call}; }}", "compute_80")
    assert ptx is None
    assert message in next(line for line in log.splitlines() if "error" in line)
