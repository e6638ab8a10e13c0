"""Calls on a GPU's arrays, through a stand-in driver: what reaches the launch, and what the runtime holds on to."""

import gc
import re
import sys
import tracemalloc

import numpy as np
import pytest

import reducegen
from oracle import DTYPES
from reducegen import LaunchError
from reducegen.runtime.cuda import driver, open_gpu
from stand_in_cuda import Driver

SCALE = """kernel k<T>(x: T[rows, cols], y: out T[rows, cols], by: T) grid(rows) block(4) {
    for start in range(thread_id.x * 4, cols, 16) {
        var run = x.load<4>(block_id.x, start);
        for k in range(4) { run[k] *= by; }
        y.store(block_id.x, start, run);
    }
}"""
TOTAL = "kernel k(x: i32[n], y: out i32[1]) grid(n / 32) block(32) { y[0] = grid.reduce_add(x[global_id.x]); }"
X = np.arange(48, dtype="f4").reshape(4, 12)


@pytest.fixture
def install(monkeypatch):
    if driver.library():
        pytest.skip("needs a machine with no NVIDIA driver, which finalisers would confuse with the stand-in")
    yield lambda **options: Driver(monkeypatch, **options)
    open_gpu.cache_clear()


@pytest.fixture
def gpu(install):
    return install()


@pytest.mark.parametrize("type", ["f32", "bf16", "f16", "f64", "i8", "u64"])
def test_random_layouts_reach_the_version_that_is_made_for_them(gpu, type):
    scale, random = reducegen.compile(SCALE).k, np.random.default_rng(5)

    def view_in(whole, rows, cols):
        steps, start = random.choice([1, 1, 1, 2, -1], 2), random.choice([0, 0, 1])
        part = whole[start:][: rows * cols * abs(steps.prod())].reshape(np.abs(steps) * (rows, cols))
        return part[:: steps[0], :: steps[1]]

    for _ in range(12):
        shape, by = (random.integers(0, 4), random.choice([0, 5, 8])), int(random.integers(1, 4))
        x, y = (view_in((np.arange(200) % 31).astype(DTYPES[type]), *shape) for _ in range(2))
        wrapped = gpu.cupy.wrap(x), gpu.cupy.wrap(y)
        assert scale(*wrapped, by) is None
        assert y.tolist() == (x * by).tolist()
        assert not shape[0] or gpu.launches[-1].ptx == scale.specialise(x, y, by).ptx
    assert scale(wrapped[0], by=2).host.tolist() == (x * 2).tolist()


def test_scalars_of_every_type_arrive_exactly(gpu):
    echo = reducegen.compile("kernel k<T>(y: out T[1], v: T) grid(1) block(1) { y[0] = v; }").k
    floats = [0.1, -0.0, 3, 2**24 + 1, np.inf, 1e-40, np.float32(2.5)]
    for type, dtype in DTYPES.items():
        limits = None if type == "bool" or "f" in type else np.iinfo(dtype)
        values = [True, False] if type == "bool" else [limits.min, limits.max] if limits else floats
        for value in (each for each in values if type != "f16" or each != 2**24 + 1):
            echo(gpu.cupy.wrap(y := np.ones(1, dtype)), value)
            assert y.tobytes() == np.array([value], dtype).tobytes(), (type, value)


WRONG = {
    "rank": lambda k, on: k(on(X[0]), 2),
    "shape": lambda k, on: k(on(X), on(X[:3].copy()), 2),
    "type": lambda k, on: k(on(X), on(X.astype("f2")), 2),
    "complex": lambda k, on: k(on(X.astype("c8")), 2),
    "too large": lambda k, on: k(on(X), 1e39),
    "too large an integer": lambda k, on: k(on(X), 10**400),
    "out of range": lambda k, on: k(on(X.astype("i1")), 128),
    "fraction": lambda k, on: k(on(X.astype("i1")), 1.5),
    "text": lambda k, on: k(on(X), "2"),
    "dimension": lambda k, on: k(on(X), 2, rows=5),
    "overlap": lambda k, on: k(on(X[:3]), on(X[1:]), 2),
    "reversed overlap": lambda k, on: k(on(X), on(X[::-1]), 2),
    "self-overlap": lambda k, on: k(on(X), on(np.lib.stride_tricks.as_strided(X.copy(), strides=(4, 4))), 2),
}


