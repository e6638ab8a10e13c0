"""Measures the header of `reducegen header` beside `.rk` kernels and CUB.

    python benchmarks/header.py [PART ...]

    collectives    the headline rows of collectives.py, through the header and as `.rk`
    instructions   the length of those kernels' loops on sm_90. It needs no GPU.
    compiling      the time to compile a small kernel. It needs no GPU.
    kernels        a softmax, a layer norm and a top-1, with CUB's reductions and with the header's

With no part named it runs them all. Every arm's result is checked before it is timed.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

import nvcc
import reducegen
from chains import STEPS_IN_A_ROUND, Arena
from collectives import CUB_REDUCTIONS, ROWS, check
from figures import markdown_table
from reducegen.backends.nvptx.ptxas import to_sass
from reducegen.bench.sampling import median_milliseconds
from reducegen.export.builtin import builtin_header
from reducegen.passes import Options, Tune
from reducegen.runtime.cuda import Function, open_gpu
from reducegen.targets import find_target
from reducegen.targets.nvidia import floor_for

HEADLINE = [row for row in ROWS if row.is_headline]
VALUES = {("u32",): "u32", ("u64",): "u64", ("f32",): "float", ("f64",): "double", ("f32", "u32"): "Arg"}
REDUCTIONS = {each: f"WithCub<cub::{each}>" for each in CUB_REDUCTIONS} | {"header": "WithHeader", "turns": "WithTurns"}
SHAPES = [(32768, 256), (8192, 1024), (2048, 4096)]

header_text = cache(builtin_header)


def softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


KERNELS = {  # by NumPy
    "softmax": softmax,
    "layer_norm": lambda x: (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5),
    "top_1": lambda x: x.argmax(axis=1).astype("u4"),
}


def arms_of(row):
    """The last is the one to compare with `.rk`, whose block collectives also take turns."""
    return ("header", "turns") if row.chain.is_block else ("header",)


def chain_kernel(number, row, arm):
    chain, name, has_turns = row.chain, f"{arm}{number}", arm == "turns"
    function = f"reducegen::{chain.call.replace('.', '::')}<{chain.threads if chain.is_block else chain.log2_size}>"
    value, parts = VALUES[chain.types], range(len(chain.types))
    turns = ", turns" * has_turns
    call = f"as_arg({function}(v.v, v.i{turns}))" if value == "Arg" else f"{function}(v{turns})"
    second = "reducegen::block::turns& turns" if has_turns else "int"
    arrays = ", ".join(f"{{x{at}, y{at}}}" for at in parts)
    return f"""
        struct Arm_{name} {{ using T = {value}; static DEV T run(T v, {second}) {{ return {call}; }} }};
        extern "C" __global__ void __launch_bounds__({chain.threads})
        {name}(int rounds{"".join(f", const void* x{at}, void* y{at}" for at in parts)}) {{
          chain{"_with_turns" * has_turns}<Arm_{name}>(rounds, Arrays<{len(parts)}>{{{{{arrays}}}}});
        }}"""


def built(tune, target, kernels):
    peers, own = ((nvcc.HERE / name).read_text(encoding="utf-8") for name in ("collectives.cu", "header.cu"))
    return nvcc.build("\n".join([header_text(tune), peers, own, *kernels, ""]), target.name).read_bytes()


def chains_cubin(tune, target):
    return built(tune, target, [chain_kernel(at, row, arm) for at, row in enumerate(HEADLINE) for arm in arms_of(row)])


def kernels_cubin(target):
    kernels = [
        f'extern "C" __global__ void __launch_bounds__(256) {name}_{arm}_{cols}'
        f"(const float* x, {'u32' if name == 'top_1' else 'float'}* y) {{ {name}<{cpp}, {cols // 256}>(x, y); }}"
        for name, (arm, cpp), cols in product(KERNELS, REDUCTIONS.items(), sorted({cols for _, cols in SHAPES}))
    ]
    return built(Tune.THROUGHPUT, target, kernels)


def print_beside_rk(title, figures, digits):
    lines = []
    for row, by_arm in zip(HEADLINE, figures, strict=True):
        cells = [f"{by_arm[arm]:.{digits}f}" if arm in by_arm else "" for arm in ("rk", "header", "turns")]
        lines.append([row.name, *cells, f"{by_arm[arms_of(row)[-1]] / by_arm['rk']:.3f}"])
    table = markdown_table(["collective", "`.rk`", "header", "header with `turns`", "last over `.rk`"], lines)
    print(f"## {title}\n\n{table}\n", flush=True)


def collectives():
    gpu = open_gpu(0)
    target = floor_for(gpu.capability)
    for tune, measure, steps in ((Tune.LATENCY, Arena.latency, 40_000), (Tune.THROUGHPUT, Arena.throughput, 4_000)):
        cubin, times = chains_cubin(tune, target), []
        for number, row in enumerate(HEADLINE):
            with Arena(gpu, row.chain) as arena:
                functions = {arm: arena.load(cubin, f"{arm}{number}") for arm in arms_of(row)}
                functions["rk"] = arena.load(row.chain.ptx(Options(target, tune=tune)).encode())
                for arm, function in functions.items():
                    check(arena, row, arm, function)
                times.append(measure(arena, functions, steps, 9))
        print_beside_rk(f"`--tune {tune}`, in ns ({gpu.card}, nvcc {nvcc.version()})", times, 2)


def loop_of(sass, kernel):
    """The instructions of the kernel's longest loop."""
    text = sass.partition(f"\n.text.{kernel}:")[2].partition("\n.text.")[0]
    loops = []
    for label in re.finditer(r"^(\.L_x_\d+):", text, re.MULTILINE):
        if back := re.search(rf"BRA.*`\({label[1]}\) ;", text[label.end() :]):
            loops.append(re.findall(r"/\*[0-9a-f]{4,}\*/\s+(.*?) ?;", text[label.end() : label.end() + back.end()]))
    return max(loops, key=len)


