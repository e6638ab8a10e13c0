"""A CuPy kernel that calls exported functions: it smooths each row, and finds the peak of every 32 elements."""

from pathlib import Path

import numpy as np

import reducegen

module = reducegen.compile(Path(__file__).with_name("rows.rk"))

OPTIONS = ("--std=c++17",)
KERNEL = """
extern "C" __global__ void find_peaks(const float* x, float decay, float* peaks, int* places) {
  const int at = blockIdx.x * 256 + threadIdx.x;
  const auto [peak, place] = warp_argmax(decayed_sum(x[at], decay), threadIdx.x);
  if (at % 32 == 0) peaks[at / 32] = peak, places[at / 32] = place;
}
"""


def peaks_of(x, decay):
    import cupy

    kernel = cupy.RawKernel(module.cuda + KERNEL, "find_peaks", options=OPTIONS)
    peaks, places = cupy.empty((len(x), 8), "f4"), cupy.empty((len(x), 8), "i4")
    kernel((len(x),), (256,), (cupy.asarray(x, "f4", order="C"), np.float32(decay), peaks, places))
    return peaks.get(), places.get()


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((4, 256), "f4")
    peaks, places = peaks_of(x, 0.9)
    np.testing.assert_array_equal(peaks, module.smooth(x, 0.9).reshape(4, 8, 32).max(axis=2))
    print(places)
