"""Calls on a GPU's arrays, through a stand-in driver: what reaches the launch, and what the runtime holds on to."""

import gc
import re
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest

import reducegen
from oracle import DTYPES
from reducegen import LaunchError, ops
from reducegen.fusion import places
from reducegen.ops.operation import operation

SCALE = """kernel k<T>(x: T[rows, cols], y: out T[rows, cols], by: T) grid(rows) block(4) {
    for start in range(thread_id.x * 4, cols, 16) {
        var vector = x.load<4>(block_id.x, start);
        for k in range(4) { vector[k] *= by; }
        y.store(block_id.x, start, vector);
    }
}"""
TOTAL = "kernel k(x: i32[n], y: out i32[1]) grid(n / 32) block(32) { y[0] = grid.reduce_add(x[global_id.x]); }"
X = np.arange(48, dtype="f4").reshape(4, 12)
assert_close = partial(np.testing.assert_allclose, rtol=1e-6)


@pytest.fixture(params=["kernel", "fuse", "ops"])
def make(request):
    """Makes a function of `x`, perhaps `out`, and a float; gives NumPy's form of it too."""

    def made():
        if request.param == "kernel":
            kernel = reducegen.compile(SCALE).k
            return lambda x, by, out=None, **options: kernel(x, out, by, **options)
        if request.param == "fuse":
            return reducegen.fuse(lambda x, by: x * by)
        function = operation(ops.rms_norm.__wrapped__)
        return lambda x, by, **options: function(x, eps=by, **options)

    made.expected = lambda x, by: x / np.sqrt((x * x).mean(1, keepdims=True) + by) if request.param == "ops" else x * by
    return made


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
        for outputs in ([], [gpu.cupy.wrap(x.copy())]):
            kernel(gpu.cupy.wrap(x), *outputs, by)
            with pytest.raises(LaunchError, match=re.escape(on_host.value.message)):
                WRONG[wrong](kernel, gpu.cupy.wrap)
    assert len(gpu.launches) == 6


@pytest.mark.parametrize("width", ["const N: i32,", ""], ids=["constant width", "any width"])
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_call_is_not_taken_for_the_one_before(gpu, library, width, request, monkeypatch):
    """Each differs from the last in one way, and is repeated, so that the next meets its shortcut."""
    source = (
        f"kernel k<T, S, {width} const ADD: f32 = 0>"
        + """(x: T[rows, N], y: out T[rows, N], a: S, b: f32)
    grid(rows) block(1) {
        var vector = x.load<4>(block_id.x, 0);
        for k in range(4) { vector[k] = T(f64(vector[k]) * f64(a) + f64(b) + f64(ADD)); }
        y.store(block_id.x, 0, vector);
    }"""
    )
    wrap, kernel, random = gpu.cupy.wrap, reducegen.compile(source).k, np.random.default_rng(3)
    if library == "torch":
        gpu.take_over(torch := request.getfixturevalue("torch"), monkeypatch)
        wrap = torch.from_numpy
    choices = {
        "rows": [2, 1, 0],
        "cols": [4, 3],
        "start": [0, 1],
        "step": [1, 2],
        "dtype": ["f4", "f8"],
        "a": [2, 3, 2**32, 0.5],
        "ADD": [1, 2, 0.5],
        "order": [("a", "b", "ADD"), ("b", "a", "ADD")],
    }
    call = {name: values[0] for name, values in choices.items()}
    for name, value in [(name, value) for name, values in choices.items() for value in (*values[1:], values[0])]:
        call[name] = value
        rows, cols, start, step, dtype, a, add, order = call.values()
        for _ in range(3):
            whole = random.integers(0, 9, (2, 32)).astype(dtype)
            x, y = (each[start::step][: rows * cols].reshape(rows, cols) for each in whole)
            numbers = {"a": a, "b": 8, "ADD": add}
            kernel(wrap(x), wrap(y), **{name: numbers[name] for name in order})
            assert y.tolist() == (x.astype("f8") * a + 8 + add).astype(dtype).tolist(), call