def instructions():
    target = find_target("sm_90")
    for tune in (Tune.LATENCY, Tune.THROUGHPUT):
        sass, counts = to_sass(chains_cubin(tune, target), target), []
        for number, row in enumerate(HEADLINE):
            ptx = row.chain.ptx(Options(target, tune=tune))
            loops = {arm: loop_of(sass, f"{arm}{number}") for arm in arms_of(row)}
            loops["rk"] = loop_of(to_sass(assembled(ptx, target), target), "chain")
            counts.append({arm: len(loop) for arm, loop in loops.items()})
        title = f"`--tune {tune}`, instructions in a loop of {STEPS_IN_A_ROUND} steps (sm_90, nvcc {nvcc.version()})"
        print_beside_rk(title, counts, 0)


def assembled(ptx, target):
    """By nvcc's own ptxas, as the header's kernels are."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "chain.ptx").write_text(ptx, encoding="utf-8")
        subprocess.run(["nvcc", "-cubin", f"-arch={target.name}", "chain.ptx"], cwd=folder, check=True)
        return Path(folder, "chain.cubin").read_bytes()


def small_kernels():
    """Each sums a block of 256 floats, but for the first."""
    by_cub = "using R = cub::BlockReduce<float, 256>; __shared__ R::TempStorage s; v = R(s).Sum(v);"
    parts = {
        "no reduction": (None, ""),
        "`reducegen header`": ("reducegen.cuh", "v = reducegen::block::reduce_add<256>(v);"),
        "`--emit cuda`": ("exported.cuh", "v = block_sum(v);"),
        "CUB, one header": ("cub/block/block_reduce.cuh", by_cub),
        "CUB, `cub.cuh`": ("cub/cub.cuh", by_cub),
    }
    return {
        name: f"#include <{header}>\n" * bool(header)
        + f"__global__ void k(float* x) {{ float v = x[threadIdx.x]; {body} if (threadIdx.x == 0) x[0] = v; }}\n"
        for name, (header, body) in parts.items()
    }


def by_nvcc(source, flags, folder):
    (folder / "small.cu").write_text(source, encoding="utf-8")
    subprocess.run(["nvcc", *flags, "-c", "small.cu"], cwd=folder, check=True)


def by_nvrtc(source, flags):
    options = [flag.encode() for flag in (*flags, "--no-cache", f"-I{find_nvidia_header_directory('cudart')}")]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"small.cu", 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert not failed, log.decode()


def seconds(work):
    """On the clock, and of the CPU, which other programs disturb less."""

    def now():
        spent = os.times()
        return np.array([time.perf_counter(), time.process_time() + spent.children_user + spent.children_system])

    before = now()
    work()
    return now() - before


def compiling(samples=5):
    cccl = nvcc.cub_folder() or find_nvidia_header_directory("cccl")
    exported = reducegen.compile("export fn block_sum(v: f32) -> f32 block(256) { return block.reduce_add(v); }")
    with tempfile.TemporaryDirectory() as temporary:
        folder, arms = Path(temporary), {}
        (folder / "reducegen.cuh").write_text(header_text(Tune.THROUGHPUT), encoding="utf-8")
        (folder / "exported.cuh").write_text(exported.cuda, encoding="utf-8")
        flags = ["-std=c++17", "-arch=sm_90", f"-I{folder}", f"-I{cccl}"]
        for name, source in small_kernels().items():
            arms["nvcc", name] = partial(by_nvcc, source, flags, folder)
            if "cub/cub.cuh" not in source:  # which NVRTC refuses
                arms["NVRTC", name] = partial(by_nvrtc, source, flags)
        rounds = [{key: seconds(work) for key, work in arms.items()} for _ in range(1 + samples)][1:]
    times = {key: [median(each[key][clock] for each in rounds) for clock in (0, 1)] for key in arms}
    lines = [
        [compiler, name, f"{wall:.3f}", f"{cpu:.3f}", f"{cpu / times[compiler, 'CUB, one header'][1]:.2f}"]
        for (compiler, name), (wall, cpu) in sorted(times.items(), key=lambda item: item[0][0])
    ]
    versions = f"nvcc {nvcc.version()}, NVRTC {'.'.join(map(str, nvrtc.nvrtcVersion()[1:]))}"
    print(f"## Seconds to compile, medians of {samples} ({versions}, CUB {nvcc.cub_version()})\n")
    print(markdown_table(["compiler", "kernel", "clock", "CPU", "CPU over CUB's one header"], lines), "\n", flush=True)


def microseconds(gpu, cubin, name, x, repeats=20):
    """For a launch of each arm. Several are queued at once, to hide the host's cost."""
    (rows, cols), wanted, launches = x.shape, KERNELS[name](x), {}

    def repeated(function, addresses):
        for _ in range(repeats):
            function.launch((rows, 1, 1), addresses)

    with gpu.current(), gpu.copy_of(x) as source, gpu.copy_of(wanted) as target:
        for arm in REDUCTIONS:
            function = Function(gpu, cubin, f"{name}_{arm}_{cols}", (256, 1, 1), 2)
            actual = np.full(wanted.nbytes, 0xFF, np.uint8).view(wanted.dtype).reshape(wanted.shape)
            with gpu.copy_of(actual) as output:
                function.launch((rows, 1, 1), [source, output])
                gpu.copy_back(output, actual)
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=2e-6, err_msg=f"{name}, {arm}")
            launches[arm] = partial(repeated, function, [source, target])
        return {arm: ms * 1e3 / repeats for arm, ms in median_milliseconds(gpu, launches, 9).items()}


