"""The schedules that large arrays get: at their real sizes on a GPU, and on the CPU for a machine shrunk to match."""

from dataclasses import replace

import numpy as np
import pytest

from fused_cases import SCALE, check_a_case, tree
from reducegen import fuse, ops
from reducegen.fusion import choose, launches
from reducegen.fusion.choose import traits


def shrink(monkeypatch, **limits):
    usual = choose.choose
    monkeypatch.setattr(choose, "choose", lambda nest, machine: usual(nest, replace(machine, **limits)))


@pytest.mark.parametrize("seed", range(2000, 2000 + 24 * SCALE))
def test_on_a_small_machine(monkeypatch, seed):
    monkeypatch.setattr(traits, "_LARGE", 1)
    monkeypatch.setattr(traits, "_MANY_ROWS", 16)
    monkeypatch.setattr(traits, "_RESIDENT_THREADS", 256)
    monkeypatch.setattr(launches, "_MANY_ROWS", 16)
    shrink(monkeypatch, multiprocessors=1)
    check_a_case(np.random.default_rng(seed), 20_000, {"device": "cpu", "arch": "sm_90"})


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(3000, 3000 + 24 * SCALE))
def test_on_a_gpu(seed):
    check_a_case(np.random.default_rng(seed), 5_000_000, {"device": "cuda"})


@pytest.mark.parametrize("most", [1, 2])
def test_a_cluster_is_no_larger_than_the_gpu_allows(monkeypatch, most):
    shrink(monkeypatch, cluster_blocks=most)
    function, x = fuse(lambda x: ops.softmax(x), device="cpu", arch="sm_90"), np.zeros((1, 40_000), "f4")
    assert max(launch["cluster"] for launch in function.explain(x)) == most
    assert (function(x) == np.float32(1 / 40_000)).all()


@pytest.mark.gpu
def test_past_2_to_the_31_elements():
    torch = pytest.importorskip("torch")
    rows, columns = 65_539, 32_771
    x = torch.ones((rows, columns), dtype=torch.uint8, device="cuda")
    x[-1, -2] = 7
    assert ops.sum(x).item() == rows * columns + 6
    assert ops.argmax(x).item() == rows * columns - 2
    assert ops.argmax(x.T).item() == rows * (columns - 1) - 1
    assert ops.sum(x, 0).tolist() == [rows] * (columns - 2) + [rows + 6, rows]
    assert ops.sum(x, 1, dtype="f4").tolist() == [columns] * (rows - 1) + [columns + 6]
    y = fuse(lambda x: (x.max(1, keepdims=True) - x).T)(x)
    assert (y.count_nonzero().item(), y[0, -1].item(), y[-2, -1].item()) == (columns - 1, 6, 0)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(9001, 768), (4099, 4096), (1500, 5121), (2050, 8192), (70000, 130)])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_a_large_weights_gradient_is_the_tree(shape, dtype):
    rng = np.random.default_rng(0)
    x, grad = (rng.standard_normal(shape, "f4").astype(dtype) for _ in range(2))
    backward = fuse(fuse(lambda x, w: (x - x.sum(1, keepdims=True)) * w).vjp, device="cuda")
    assert "down their columns" in backward.explain(grad, x, x[0])[0]["reason"]
    of_x, of_w = backward(grad, x, x[0])
    x, grad = x.astype("f4"), grad.astype("f4")
    assert of_w.tobytes() == tree((grad * (x - tree(x)[:, None])).T).astype(dtype).tobytes()
    assert of_x.tobytes() == (grad * x[0] + tree(-(grad * x[0]))[:, None]).astype(dtype).tobytes()
