"""Times `topk` beside torch's, and `compress` beside CUB and torch.

    python benchmarks/selection.py [SEED]

`compress` waits for its count, so each of its arms does, and the host's time between calls is part of all three.
"""

import sys

import numpy as np
import torch

from figures import markdown_table
from kernels import call
from reducegen import ops
from timing import microseconds

F32, BF16 = torch.float32, torch.bfloat16
MODELS = [(F32, 1 << 22, 8, 2), (BF16, 1 << 18, 256, 8), (F32, 1, 262144, 1024), (F32, 64, 50257, 50)]
ROWS = {
    "normal": lambda x: x,
    "tied": lambda x: x.round(),
    "equal": torch.zeros_like,
    "sorted": lambda x: x.sort().values,
}


def top_k(dtype, rows, length, k, kind):
    inputs = [ROWS[kind](torch.randn(rows, length, device="cuda", dtype=dtype)) for _ in range(2)]
    values, indices = ops.topk(inputs[0], k)
    assert torch.equal(indices, inputs[0].sort(descending=True, stable=True).indices[:, :k])
    assert torch.equal(values, inputs[0].gather(1, indices))
    times = microseconds({"ours": lambda x: ops.topk(x, k), "torch": lambda x: x.topk(k)}, inputs, 5)
    name = f"top {k} of {kind} {str(dtype).removeprefix('torch.')} [{rows}, {length}]"
    return [name, f"{times['ours']:.0f}", f"{times['torch'] / times['ours']:.2f}x", ""]


def compaction(size, share):
    inputs = [(torch.rand(size, device="cuda") < share, torch.randn(size, device="cuda")) for _ in range(2)]
    scratch, y = torch.empty(1 << 24, device="cuda"), torch.empty(size, device="cuda")
    count = torch.empty(1, dtype=torch.int64, device="cuda")

    def cub(pair):
        call("select_flagged", scratch, scratch.nbytes, *pair, y, count, size)
        return y[: count.item()]

    arms = {"ours": lambda pair: ops.compress(*pair), "torch": lambda pair: pair[1][pair[0]], "CUB": cub}
    assert all(torch.equal(arm(inputs[0]), arms["torch"](inputs[0])) for arm in arms.values())
    times = microseconds(arms, inputs, 5)
    ratios = (f"{times[peer] / times['ours']:.2f}x" for peer in ("torch", "CUB"))
    return [f"{share:.0%} of float32 [{size}]", f"{times['ours']:.0f}", *ratios]


def main(seed="0"):
    rng = np.random.default_rng(int(seed))
    lines = [top_k(*model, kind) for model in MODELS for kind in ROWS]
    for at in range(24):
        length = int(2 ** rng.uniform(3, 18))
        rows, k = max(int(2 ** rng.uniform(17, 27)) // length, 1), int(min(length, 1024) ** rng.random())
        lines.append(top_k((F32, BF16)[at % 2], rows, length, k, "normal"))
    sizes = (1 << 28, int(2 ** rng.uniform(24, 28)))
    lines += [compaction(size, share) for size in sizes for share in (0.01, 0.2, 0.5, 0.99)]
    print(torch.cuda.get_device_name())
    print(markdown_table(["problem", "us", "over torch", "over CUB"], lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