@pytest.mark.parametrize("shape", ["rows, 12", "4, 12", "rows, cols", "4, cols"])
def test_a_tensor_of_the_wrong_shape_or_type_after_right_ones_is_refused(gpu, torch, shape, monkeypatch):
    gpu.take_over(torch, monkeypatch)
    kernel = reducegen.compile(f"kernel k(x: f32[{shape}], y: out f32[{shape}]) grid(1) block(1) {{ y[0, 0] = 1; }}").k
    x, y = torch.ones(2, 4, 12)
    for _ in range(3):
        kernel(x, y)
    for wrong in (
        y[:3],
        y.view(12, 4),
        y.view(2, 24),
        y.view(48),
        y[None],
        y[..., None],
        y.double(),
        y.view(torch.int32),
        x,
    ):
        with pytest.raises(LaunchError, match="argument `y`"):
            kernel(x, wrong)
    assert len(gpu.launches) == 3


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_fused_call_sees_a_change_of_rank_or_layout(gpu, library, request, monkeypatch):
    wrap, add = gpu.cupy.wrap, reducegen.fuse(lambda x, y: x + y)
    if library == "torch":
        gpu.take_over(torch := request.getfixturevalue("torch"), monkeypatch)
        wrap = torch.from_numpy
    row = X.ravel()
    for y in (
        X,
        X[:, :1],
        X[0],
        row[1:13],
        row[:24:2],
        row[5:6],
        row[5:6].reshape(()),
        X[0].astype("f8"),
        X.T.copy().T,
    ):
        for x in (X, X + 1, X + 2):
            result = add(wrap(x), wrap(y))
            assert getattr(result, "host", result).tolist() == (x + y).tolist()


def test_a_size_is_solved_from_an_axis(gpu):
    source = "kernel k(at: i32[m + 1], y: out i32[m]) grid(m) block(1) { y[block_id.x] = at[block_id.x + 1]; }"
    kernel = reducegen.compile(source).k
    for count in (4, 1, 7):
        assert kernel(gpu.cupy.wrap(np.arange(count, dtype="i4"))).host.tolist() == list(range(1, count))
    with pytest.raises(LaunchError, match="no size of `m`"):
        kernel(gpu.cupy.wrap(np.arange(0, dtype="i4")))


@pytest.mark.parametrize("width", [12, 24], ids=["row-major", "strided"])
def test_memory_does_not_grow_with_distinct_sizes_or_scalars(gpu, make, width):
    function, (x, y) = make(), np.zeros((2, 2600, width), "f4")
    gpu.runs_kernels = False

    def used_after(counts):
        for count in counts:
            function(gpu.cupy.wrap(x[:count, :12]), count + 0.5, out=gpu.cupy.wrap(y[:count, :12]))
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(gpu.modules)

    used_after(range(2100, 2164))
    tracemalloc.start()
    try:
        (before, loaded), (after, loaded_later) = used_after(range(2164, 2200)), used_after(range(2200, 2600))
    finally:
        tracemalloc.stop()
    assert (after - before < 4000, loaded_later) == (True, loaded)


def test_the_cuda_array_interface(gpu, make):
    function, x = make(), X[::-1, 1::2]
    assert_close(gpu.fetch(function(gpu.array(x, is_read_only=True), 2.0)), make.expected(x, 2))
    with pytest.raises(LaunchError, match=r"`(y|out)` is read-only"):
        function(gpu.array(X), 2.0, out=gpu.array(X.copy(), is_read_only=True))
    for change, message in (({"data": (0, False)}, "no memory"), ({"mask": X}, "masked"), ({"shape": 3}, "no usable")):
        (x := gpu.array(X)).__cuda_array_interface__.update(change)
        with pytest.raises(LaunchError, match=message):
            function(x, 2.0)


def test_a_write_over_an_input_or_itself_is_refused(gpu, make):
    function, wrap, x = make(), gpu.cupy.wrap, np.ones((8, 12), "f4")
    function(wrap(x[:4]), 2.0, out=wrap(x[4:]))
    for out in (x[1:5], x[3::-1], np.lib.stride_tricks.as_strided(x[4:], strides=(4, 4))):
        with pytest.raises(LaunchError, match="overlap"):
            function(wrap(x[:4]), 2.0, out=wrap(out))
    assert len(gpu.launches) == 1


def test_a_null_or_unaligned_address_never_reaches_a_launch(gpu, make):
    function = make()
    function(x := gpu.cupy.wrap(X), 2.0)
    for x.data.ptr, message in ((0, "no memory"), (X.ctypes.data + 1, "middle of an element")):
        with pytest.raises(LaunchError, match=message):
            function(x, 2.0)
    assert len(gpu.launches) == 1


def test_every_arrays_stream_is_ordered_with_the_launch(gpu, make):
    function = make()
    function(gpu.cupy.wrap(X), 2.0)
    with gpu.cupy.on_stream(70):
        function(gpu.cupy.wrap(X), 2.0)
        function(gpu.cupy.wrap(X), 2.0, out=gpu.array(X.copy(), stream=80))
        function(gpu.array(X, stream=80), 2.0, out=gpu.array(X.copy(), stream=80))
    mixed = ["70 waits for 80", "launch on 70", "80 waits for 70"]
    assert gpu.log == ["launch on 0", "launch on 70", *mixed, "launch on 80"]