@pytest.mark.parametrize("wrong", WRONG)
def test_a_wrong_call_after_right_ones_gets_the_hosts_message(gpu, wrong):
    kernel = reducegen.compile(SCALE, device="cpu").k
    with pytest.raises(LaunchError) as on_host:
        WRONG[wrong](kernel, lambda x: x)
    for x, by in ((X, 2), (X, 2.0), (X.astype("i1"), 2)):
        kernel(gpu.cupy.wrap(x), by)
        kernel(gpu.cupy.wrap(x), gpu.cupy.wrap(x.copy()), by)
    with pytest.raises(LaunchError, match=re.escape(on_host.value.message)):
        WRONG[wrong](kernel, gpu.cupy.wrap)
    assert len(gpu.launches) == 6


def test_a_size_is_solved_from_an_axis(gpu):
    source = "kernel k(at: i32[m + 1], y: out i32[m]) grid(m) block(1) { y[block_id.x] = at[block_id.x + 1]; }"
    kernel = reducegen.compile(source).k
    for count in (4, 1, 7):
        assert kernel(gpu.cupy.wrap(np.arange(count, dtype="i4"))).host.tolist() == list(range(1, count))
    with pytest.raises(LaunchError, match="no size of `m`"):
        kernel(gpu.cupy.wrap(np.arange(0, dtype="i4")))


def test_memory_does_not_grow_with_distinct_sizes_or_scalars(gpu):
    scale, whole = reducegen.compile(SCALE).k, np.zeros((3000, 24), "f4")
    gpu.runs_kernels = False

    def held_after(counts):
        for count in counts:
            scale(x := gpu.cupy.wrap(whole[:count, :12]), gpu.cupy.wrap(whole[:count, 12:]), count + 0.5)
            del x
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after(range(2, 10))
    tracemalloc.start()
    try:
        before, after = held_after(range(10, 100)), held_after(range(100, 1100))
    finally:
        tracemalloc.stop()
    assert (after - before < 8000, len(gpu.modules)) == (True, 1)


def test_the_cuda_array_interface(gpu):
    scale = reducegen.compile(SCALE).k
    assert gpu.fetch(scale(gpu.array(X[::-1, 1::2], is_read_only=True), 2)).tolist() == (X[::-1, 1::2] * 2).tolist()
    with pytest.raises(LaunchError, match="`y` is read-only"):
        scale(gpu.array(X), gpu.array(X.copy(), is_read_only=True), 2)
    for change, message in (({"data": (0, False)}, "no memory"), ({"mask": X}, "masked"), ({"shape": 3}, "no usable")):
        (x := gpu.array(X)).__cuda_array_interface__.update(change)
        with pytest.raises(LaunchError, match=message):
            scale(x, 2)


def test_every_arrays_stream_is_ordered_with_the_launch(gpu):
    scale = reducegen.compile(SCALE).k
    with gpu.cupy.on_stream(70):
        scale(gpu.cupy.wrap(X), gpu.array(X.copy(), stream=80), 2)
        scale(gpu.array(X, stream=80), gpu.array(X.copy(), stream=80), 2)
        scale(gpu.cupy.wrap(X), 2)
    assert gpu.log == ["70 waits for 80", "launch on 70", "80 waits for 70", "launch on 80", "launch on 70"]


