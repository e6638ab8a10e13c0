"""Times exact sums as multiples of the time of ordinary ones: reducegen's, torch's and CUB's.

python benchmarks/exact_sums.py [SEED]
"""

import sys

import numpy as np
import torch

from figures import markdown_table
from kernels import call
from problems import Array
from reducegen import ops
from timing import microseconds

PEERS = ("ops.sum", "torch", "CUB")
CUB_SUMS = {"f32": "whole_sum", "f64": "whole_sum_f64"}


def line(type, shape, axis=None):
    inputs = [Array(type, shape).made() for _ in range(2)]
    arms = {
        "exact": lambda x: ops.sum(x, axis, exact=True),
        "ops.sum": lambda x: ops.sum(x, axis),
        "torch": lambda x: x.sum(axis),
    }
    if axis is None and type in CUB_SUMS:
        scratch, y = torch.empty(1 << 20, device="cuda"), inputs[0].new_empty(1)
        arms["CUB"] = lambda x: call(CUB_SUMS[type], scratch, scratch.nbytes, x, y, x.numel())
    times, x = microseconds(arms, inputs, 5), inputs[0]
    torch.cuda.reset_peak_memory_stats()
    result = arms["exact"](x)
    workspace = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / x.nbytes
    torch.testing.assert_close(result, x.sum(axis, dtype=torch.float64).to(x.dtype))
    ratios = (f"{times['exact'] / times[peer]:.2f}x" if peer in times else "" for peer in PEERS)
    name = f"{type} {list(shape)}" + f" along {axis}" * (axis is not None)
    return [name, f"{times['exact']:.0f}", *ratios, f"{workspace:.3%}"]


def main(seed="0"):
    rng = np.random.default_rng(int(seed))
    sizes = [1 << 28, *(int(2 ** rng.uniform(low, low + 4)) for low in (24, 20))]
    rows = [line(type, (size,)) for type in ("f32", "f64", "bf16") for size in sizes]
    for length in (int(2 ** rng.uniform(low, low + 4)) for low in (2, 6, 10, 14)):
        rows += [line("f32", (2**26 // length, length), axis) for axis in (1, 0)]
    print(torch.cuda.get_device_name())
    print(markdown_table(["problem", "us", *(f"time over {peer}" for peer in PEERS), "workspace"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
