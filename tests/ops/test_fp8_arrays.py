"""FP8 under `fuse` and in `ops`. The oracle works in f32 or f64, and ml_dtypes rounds its result."""

import numpy as np
import pytest

from oracle import DTYPES, FP8, assert_same
from reducegen import fuse, ops

E4M3, E5M2 = FP8.values()
each_type = pytest.mark.parametrize("dtype", FP8.values(), ids=str)


def every_value(dtype):
    return np.random.default_rng(0).permutation(256).astype(np.uint8).view(dtype)


@each_type
@np.errstate(all="ignore")
def test_it_is_computed_in_f32_and_rounded_once(dtype, device):
    x, top = every_value(dtype), 448 if dtype == E4M3 else 57344
    wide = x.astype(np.float32)
    results = fuse(lambda x: (x * 1024 / 768, np.nan_to_num(x), np.clip(x * 3, -top, top), x.view(np.uint8)))
    expected = wide * 1024 / 768, np.nan_to_num(wide).clip(-top, top), (wide * 3).clip(-top, top)
    *floats, codes = results(x, device=device)
    for result, wanted in zip(floats, expected, strict=True):
        assert_same(result, wanted.astype(dtype))
    assert codes.tobytes() == x.tobytes()


def test_the_types_of_results():
    others = E4M3, np.int8, E5M2, np.float16, DTYPES["bf16"], np.int32
    sums = fuse(lambda x, *others: [x + other for other in others])(*(np.ones(1, t) for t in (E4M3, *others)))
    assert [each.dtype for each in sums] == [E4M3, E4M3, "f4", "f4", "f4", "f8"]


@each_type
def test_topk_ranks_every_value(dtype, device):
    x = every_value(dtype)
    wide = x.astype(np.float64)
    order = np.argsort(np.where(np.isnan(wide), -np.inf, -wide.clip(-1e9, 1e9)), kind="stable")[:20]
    values, indices = ops.topk(x, 20, device=device)
    assert indices.tolist() == order.tolist()
    assert_same(values, x[order])


def test_the_maximum_of_nothing_is_the_least_number_where_there_is_no_infinity(device):
    x = np.array([-2, 3, 1], E4M3)
    assert ops.cummax(x, exclusive=True, device=device).tolist() == [-448, -2, 3]
    assert ops.segment_reduce(x, np.array([0, 0, 3]), "max", device=device).tolist() == [-448, 3]
    assert ops.scatter_reduce(x, np.array([0, 0, 0]), 2, "min", device=device).tolist() == [-2, 448]
    assert ops.max(x[:0], initial=-np.inf, device=device) == -448


def test_an_exact_sum_is_rounded_once(device):
    x = np.array([[1.0625, 1e-30], [1.0625, 0], [-464, 0], [464, 1e-30], [np.inf, 0], [-0.0, -0.0]], np.float32)
    total = ops.sum(x, 1, dtype=E4M3, exact=True, device=device)
    assert_same(total, np.array([1.125, 1, -448, np.nan, np.nan, -0.0], E4M3))


@each_type
def test_torch_and_jax_arrays(dtype, torch, jax):
    x = every_value(dtype)
    tensor = torch.from_numpy(x.view(np.uint8)).view(getattr(torch, dtype.name))
    first_half = fuse(lambda x: x[:128])
    assert first_half(tensor).view(torch.uint8).numpy().tobytes() == x[:128].tobytes()
    assert_same(np.asarray(first_half(jax.device_put(x, jax.devices("cpu")[0]))), x[:128])

    class Exporter:
        __dlpack__, __dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    assert_same(first_half(Exporter()), x[:128])