@pytest.mark.parametrize("options", [{}, {"stream": 70}], ids=str)
def test_each_gpu_gets_its_own_floor_and_stream(install, make, options):
    gpu, function = install(capabilities=(90, 75)), make()
    for device, floor in enumerate(["sm_90", "sm_75"]):
        y = function(gpu.cupy.wrap(X.copy(), device), 2.0, **options)
        assert_close(y.host, make.expected(X, 2))
        assert (y.data.device_id, y.made_on) == (device, options.get("stream", 0))
        assert (gpu.launches[-1].device, f".target {floor}" in gpu.launches[-1].ptx) == (device, True)
    function(gpu.cupy.wrap(X), 2.0, out=gpu.cupy.wrap(X.copy()))
    with pytest.raises(LaunchError, match=r"`(y|out)` is on GPU 1, but the first array is on GPU 0"):
        function(gpu.cupy.wrap(X), 2.0, out=gpu.cupy.wrap(X.copy(), 1))


def test_a_named_floor_is_refused_on_an_older_gpu(install):
    gpu = install(capabilities=(90, 75))
    with pytest.raises(LaunchError, match="code for sm_90 cannot run on this GPU"):
        reducegen.compile(SCALE, "sm_90").k(gpu.cupy.wrap(X.copy(), 1), 2)


@pytest.mark.parametrize("capabilities", [(90,), (90, 75)])
def test_the_cpu_device_does_not_start_cuda(install, capabilities):
    gc.collect()  # or the finaliser of an earlier test's kernel would start it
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


def test_a_grid_scan_does_not_find_what_a_grid_reduction_left(gpu):
    body = "y[0] = grid.reduce_max(grid.inclusive_add(x[global_id.x]));"
    total = reducegen.compile(f"kernel k(x: i32[n], y: out i32[1]) grid(n / 32) block(32) {{ {body} }}").k
    before = reducegen.compile(TOTAL).k
    for size in (640, 64, 96):
        x = gpu.cupy.wrap(np.ones(size, "i4"))
        assert (before(x).host, total(x).host) == (size, size)


def test_finalisers_leave_a_capture_whole_and_its_kernels_loaded(gpu, make):
    used, captured = make(), make()
    y = used(gpu.array(X.astype("f8")), 2.0)
    captured(gpu.cupy.wrap(X), 2.0)
    with gpu.capturing(70), gpu.cupy.on_stream(70):
        captured(gpu.cupy.wrap(X), 2.0)
        address = y.address
        del used, captured, y
        gpu.versions.clear()
        places._unit.cache_clear()
        gc.collect()
    assert (gpu.is_capture_ruined, address in gpu.memory) == (False, False)
    assert [ptx for ptx, _ in gpu.modules.values()] == [gpu.launches[-1].ptx]


def test_the_driver_says_how_large_a_cluster_may_be(install):
    gpu, x = install(capabilities=(90, 90, 80)), np.zeros((2, 1 << 17), "f4")
    clusters = []
    for device, gpu.largest_cluster in enumerate([8, 2, 8]):
        clusters.append(max(launch["cluster"] for launch in ops.softmax.explain(gpu.cupy.wrap(x, device))))
    assert clusters[0] > 2 >= clusters[1] >= clusters[2] == 1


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
    monkeypatch.delitem(sys.modules, "torch._dynamo", raising=False)
    monkeypatch.setitem(sys.modules, package.removesuffix("lib"), type("module", (), {"__version__": version}))
    with pytest.raises(LaunchError, match=f"needs {message} or later, but this is {version[:5]}"):
        reducegen.compile(TOTAL).k(type(name, (), {"__module__": package})())


def test_a_fused_call_is_not_taken_for_the_one_before(gpu, torch, monkeypatch):
    gpu.take_over(torch, monkeypatch)
    plain = lambda x, axes, keepdims, by: (x * by).sum(axes, keepdims=keepdims)  # noqa: E731
    function, whole = reducegen.fuse(plain), np.arange(32, dtype="f4")
    x = whole[:16].reshape(4, 4)
    others = [x.astype("f8"), x.T, x[1:], x[0], whole[1:17].reshape(4, 4)]
    for call in [*((y, (0,), False, 2.0) for y in others), (x, (1,), False, 2.0), (x, (0,), True, 3.0)]:
        for array, *rest in (call, call, (x, (0,), False, 2.0)) * 2:
            result = function(torch.from_numpy(array), *rest)
            np.testing.assert_array_equal(result.numpy(), plain(array, *rest), strict=True)
