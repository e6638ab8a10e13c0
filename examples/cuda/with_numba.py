"""A Numba kernel that calls exported functions: it smooths each row, and finds the peak of every 32 elements."""

from pathlib import Path

import numpy as np
from numba import cuda

import reducegen

module = reducegen.compile(Path(__file__).with_name("rows.rk"))
decayed_sum, warp_argmax = module.numba("decayed_sum"), module.numba("warp_argmax")


@cuda.jit
def find_peaks(x, decay, peaks, places):
    row, t = cuda.blockIdx.x, cuda.threadIdx.x
    peak, place = warp_argmax(decayed_sum(x[row, t], decay), t)
    if t % 32 == 0:
        peaks[row, t // 32], places[row, t // 32] = peak, place


def peaks_of(x, decay):
    peaks, places = cuda.device_array((len(x), 8), "f4"), cuda.device_array((len(x), 8), "i4")
    find_peaks[len(x), 256](cuda.to_device(x), np.float32(decay), peaks, places)
    return peaks.copy_to_host(), places.copy_to_host()


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((1000, 256), "f4")
    peaks, places = peaks_of(x, 0.9)
    np.testing.assert_array_equal(peaks, module.smooth(x, 0.9).reshape(-1, 8, 32).max(axis=2))
    print(places)
