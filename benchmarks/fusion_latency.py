"""What `ops` and `fuse` cost where the arrays are small: in a CUDA graph, on the host, and in compiles.

python benchmarks/fusion_latency.py
"""

import os
import time
from statistics import geometric_mean, median
from unittest import mock

from overheads import compare  # first, since it empties the caches

# isort: split
import torch

from figures import markdown_table
from fused_functions import FUNCTIONS
from problems import SMALL
from reducegen import fuse, ops
from reducegen.fusion import places
from reducegen.runtime.code import Code
from timing import microseconds

CALLS_IN_A_GRAPH = 20


def graph_of(function, x):
    function(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_IN_A_GRAPH):
            function(x)
    return lambda _: graph.replay()


def in_graphs():
    rows, ratios = [], []
    for problem in SMALL:
        x = problem.arrays[0].made()
        times = microseconds({arm: graph_of(arm, x) for arm in (problem.ours, problem.theirs)}, [None])
        ours, theirs = (taken / CALLS_IN_A_GRAPH for taken in times.values())
        ratios.append(theirs / ours)
        rows.append([problem.name, f"{ours:.1f}", f"{theirs:.1f}", f"{ratios[-1]:.2f}x"])
    print(markdown_table(["in a CUDA graph", "us", "torch's us", "speed over torch"], rows))
    print(f"geometric mean {geometric_mean(ratios):.2f}x; worst {min(ratios):.2f}x")


def on_the_host():
    x = torch.randn(64, 1024, device="cuda")
    for name, arms in {
        "softmax": {"torch": lambda: torch.softmax(x, 1), "ops": lambda: ops.softmax(x, 1)},
        "sum": {"torch": lambda: torch.sum(x, 1), "ops": lambda: ops.sum(x, 1)},
        "rms_norm": {"torch": lambda: torch.rms_norm(x, (1024,), x[0]), "ops": lambda: ops.rms_norm(x, x[0])},
    }.items():
        compare(f"a repeated {name}", lambda _: torch.cuda.synchronize(), arms)


def first_calls(batch=None):
    """A large array gets a deeper kernel, which takes longer to compile."""
    times = {}
    os.environ["REDUCEGEN_CACHE_DIR"] += f"/{batch}"
    places._unit.cache_clear()
    for problem in FUNCTIONS:
        function = fuse(problem.ours.__wrapped__)
        arrays = [array.made() for array in problem.arrays]
        arrays = [array[:batch] if len(array) == len(arrays[0]) else array for array in arrays]
        torch.cuda.synchronize()
        start = time.perf_counter()
        function(*arrays)
        torch.cuda.synchronize()
        times[problem.name.split()[0]] = round((time.perf_counter() - start) * 1e3)
    print(
        f"a new function, with a batch of {batch or 'full size'}, in ms: median {median(times.values()):.0f}; {times}"
    )


def compiles():
    x = torch.randn(37 * 4096, device="cuda", dtype=torch.float16)
    with mock.patch.object(Code, "image", autospec=True, side_effect=Code.image) as image:
        for length in range(1, 4097):
            ops.softmax(x[: 37 * length].view(37, length))
    print(f"softmax on every row length from 1 to 4,096: {image.call_count} compiles")


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    on_the_host()
    in_graphs()
    first_calls(2)
    first_calls()
    compiles()