def test_each_gpu_gets_its_own_floor_and_stream(install):
    gpu = install(capabilities=(90, 75))
    scale = reducegen.compile(SCALE).k
    for device, floor in enumerate(["sm_90", "sm_75"]):
        y = scale(gpu.cupy.wrap(X.copy(), device), 2, stream=70)
        assert (y.host.tolist(), y.data.device_id, y.made_on) == ((X * 2).tolist(), device, 70)
        assert (gpu.launches[-1].device, f".target {floor}" in gpu.launches[-1].ptx) == (device, True)
    with pytest.raises(LaunchError, match="`y` is on GPU 1, but the first array is on GPU 0"):
        scale(gpu.cupy.wrap(X), gpu.cupy.wrap(X.copy(), 1), 2)
    with pytest.raises(LaunchError, match="code for sm_90 cannot run on this GPU"):
        reducegen.compile(SCALE, "sm_90").k(gpu.cupy.wrap(X.copy(), 1), 2)


@pytest.mark.parametrize("capabilities", [(90,), (90, 75)])
def test_the_cpu_device_does_not_start_cuda(install, capabilities):
    gpu = install(capabilities=capabilities)
    for device in ("cpu", "reference"):
        assert reducegen.compile(TOTAL, device=device).k(np.ones(64, "i4")) == 64
        assert reducegen.ops.sum(np.ones(64, "i4"), device=device) == 64
    assert f".target sm_{min(capabilities)}" in reducegen.compile(TOTAL, device="cpu").ptx
    assert not gpu.is_started


def test_host_arrays_go_there_and_back(gpu):
    y = np.zeros((4, 24), "f4")
    reducegen.compile(SCALE, device="cuda").k(X[::-1], y[:, ::2], 2)
    assert (y[:, ::2].tolist(), y[:, 1::2].any(), gpu.memory) == ((X[::-1] * 2).tolist(), False, {})


def test_each_stream_and_each_capture_has_a_workspace(gpu):
    total = reducegen.compile(TOTAL).k

    def workspace(stream):
        assert total(gpu.cupy.wrap(np.ones(64, "i4")), stream=stream).host == 64
        return list(gpu.launches[-1].addresses.values())[-1]

    outside = [workspace(stream) for stream in (70, 80, 70)]
    with gpu.capturing(70):
        inside = workspace(70)
    assert (outside[0] == outside[2], len({*outside, inside}), gpu.is_capture_ruined) == (True, 3, False)


def test_finalisers_leave_a_capture_whole_and_its_kernels_loaded(gpu):
    used, captured = (reducegen.compile(SCALE) for _ in range(2))
    y = used.k(gpu.array(X), 2)
    with gpu.capturing(70):
        captured.k(gpu.cupy.wrap(X), 2, stream=70)
        address = y.address
        del used, captured, y
        gpu.versions.clear()
        gc.collect()
    assert (gpu.is_capture_ruined, len(gpu.modules), address in gpu.memory) == (False, 1, False)


def test_the_driver_says_how_large_a_cluster_may_be(install):
    gpu = install(capabilities=(90, 80))
    gpu.largest_cluster = 4
    assert [open_gpu(ordinal).most_cluster_blocks() for ordinal in (0, 1)] == [4, 1]


def test_an_old_driver_names_the_least_version(install):
    install(version=11080)
    with pytest.raises(LaunchError, match=r"for CUDA 11.8, but 12.0 \(driver 525\) or later"):
        reducegen.compile(TOTAL, device="cuda").k(np.ones(32, "i4"))


@pytest.mark.parametrize(
    "package, name, version, message",
    [
        ("cupy", "ndarray", "13.6.0", "CuPy 14.0"),
        ("jaxlib", "ArrayImpl", "0.7.2", "JAX 0.8"),
        ("torch", "Tensor", "2.5.1+cu121", "torch 2.6"),
    ],
)
def test_an_old_framework_names_the_least_version(gpu, monkeypatch, package, name, version, message):
    monkeypatch.setitem(sys.modules, package.removesuffix("lib"), type("module", (), {"__version__": version}))
    with pytest.raises(LaunchError, match=f"needs {message} or later, but this is {version[:5]}"):
        reducegen.compile(TOTAL).k(type(name, (), {"__module__": package})())