def kernels():
    gpu, lines = open_gpu(0), []
    cubin = kernels_cubin(floor_for(gpu.capability))
    for name, shape in product(KERNELS, SHAPES):
        times = microseconds(gpu, cubin, name, np.random.default_rng(1).standard_normal(shape, "f4"))
        times["CUB"] = min(times[algorithm] for algorithm in CUB_REDUCTIONS)
        cells = [f"{times[arm]:.2f}" for arm in (CUB_REDUCTIONS[0], "CUB", "header", "turns")]
        speedups = [f"{times['CUB'] / times[arm]:.2f}x" for arm in ("header", "turns")]
        lines.append([name, "{} x {}".format(*shape), *cells, *speedups])
    columns = [
        "kernel",
        "shape",
        "CUB's default",
        "CUB's best",
        "header",
        "with `turns`",
        "speed over the best",
        "with `turns`",
    ]
    print(f"## Whole kernels, in µs ({gpu.card}, nvcc {nvcc.version()}, CUB {nvcc.cub_version()})\n")
    print(markdown_table(columns, lines), "\n", flush=True)


def main():
    parts = {part.__name__: part for part in (collectives, instructions, compiling, kernels)}
    if not set(sys.argv[1:]) <= parts.keys():
        sys.exit(__doc__)
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
