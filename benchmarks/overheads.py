"""What the host pays for a call and for a new kernel, beside Triton, CuPy and JAX; and for a compile, beside nvcc.

python benchmarks/overheads.py [commands] [compiles] [torch] [cupy] [jax] [start]
"""

import importlib
import itertools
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
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

EXAMPLES = Path(__file__).parent.parent / "examples"
WARP_SUM = """extern "C" __global__ void warp_sum(const unsigned* x, unsigned* sums, long long n) {
  long long i = blockIdx.x * 128ll + threadIdx.x;
  unsigned sum = __reduce_add_sync(~0u, i < n ? x[i] : 0);
  if (i < n && i % 32 == 0) sums[i / 32] = sum;
}"""
SCALE = """kernel scale(x: f32[n], y: out f32[n], by: f32) grid(ceil_div(n, 128)) block(128) {
    if global_id.x < n { y[global_id.x] = x[global_id.x] * by; }
}"""
RAW_SCALE = """extern "C" __global__ void scale(const float* x, float* y, float by, long long n) {
  long long i = blockIdx.x * 128ll + threadIdx.x;
  if (i < n) y[i] = x[i] * by;
}"""
FIRST_CALL = f"""
import pathlib, sys, time, torch
x = torch.randn(64, 1024, device="cuda")
start = time.perf_counter()
import reducegen
reducegen.compile(pathlib.Path({str(EXAMPLES / "softmax.rk")!r})).softmax(x)
loaded = [name for name in ("reducegen.frontend", "llvmlite.binding") if name in sys.modules]
print(f"{{(time.perf_counter() - start) * 1e3:.0f}} ms with the import; loaded", " and ".join(loaded) or "no compiler")
"""
ROUNDS, CALLS = 7, 1000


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


def seconds(work, wait, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        result = work()
    wait(result)
    return (time.perf_counter() - start) / repeats


def compare(title, wait, arms):
    """The arms take turns. Each is given as a multiple of the first."""
    rounds = [[seconds(arm, wait, CALLS) for arm in arms.values()] for _ in range(1 + ROUNDS)]
    times = list(map(median, zip(*rounds[1:], strict=True)))
    print(title)
    for name, taken in zip(arms, times, strict=True):
        print(f"  {name:36} {taken * 1e6:7.1f} us {taken / times[0]:6.2f}x", flush=True)


def compiles():
    import torch

    import reducegen
    from triton_peers import plain_softmax

    def wait(_):
        torch.cuda.synchronize()

    def both(cols):
        x, y = (torch.randn(64, cols, device="cuda") for _ in range(2))
        arms = lambda: module.softmax(x, y), lambda: plain_softmax[(64,)](x, y, cols, cols)
        return [seconds(arm, wait) for arm in arms]

    print(torch.cuda.get_device_name())
    module = reducegen.compile(EXAMPLES / "softmax.rk")
    first, *rest = map(both, (64, 32, 128, 256, 512, 1024, 2048, 4096))  # the first warms both compilers up
    for name, (new, peer) in {"first": first, "new": map(median, zip(*rest, strict=True))}.items():
        print(f"{name} softmax: {new * 1e3:.0f} ms; Triton {peer * 1e3:.0f} ms; {new / peer:.2f}x")


def torch_calls():
    import torch

    import reducegen
    from reducegen import ops
    from triton_peers import plain_softmax

    def wait(_):
        torch.cuda.synchronize()

    module, scale = reducegen.compile(EXAMPLES / "softmax.rk"), reducegen.compile(SCALE).scale
    x, y = (torch.randn(64, 1024, device="cuda") for _ in range(2))
    strided = torch.randn(64, 2048, device="cuda")[:, :1024]
    arms = {
        "Triton": lambda: plain_softmax[(64,)](x, y, 1024, 1024),
        "reducegen": lambda: module.softmax(x, y),
        "reducegen, allocating": lambda: module.softmax(x),
        "reducegen, strided": lambda: module.softmax(strided, y),
        "ops.softmax": lambda: ops.softmax(x),
        "torch.softmax": lambda: torch.softmax(x, 1),
    }
    compare("a repeated call on torch tensors", wait, arms)
    pair = {name: arms[name] for name in ("Triton", "reducegen")}
    with torch.cuda.stream(torch.cuda.Stream()):
        compare("the same on a side stream", wait, pair)

    count = (1 + ROUNDS) * CALLS
    flat, narrow = torch.randn(1024 + count, device="cuda"), torch.randn(1024 + count, 32, device="cuda")
    vector, matrix, scalars = flat[:1024], narrow[:1024], itertools.count(0.5)
    vectors, matrices = (iter([whole[: 1024 + more] for more in range(count)]) for whole in (flat, narrow))
    arms = {
        "repeated": lambda: scale(vector, 2.0),
        "a new size": lambda: scale(next(vectors), 2.0),
        "a new scalar": lambda: scale(vector, next(scalars)),
    }
    compare("a kernel, never called so before", wait, arms)
    arms = {
        "repeated": lambda: ops.rms_norm(matrix, eps=1e-5),
        "a new row count": lambda: ops.rms_norm(next(matrices), eps=1e-5),
        "a new scalar": lambda: ops.rms_norm(matrix, eps=next(scalars)),
    }
    compare("ops.rms_norm, never called so before", wait, arms)
    importlib.import_module("torch._dynamo")
    compare("a repeated call, once torch.compile's tracer is imported", wait, pair)


def cupy_calls():
    import cupy
    import numpy as np

    import reducegen
    from reducegen import ops

    scale, raw = reducegen.compile(SCALE).scale, cupy.RawKernel(RAW_SCALE, "scale")
    x, y, by, n = cupy.ones(1024, "f4"), cupy.empty(1024, "f4"), np.float32(2), np.int64(1024)
    arms = {
        "RawKernel": lambda: raw((8,), (128,), (x, y, by, n)),
        "reducegen": lambda: scale(x, y, 2.0),
        "reducegen, allocating": lambda: scale(x, 2.0),
        "ops.softmax": lambda: ops.softmax(x),
    }
    compare("a repeated call on CuPy arrays", lambda _: cupy.cuda.Device().synchronize(), arms)


def jax_calls():
    import jax

    import reducegen
    from reducegen import ops

    x, jitted = jax.numpy.ones((64, 1024)), jax.jit(jax.nn.softmax)
    softmax = reducegen.compile(EXAMPLES / "softmax.rk").softmax
    arms = {"jax.jit": lambda: jitted(x), "reducegen": lambda: softmax(x), "ops.softmax": lambda: ops.softmax(x)}
    compare("a repeated eager call on JAX arrays", jax.block_until_ready, arms)


def start():
    with tempfile.TemporaryDirectory() as folder:
        for cache in ("cold", "warm"):
            environment = os.environ | {"REDUCEGEN_CACHE_DIR": folder}
            said = subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment, text=True)
            print(f"the first call in a process, {cache} cache: {said}", end="")


PARTS = {
    "commands": commands,
    "compiles": compiles,
    "torch": torch_calls,
    "cupy": cupy_calls,
    "jax": jax_calls,
    "start": start,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
