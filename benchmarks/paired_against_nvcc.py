"""The paired benchmark's four arms, beside the same kernels from nvcc, in one run.

python benchmarks/paired_against_nvcc.py
"""

from contextlib import ExitStack
from functools import partial

import numpy as np

import nvcc
from reducegen.bench.paired import ARMS, PairedBenchmark, seeds, simulate
from reducegen.bench.sampling import median_milliseconds
from reducegen.cli.output import print_table
from reducegen.passes import Options
from reducegen.runtime.cuda import Function, open_gpu
from reducegen.runtime.devices import DeviceName
from reducegen.targets.nvidia import floor_for

ITERATIONS, WARPS = 40_000, 4
SOURCE = """
template <bool SPELLED, int R> __device__ void rounds(const unsigned* x, unsigned* y, int iterations, long long n) {
  long long i = blockIdx.x * 128ll + threadIdx.x;
  unsigned seed[R], v[R];
  for (int r = 0; r < R; r++) v[r] = seed[r] = x[r * n + i];
  for (int round = 0; round < iterations; round++)
    for (int r = 0; r < R; r++) {
      if (SPELLED) for (int mask = 1; mask < 32; mask *= 2) v[r] += __shfl_xor_sync(~0u, v[r], mask);
      else v[r] = __reduce_add_sync(~0u, v[r]);
      v[r] ^= seed[r];
    }
  for (int r = 0; r < R; r++) y[r * n + i] = v[r];
}
""" + "".join(
    f'extern "C" __global__ void __launch_bounds__(128) {arm}'
    "(const unsigned* x, unsigned* y, int iterations, long long n)"
    f" {{ rounds<{int(arm.startswith('shuffle'))}, {count}>(x, y, iterations, n); }}\n"
    for arm, count in ARMS.items()
)


def main():
    gpu, threads = open_gpu(0), 32 * WARPS
    target = floor_for(gpu.capability)
    ours, cubin = (
        PairedBenchmark(Options(target), DeviceName.CUDA, 1, WARPS),
        nvcc.build(SOURCE, target.name).read_bytes(),
    )
    ours.check()
    with gpu.current(), ExitStack() as stack:
        launches = {}
        for arm, count in ARMS.items():
            seed, function = seeds(count, threads), Function(gpu, cubin, arm, (threads, 1, 1), 4)
            result = ~simulate(seed, 17)
            x, y = (stack.enter_context(gpu.copy_of(data)) for data in (seed, result))
            function.launch((1, 1, 1), [x, y, 17, threads])
            gpu.copy_back(y, result)
            np.testing.assert_array_equal(result, simulate(seed, 17))
            launches[arm, "nvcc"] = partial(function.launch, (1, 1, 1), [x, y, ITERATIONS, threads])
            launches[arm, "reducegen"] = stack.enter_context(ours.staged(gpu, arm, ITERATIONS))
        ms = median_milliseconds(gpu, launches, 41)
    print(f"{gpu.card}, {target.name}, nvcc {nvcc.version()}")
    rows = [
        [arm, f"{ms[arm, 'reducegen']:.4f}", f"{ms[arm, 'nvcc']:.4f}", f"{ms[arm, 'reducegen'] / ms[arm, 'nvcc']:.3f}"]
        for arm in ARMS
    ]
    for kind in ("chain", "independent"):
        ratios = [ms[f"shuffle_{kind}", who] / ms[f"api_{kind}", who] for who in ("reducegen", "nvcc")]
        rows.append([f"{kind} ratio", *(f"{ratio:.2f}x" for ratio in ratios), ""])
    print_table([["arm", "reducegen ms", "nvcc ms", "reducegen / nvcc"], *rows])


if __name__ == "__main__":
    main()
