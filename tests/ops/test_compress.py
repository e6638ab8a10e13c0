"""`compress` against NumPy's."""

import pickle

import numpy as np
import pytest

import reducegen
from fused_cases import laid_out
from oracle import DTYPES
from reducegen import CompileError, LaunchError, ops
from reducegen.ops import compaction
from reducegen.sim import Schedule, scheduled
from vendors import ON_VULKAN, runner

TILE = 8192


def assert_same(found, wanted):
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    assert found.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("type", ["bool", "bf16", "u64"])
def test_it_keeps_the_bits_of_each_width(device, type):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2 if type == "bool" else 256, 8 * 600, "u1").view(DTYPES[type])
    mask = rng.random(x.size) < 0.5
    assert_same(ops.compress(mask, x), x[mask])


def test_lengths_around_a_tile_and_every_density(device):
    rng = np.random.default_rng(1)
    for length, share in [(0, 1), (1, 1), (33, 0), (TILE, 1), (TILE + 1, 0.9), (3 * TILE - 1, 0.001)]:
        x, mask = np.arange(length, dtype="f4"), rng.random(length) < share
        assert_same(kept := ops.compress(mask, x), x[mask])
        assert kept.base is None


def test_layouts_axes_and_masks(device):
    rng = np.random.default_rng(2)
    x = rng.standard_normal((4, 5, 6), "f4")
    assert_same(ops.compress(laid_out(rng, x > 0), laid_out(rng, x)), x[x > 0])
    assert_same(ops.compress(x[:, :, :1] > 0, x), x[x[:, :, 0] > 0].ravel())
    numbers = np.array([np.nan, -0.0, 1e-45, 0], "f4")
    assert_same(ops.compress(numbers[::-1], x.ravel()[::-3]), np.compress(numbers[::-1], x.ravel()[::-3]))
    for mask in np.array([[1, 0, 1, 1], [0, 0, 0, 0]], bool):
        for axis in (None, 0, -1):
            assert_same(ops.compress(mask, x, axis), np.compress(mask, x, axis))
    mask = rng.random(24) < 0.5
    assert_same(ops.compress(x=x, mask=mask, axis=(2, 0)), x.transpose(0, 2, 1).reshape(24, 5)[mask])
    out = np.zeros((mask.sum(), 2), "f4")[:, 0]
    assert ops.compress(mask, x.ravel()[:24], out=out) is out
    assert_same(out, x.ravel()[:24][mask])


@pytest.mark.parametrize("arch", ["sm_90", "gfx942"])
def test_the_look_back_in_every_order_of_blocks(arch, monkeypatch):
    """Small tiles, so that there are more of them than a subgroup looks at."""
    monkeypatch.setattr(compaction, "_THREADS", 64)
    monkeypatch.setattr(compaction, "_ITEMS", 1)
    function = reducegen.fuse(ops.compress.__wrapped__, device="cpu", arch=arch)
    assert [launch["schedule"] for launch in function.explain(*np.ones((2, 99)))] == ["map", "compact"]
    for tiles, schedules in [(140, [Schedule(0, 140)]), (9, [Schedule(seed, 4) for seed in range(1, 7)])]:
        x = np.arange(64 * tiles - 5)
        mask = np.random.default_rng(3).random(x.size) < 0.5
        for schedule in schedules:
            with scheduled([schedule]):
                room, (count,), _ = function(mask, x)
            assert_same(room[:count], x[mask])


@pytest.mark.parametrize("name", ON_VULKAN)
def test_no_block_waits_on_vulkan(name):
    x, device = np.arange(2 * TILE + 9, dtype="i4"), runner(name).device
    assert_same(ops.compress(x % 3 == 0, x, device=device), x[::3])
    assert "count_kept" in [launch["schedule"] for launch in ops.compress.explain(x > 0, x, device=device)]


def test_tensors_and_jax_arrays_on_the_host(torch, jax):
    x = np.arange(40, dtype="f4")
    tensor = ops.compress(torch.tensor(x > 37), torch.tensor(x), device="cpu")
    assert (tensor.tolist(), tensor.untyped_storage().nbytes()) == ([38, 39], 8)
    with jax.default_device(jax.devices("cpu")[0]):
        array = ops.compress(jax.numpy.array(x[:20] > 18), jax.numpy.array(x.reshape(20, 2)), 0, device="cpu")
    assert isinstance(array, jax.Array)
    assert array.tolist() == [[38, 39]]


def test_bad_calls_are_named():
    x, mask = np.zeros((2, 3), "f4"), np.ones(4, bool)
    for arguments, message in [
        ((mask, x, 1), "`mask` has 4 elements, but `x` has only 3 along axis 1"),
        ((x.T > 0, x), r"shapes \(3, 2\) and \(2, 3\) do not broadcast"),
        ((x > 0, x, 0), "`mask` must have one axis"),
        (([True], x), "`mask` must be an array, not a list"),
        ((mask,), "missing a required argument: 'x'"),
    ]:
        with pytest.raises(LaunchError, match=message):
            ops.compress(*arguments, device="cpu")
    with pytest.raises(LaunchError, match=r"`out` has shape \(3,\), but the result has shape \(4,\)"):
        ops.compress(mask, x, out=np.zeros(3, "f4"), device="cpu")
    with pytest.raises(CompileError, match="cannot stand in a fused function") as raised:
        reducegen.fuse(lambda x: ops.compress(x > 0, x), device="cpu")(x)
    assert "test_compress.py" in str(raised.value)
    assert pickle.loads(pickle.dumps(ops.compress)) is ops.compress


@pytest.mark.gpu
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_real_sizes_on_a_stream(torch, share):
    x = torch.arange(2**24 + 77, dtype=torch.int32, device="cuda")
    mask, stream = torch.rand(len(x), device="cuda") < share, torch.cuda.Stream()
    torch.cuda.synchronize()
    kept = ops.compress(mask, x, stream=stream)
    stream.synchronize()
    assert_same(kept.cpu().numpy(), np.flatnonzero(mask.cpu().numpy()).astype("i4"))
    assert kept.untyped_storage().nbytes() <= 4 * kept.nbytes


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "jax"])
def test_other_libraries_on_a_gpu(request, library):
    module = request.getfixturevalue(library)
    x = getattr(module, "numpy", module).arange(100_000, dtype="f4")
    for least in (10, 99_990, 100_000):
        kept = ops.compress(x >= least, x)
        assert (type(kept), kept.tolist()) == (type(x), list(range(least, 100_000)))
    assert ops.compress(x[:1000] > 998, x.reshape(1000, 100), 0).tolist() == [list(range(99_900, 100_000))]


@pytest.mark.gpu
def test_a_capture_is_refused(torch):
    x = torch.ones(9, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(LaunchError, match="cannot be captured"):
        ops.compress(x > 0, x)
