"""What the host pays: a cached call and a new kernel, beside Triton; and the `compile` command, beside nvcc.

python benchmarks/overheads.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

FOLDER = tempfile.TemporaryDirectory()
# Before anything reads them: every compiler starts with an empty cache.
os.environ.update(TRITON_CACHE_DIR=FOLDER.name, REDUCEGEN_CACHE_DIR=FOLDER.name, CUDA_CACHE_DISABLE="1")

EXAMPLES = Path(__file__).parent.parent / "examples"
WARP_SUM = """extern "C" __global__ void warp_sum(const unsigned* x, unsigned* sums, long long n) {
  long long i = blockIdx.x * 128ll + threadIdx.x;
  unsigned sum = __reduce_add_sync(~0u, i < n ? x[i] : 0);
  if (i < n && i % 32 == 0) sums[i / 32] = sum;
}"""


def process(command):
    """Seconds, and peak megabytes."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def commands():
    """Before torch is imported, since a child's peak memory starts at its parent's."""
    source, output = Path(FOLDER.name, "warp_sum.cu"), Path(FOLDER.name, "out.ptx")
    source.write_text(WARP_SUM)
    ours, theirs = [], []
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    os.environ["PYTHONPYCACHEPREFIX"] = FOLDER.name
    for run in range(8):
        fresh = Path(FOLDER.name, "warp_sum.rk")  # a new kernel each time
        fresh.write_text((EXAMPLES / "warp_sum.rk").read_text().replace("warp_sum", f"warp_sum{run}"))
        ours.append(process([sys.executable, "-m", "reducegen", "compile", fresh, "--arch", "sm_80", "-o", output]))
        theirs.append(process(["nvcc", "-ptx", "-arch=sm_80", source, "-o", output]))
    print(f"compile command, first ever: {ours[0][0] * 1e3:.0f} ms")
    (seconds, megabytes), (peer, _) = (map(median, zip(*runs[1:], strict=True)) for runs in (ours, theirs))
    print(f"compile command: {seconds * 1e3:.0f} ms in {megabytes:.0f} MB; nvcc -ptx {peer * 1e3:.0f} ms")


def calls():
    import torch

    import reducegen
    from reducegen import ops
    from triton_peers import plain_softmax

    def seconds(work, *arguments, repeats=1):
        start = time.perf_counter()
        for _ in range(repeats):
            work(*arguments)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats

    def triton(x, y):
        plain_softmax[(len(x),)](x, y, x.shape[1], x.shape[1])

    print(torch.cuda.get_device_name())
    module = reducegen.compile(EXAMPLES / "softmax.rk")
    compiles = []
    for cols in (64, 32, 128, 256, 512, 1024, 2048, 4096):  # each is a new kernel; the first warms both compilers up
        x, y = (torch.randn(64, cols, device="cuda") for _ in range(2))
        compiles.append((seconds(module.softmax, x, y), seconds(triton, x, y)))
    for name, (new, peer) in {"first": compiles[0], "new": map(median, zip(*compiles[1:], strict=True))}.items():
        print(f"{name} softmax: {new * 1e3:.0f} ms; Triton {peer * 1e3:.0f} ms; {new / peer:.2f}x")
    x, y = (torch.randn(64, 1024, device="cuda") for _ in range(2))
    arms = {
        "Triton": lambda: plain_softmax[(64,)](x, y, 1024, 1024),
        "reducegen": lambda: module.softmax(x, y),
        "reducegen, allocating": lambda: module.softmax(x),
        "ops.softmax": lambda: ops.softmax(x),
        "torch.softmax": lambda: torch.softmax(x, 1),
    }
    rounds = [[seconds(arm, repeats=2000) for arm in arms.values()] for _ in range(7)]
    times = dict(zip(arms, map(median, zip(*rounds, strict=True)), strict=True))
    for name, time_taken in times.items():
        print(f"cached call, {name}: {time_taken * 1e6:.1f} us; {time_taken / times['Triton']:.2f}x Triton")


if __name__ == "__main__":
    commands()
    calls()
