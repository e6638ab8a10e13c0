"""Times kernels with a grid scan beside a copy of the same bytes, CUB and torch.

python benchmarks/grid_scans.py [SEED]
"""

import sys
from pathlib import Path

import numpy as np
import torch

import reducegen
from figures import markdown_table
from kernels import call
from timing import microseconds

SCAN = """kernel scan<const EACH: i32>(x: i32[n], y: out i32[n]) grid(ceil_div(n, 256 * EACH)) block(256) {
    var v = x.load<EACH>(global_id.x * EACH, fill=0);
    for k in range(1, EACH) { v[k] += v[k - 1]; }
    y.store(global_id.x * EACH, v + grid.exclusive_add(v[EACH - 1]));
}"""


def line(name, arms, x, moved):
    rooms = torch.empty((2, moved // 32 * 16), dtype=torch.uint8, device="cuda")
    times = microseconds(arms | {"copy": lambda _: rooms[0].copy_(rooms[1])}, [x, x.clone()], 3)
    ratios = (f"{times[peer] / times['ours']:.2f}x" if peer in times else "" for peer in ("copy", "CUB", "torch"))
    return [name, f"{times['ours']:.0f}", *ratios]


def cumulative_sum(size, each):
    scan, x = reducegen.compile(SCAN, params={"EACH": each}).scan, torch.randint(5, (size,), device="cuda").int()
    scratch, y = torch.empty(1 << 24, device="cuda"), torch.empty_like(x)
    arms = {"ours": lambda x: scan(x, y), "torch": lambda x: x.cumsum(0, dtype=torch.int32)}
    arms["CUB"] = lambda x: call("scan_i32", scratch, scratch.nbytes, x, y, size)
    assert torch.equal(scan(x), arms["torch"](x))
    return line(f"a scan of {size:,} i32, {each} for each thread", arms, x, 2 * x.nbytes)


def compaction(size):
    select, x = reducegen.compile(Path(__file__).parent.parent / "examples/select.rk").select, torch.randn(size).cuda()
    y = torch.empty_like(x)
    assert torch.equal(y[: select(x, 0.0, y).item()], x[x > 0])
    return line(f"examples/select.rk on {size:,} f32", {"ours": lambda x: select(x, 0.0, y)}, x, x.nbytes * 3 // 2)


def main(seed="0"):
    rows = []
    for size in (1 << 24, int(2 ** np.random.default_rng(int(seed)).uniform(24, 28)), 1 << 28):
        rows += [*(cumulative_sum(size, each) for each in (4, 16, 32)), compaction(size)]
    print(torch.cuda.get_device_name())
    print(markdown_table(["problem", "us", "over copy", "over CUB", "over torch"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
