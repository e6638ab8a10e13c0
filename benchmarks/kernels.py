"""Times `reducegen.ops` beside torch, torch.compile, tuned Triton, CUB, and a plain copy or read of the same bytes.

    python benchmarks/kernels.py [FOLDER]

It checks every arm's result first, and writes kernels.md and kernels.svg into the folder (docs/figures).
"""

import ctypes
import multiprocessing
import os
import sys
from functools import cache, partial
from itertools import product
from pathlib import Path

import torch

import nvcc
import triton_peers
from figures import FIGURES, line_charts, markdown_table
from reducegen import ops
from timing import microseconds

ELEMENTS = 1 << 27
ROW_LENGTHS = (32, 128, 1000, 1024, 8192, 32768, 50257, 131072)
WHOLE_SIZES = (16, 20, 24, 28)
ARMS = ("reducegen", "torch", "torch.compile", "Triton", "CUB")
# Each takes the input, a weight and a bias.
TORCH = {
    "softmax": lambda x, w, b: torch.softmax(x, 1),
    "rms_norm": lambda x, w, b: torch.rms_norm(x, x.shape[1:], w, 1e-5),
    "layer_norm": lambda x, w, b: torch.layer_norm(x, x.shape[1:], w, b),
    "argmax": lambda x, w, b: x.argmax(1),
    "sum": lambda x, w, b: x.sum(1),
}
OURS = {
    "softmax": lambda x, w, b: ops.softmax(x),
    "rms_norm": lambda x, w, b: ops.rms_norm(x, w),
    "layer_norm": ops.layer_norm,
    "argmax": lambda x, w, b: ops.argmax(x, 1),
    "sum": lambda x, w, b: ops.sum(x, 1),
}


@cache
def library():
    arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
    return ctypes.CDLL(nvcc.build((nvcc.HERE / "library_peers.cu").read_text(encoding="utf-8"), arch, "so"))


def call(name, *arguments):
    getattr(library(), name)(*(ctypes.c_size_t(a if isinstance(a, int) else a.data_ptr()) for a in arguments))


