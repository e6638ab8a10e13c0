"""Times scans beside a copy of the same bytes, CUB, and torch in its usual and its deterministic mode.

python benchmarks/scans.py [SEED]
"""

import math
import sys

import numpy as np
import torch

from figures import markdown_table
from kernels import call
from problems import DTYPES, Array
from reducegen import fuse, ops
from timing import microseconds

PEERS = ("copy", "torch", "deterministic torch", "CUB")


def deterministic(function):
    def arm(x):
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False
        try:
            return function(x)
        finally:
            torch.use_deterministic_algorithms(False)

    return arm


@fuse
def recurrence(decay, drive, axis):
    return ops.scan(lambda f, g: (g[0] * f[0], g[0] * f[1] + g[1]), (decay, drive), (1, 0), axis)[1]


def line(name, arms, inputs, moved):
    rooms = torch.empty((2, moved // 32 * 16), dtype=torch.uint8, device="cuda")
    times = microseconds(arms | {"copy": lambda _: rooms[0].copy_(rooms[1])}, inputs, 3)
    torch.cuda.reset_peak_memory_stats()
    _result = arms["ours"](inputs[0])  # held, so that it is not counted
    workspace = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / inputs[0].nbytes
    ratios = (f"{times[peer] / times['ours']:.2f}x" if peer in times else "" for peer in PEERS)
    return [name, f"{times['ours']:.0f}", *ratios, f"{workspace:.2%}"]


def cumulative_sum(type, shape, axis):
    inputs, dtype = [Array(type, shape, below=5).made() for _ in range(2)], DTYPES[type]
    arms = {"ours": lambda x: ops.cumsum(x, axis, dtype=dtype), "torch": lambda x: x.cumsum(axis, dtype=dtype)}
    arms["deterministic torch"] = deterministic(arms["torch"])
    if len(shape) == 1:
        scratch, y = torch.empty(1 << 24, device="cuda"), torch.empty_like(inputs[0])
        arms["CUB"] = lambda x: call(f"scan_{type}", scratch, scratch.nbytes, x, y, x.numel())
    expected = inputs[0].double().cumsum(axis)
    assert (arms["ours"](inputs[0]) - expected).norm() <= {"bf16": 4e-3, "f32": 1e-6, "i32": 0}[type] * expected.norm()
    return line(f"cumsum of {type} {list(shape)} along {axis}", arms, inputs, 2 * inputs[0].nbytes)


def linear_recurrence(shape, axis):
    inputs = [torch.rand((2, *shape), device="cuda") for _ in range(2)]
    (decay, drive), h = inputs[0].movedim(axis + 1, 1), recurrence(*inputs[0], axis).movedim(axis, 0)
    torch.testing.assert_close(h[1:], decay[1:] * h[:-1] + drive[1:])
    arms = {"ours": lambda pair: recurrence(*pair, axis)}
    return line(f"a recurrence of f32 {list(shape)} along {axis}", arms, inputs, 3 * h.nbytes)


def main(seed="0"):
    rng, rows = np.random.default_rng(int(seed)), []
    for type in ("f32", "i32"):
        sizes = [1 << 24, 1 << 28, *(int(2 ** rng.uniform(24, 28)) for _ in range(2))]
        rows += [cumulative_sum(type, (size,), 0) for size in sizes]
    for axis in (1, 0):
        lengths = [4096, *(int(2 ** rng.uniform(low, low + 4)) for low in (2, 6, 10, 14))]
        for type, length in zip(("bf16", "f32", "f32", "f32", "f32"), lengths, strict=True):
            shape = math.ceil(2**26 / length), length
            rows.append(cumulative_sum(type, shape if axis else shape[::-1], axis))
    rows += [linear_recurrence((8, 2048, 4096), axis) for axis in (1, 2)]
    print(torch.cuda.get_device_name())
    print(markdown_table(["problem", "us", *(f"over {peer}" for peer in PEERS), "workspace"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
