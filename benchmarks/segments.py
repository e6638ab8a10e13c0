"""Times segments and bins beside a copy of the same bytes, CUB, and torch in its usual and its deterministic mode.

python benchmarks/segments.py [SEED]
"""

import sys
from itertools import product
from statistics import geometric_mean

import numpy as np
import torch

from figures import markdown_table
from kernels import call
from reducegen import ops
from scans import PEERS, deterministic
from timing import microseconds

SPREADS = ("uniform", "power law", "one bin")


def indices(spread, rows, size):
    """Under the power law, a bin's share falls with its rank as 1 / rank."""
    if spread == "uniform":
        return torch.randint(size, (rows,), device="cuda")
    ranks = (size ** torch.rand(rows, device="cuda", dtype=torch.float64) - 1) * (spread == "power law")
    return torch.randperm(size, device="cuda")[ranks.long()]


def measure(name, arms, x, index, size, groups):
    """`groups` is the array that says which rows go together."""
    torch.cuda.reset_peak_memory_stats()
    result = arms["ours"](x)
    workspace = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / x.nbytes
    expected = torch.zeros((size, *x.shape[1:]), dtype=torch.float64, device="cuda").index_add_(0, index, x.double())
    assert (result - expected).norm() <= 1e-5 * expected.norm(), name
    rooms = torch.empty((2, (x.nbytes + groups.nbytes + result.nbytes) // 32 * 16), dtype=torch.uint8, device="cuda")
    times = microseconds(arms | {"copy": lambda _: rooms[0].copy_(rooms[1])}, [x], 1, 1_000_000)
    quick = {peer: arm for peer, arm in arms.items() if times[peer] < 10 * times["ours"]}
    times |= microseconds(quick, [x], 5, 1_000_000)
    ratios = {peer: times[peer] / times["ours"] for peer in PEERS if peer in times}
    cells = (f"{ratios[peer]:.2f}x" if peer in ratios else "" for peer in PEERS)
    return [f"{name}: {list(x.shape)} into {size}", f"{times['ours']:.0f}", *cells, f"{workspace:.1%}"], ratios


def segments(shape, size, spread):
    x, index = torch.randn(shape, device="cuda"), indices(spread, shape[0], size).sort().values
    offsets = torch.searchsorted(index, torch.arange(size + 1, device="cuda"), out_int32=True)
    arms = {"ours": lambda x: ops.segment_reduce(x, offsets)}
    if len(shape) == 1:
        scratch, y = torch.empty(1 << 20, device="cuda"), torch.empty(size, device="cuda")
        arms["CUB"] = lambda x: call("segment_sum", scratch, scratch.nbytes, x, y, size, offsets)
    else:
        arms["torch"] = lambda x: torch.segment_reduce(x, "sum", offsets=offsets, unsafe=True)
    return measure(f"segments, {spread}", arms, x, index, size, offsets)


def bins(shape, size, spread):
    x, index = torch.randn(shape, device="cuda"), indices(spread, shape[0], size)
    arms = {"ours": lambda x: ops.scatter_reduce(x, index, size)}
    arms["torch"] = lambda x: x.new_zeros(size, *shape[1:]).index_add_(0, index, x)
    arms["deterministic torch"] = deterministic(arms["torch"])
    return measure(f"bins, {spread}", arms, x, index, size, index)


def main(seed="0"):
    rng = np.random.default_rng(int(seed))
    torch.manual_seed(int(seed))

    def drawn(low, row):
        rows = int(2 ** rng.uniform(25, 27)) // int(np.prod(row))
        return (rows, *row), max(int(rows / 2 ** rng.uniform(low, low + 3)), 1)

    of_segments = [*(drawn(low, ()) for low in (2, 5, 8, 11)), drawn(2, (3,)), drawn(3, (64,)), drawn(2, (1024,))]
    of_bins = [((2**25,), 1000), ((2**25,), 10**6), ((2**22, 64), 250_000), ((32768, 4096), 32000), drawn(3, (16,))]
    print(torch.cuda.get_device_name())
    for function, problems in ((segments, of_segments), (bins, of_bins)):
        rows, ratios = zip(*(function(*problem, spread) for problem, spread in product(problems, SPREADS)), strict=True)
        print(markdown_table(["problem", "us", *(f"over {peer}" for peer in PEERS), "workspace"], rows))
        for peer in PEERS:
            if found := [each[peer] for each in ratios if peer in each]:
                print(f"over {peer}: {geometric_mean(found):.2f}x in geometric mean, and {min(found):.2f}x at worst")


if __name__ == "__main__":
    main(*sys.argv[1:])
