"""What is fused with what, and what a plan shows of itself. Nothing here is large: NumPy does not touch the memory."""

import numpy as np
import pytest

import reducegen
from oracle import DTYPES
from reducegen import fuse, ops

on_cpu = fuse(device="cpu", arch="sm_90")
X, W = np.empty((20_000, 1024), "f4"), np.empty(1024, "f4")


def add_rms_norm(x, residual, weight, eps=1e-6):
    h = x + residual
    return h / np.sqrt((h * h).mean(axis=-1, keepdims=True) + eps) * weight, h


@pytest.mark.parametrize(
    "function, arguments, launches, sweeps",
    [
        (add_rms_norm, (X, X.copy(), W), 1, 4),
        (lambda x: (x.sum(1), x.max(1), x.argmin(1), x.var(1), ops.logsumexp(x, 1)), (X,), 1, 1),
        (lambda x, w: ops.layer_norm(np.tanh(x), w, w).T[::2].sum(0), (X, W), 2, 1.5),
        (lambda x: (ops.softmax(x) * ops.log_softmax(x)).sum(-1), (X,), 1, 1),
        (lambda x: np.exp(x.T[1:] * 2), (X,), 1, 2),
        (lambda x: (x.sum(0), (x * x).sum(0)), (X,), 2, 1),
        (lambda x: (x - x.mean(1, keepdims=True)).sum(0), (X,), 3, 1.13),
        (lambda x, grad, w: ops.rms_norm.vjp(grad, x, w), (X, X.copy(), W), 3, 3.13),
        (lambda x, c: ((x[:, None] - c) ** 2).sum(-1).argmin(1), (X, np.empty((8, 1024), "f4")), 2, 1),
        (lambda x: ops.layer_norm(x.reshape(len(x), 2, -1)).reshape(x.shape) * 2, (X,), 1, 2),
    ],
)
def test_launches_and_bytes(function, arguments, launches, sweeps):
    """A sweep is the bytes of X."""
    plan = on_cpu(function).explain(*arguments)
    assert len(plan) == launches
    assert sum(launch["bytes"] for launch in plan) == pytest.approx(sweeps * X.nbytes, rel=0.03)
    assert all(launch["reason"] for launch in plan)


@pytest.mark.parametrize(
    "function, x, schedule",
    [
        (lambda x: x + 1, X, "map"),
        (lambda x: x.sum(1), X, "rows"),
        (lambda x: x.sum(0), X, "columns"),
        (lambda x: x.sum(0), X.T, "rows"),
        (lambda x: x.sum(), X.T, "staggered"),
        (lambda x: x.max(), X.T, "rows"),
        (lambda x: ops.softmax(x), X.reshape(64, -1).T, "transposing"),
        (lambda x: ops.softmax(x), X.reshape(8, -1, 4).transpose(1, 0, 2), "transposing"),
    ],
)
def test_the_schedule_follows_memory(function, x, schedule):
    assert on_cpu(function).explain(x)[0]["schedule"] == schedule


def test_a_result_that_lies_across_long_rows_is_written_by_a_launch_that_transposes():
    x = np.empty((56, 4945, 159), DTYPES["bf16"]).transpose(0, 2, 1)
    assert "through shared memory" in on_cpu(lambda x: ops.softmax(x, 1)).explain(x)[-1]["reason"]


def test_the_source_compiles_and_gives_the_same_bits():
    function, x = on_cpu(lambda x: ops.softmax(x)), np.random.default_rng(0).random((5, 33), "f4")
    module = reducegen.compile(function.source(x), arch="sm_90", device="cpu")
    (name,) = (launch["kernel"] for launch in function.explain(x))
    result = np.empty(x.size, "f4")
    module[name](x.ravel(), result, rows=5, length=33, x_stride=33, blocks=2)
    assert result.tobytes() == function(x).tobytes()


@pytest.mark.parametrize("type", ["f32", "bf16"])
def test_softmax_needs_few_kernels_for_all_row_lengths(type):
    """Each length stands for those that have its size and its power of two as a factor."""
    lengths = {top - less for top in (1 << bit for bit in range(13)) for less in (0, 1, 2, 4, 8, top // 2 - 1)}
    arrays = (np.empty((37, length), DTYPES[type]) for length in lengths if 0 < length <= 4096)
    function = on_cpu(lambda x: ops.softmax(x))
    assert len({function.source(x) for x in arrays}) <= 24


def test_indices_widen_past_2_to_the_31():
    x = np.broadcast_to(np.uint8(1), (3, 2**30))
    assert "length: i64" in on_cpu(lambda x: x.sum()).source(x)
    assert "length: i32" in on_cpu(lambda x: x.sum()).source(x[0])


def test_a_vulkan_grid_stays_within_what_every_device_allows():
    source = fuse(lambda x: x.sum(1), device="cpu", arch="vulkan-8").source(np.empty((3_000_000, 1024), "f4"))
    assert "grid(min(blocks, 65535), ceil_div(blocks, 65535))" in source