def random(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def row_arms(operation, cols):
    rows, weight, bias = ELEMENTS // cols, random(cols), random(cols)
    torch._dynamo.reset()
    arms = {
        "reducegen": OURS[operation],
        "torch": TORCH[operation],
        "torch.compile": torch.compile(TORCH[operation], dynamic=False),
    }
    arms |= {
        ("Triton", c): partial(triton_peers.run, operation, c) for c in triton_peers.configurations(operation, cols)
    }
    arms = {name: lambda x, arm=arm: arm(x, weight, bias) for name, arm in arms.items()}
    if operation in ("sum", "argmax"):
        scratch, y = random(1 << 20), torch.empty(2 * rows, device="cuda", dtype=torch.float32)
        result = y[:rows] if operation == "sum" else y.view(torch.int32)[::2]
        arms["CUB"] = lambda x: call(f"row_{operation}", scratch, scratch.nbytes, x, y, rows, cols) or result
    return arms, lambda x: TORCH[operation](x.float(), weight.float(), bias.float())


def compile_ahead(case):
    """Fills the compilers' caches on disk, many at a time."""
    x = random(ELEMENTS // case[1], case[1])
    for arm in row_arms(*case)[0].values():
        arm(x)


def measure_rows(operation, cols):
    """GB/s of each arm, and of the plain copy or read."""
    inputs, (arms, reference) = [random(ELEMENTS // cols, cols) for _ in range(4)], row_arms(operation, cols)
    expected, y = reference(inputs[0]), torch.empty_like(inputs[0])
    tolerance = (
        {"rtol": 0, "atol": 0}
        if operation == "argmax"
        else {"rtol": 1e-2, "atol": 1e-9 if operation == "softmax" else 2e-2}
    )
    for name, arm in arms.items():
        torch.testing.assert_close(
            arm(inputs[0]).to(expected.dtype), expected, **tolerance, msg=f"{operation}, {cols}: {name} is wrong"
        )
    only_reads = operation in ("sum", "argmax")
    arms["limit"] = lambda x: call("plain_read" if only_reads else "plain_copy", x, y, x.nbytes)
    speeds = {name: y.nbytes * (1 if only_reads else 2) / us / 1e3 for name, us in microseconds(arms, inputs).items()}
    return speeds | {"Triton": max(speed for name, speed in speeds.items() if isinstance(name, tuple))}


def measure_whole(operation, log2):
    pool = torch.rand(1 << 30, device="cuda")  # slices of it, far apart, so that none is in the cache
    inputs = [pool[start : start + (1 << log2)] for start in range(0, 1 << 30, max(1 << 25, 1 << log2))]
    scratch, y = (
        random(1 << 22),
        torch.empty(4, device="cuda", dtype=torch.float32 if operation == "sum" else torch.int64),
    )
    arms = {"reducegen": getattr(ops, operation), "torch": getattr(torch, operation)}
    arms["CUB"] = lambda x: call(f"whole_{operation}", scratch, scratch.nbytes, x, y, x.numel()) or y[0]
    for arm in arms.values():
        torch.testing.assert_close(
            arm(inputs[0]),
            getattr(torch, operation)(inputs[0].double()),
            rtol=1e-5 * (operation == "sum"),
            atol=0,
            check_dtype=False,
        )
    return microseconds(arms, inputs)


def main():
    folder, cases = Path(sys.argv[1]) if len(sys.argv) > 1 else FIGURES, list(product(TORCH, ROW_LENGTHS))
    library()
    # Inductor tunes on its first run. That must happen again below, on an idle GPU.
    os.environ.update(TORCHINDUCTOR_AUTOTUNE_LOCAL_CACHE="0", TORCHINDUCTOR_COMPILE_THREADS="1")
    with multiprocessing.get_context("spawn").Pool(min(14, os.cpu_count())) as pool:
        pool.map(compile_ahead, cases, chunksize=1)
    card, charts = torch.cuda.get_device_name(), {}
    versions = f"torch {torch.__version__}, Triton {triton_peers.triton.__version__}, nvcc {nvcc.version()}"
    versions += f", CUB {nvcc.cub_version()}"
    sections = ["# Whole kernels beside their peers", f"{card}; {versions}."]
    for operation in TORCH:
        measured = [measure_rows(operation, cols) for cols in ROW_LENGTHS]
        limit = "plain read" if "CUB" in measured[0] else "plain copy"
        series = charts[operation] = {arm: [m[arm] for m in measured] for arm in ARMS if arm in measured[0]}
        series[limit] = [m["limit"] for m in measured]
        lines = [[arm, *(f"{speed:,.0f}" for speed in speeds)] for arm, speeds in series.items()]
        lines.append([f"share of the {limit}", *(f"{m['reducegen'] / m['limit']:.1%}" for m in measured)])
        lines.append(
            ["over the best peer", *(f"{m['reducegen'] / max(m.get(a, 0) for a in ARMS[1:]):.2f}x" for m in measured)]
        )
        sections += [
            f"## Row {operation}, GB/s",
            markdown_table(["row length", *(f"{n:,}" for n in ROW_LENGTHS)], lines),
        ]
    for operation in ("sum", "argmax"):
        measured = [measure_whole(operation, log2) for log2 in WHOLE_SIZES]
        lines = [[arm, *(f"{m[arm]:.1f}" for m in measured)] for arm in measured[0]]
        lines.append(["speed over CUB", *(f"{m['CUB'] / m['reducegen']:.2f}x" for m in measured)])
        sections += [
            f"## Whole-array f32 {operation}, us",
            markdown_table(["elements", *(f"2^{n}" for n in WHOLE_SIZES)], lines),
        ]
    (folder / "kernels.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    line_charts(folder / "kernels.svg", f"GB/s on 2^27 bf16 elements, by row length ({card})", ROW_LENGTHS, charts)
    print("\n\n".join(sections))


if __name__ == "__main__":
    main()
