"""Calls on the arrays of torch, CuPy and JAX."""

import gc
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import reducegen
from oracle import DTYPES
from reducegen import LaunchError, ops
from reducegen.runtime.cuda import driver
from support import EXAMPLES

pytestmark = pytest.mark.gpu

SCALE = """kernel scale<T>(x: T[rows, cols], y: out T[rows, cols], by: T) grid(rows) block(32) {
    for start in range(thread_id.x * 8, cols, 256) {
        var vector = x.load<8>(block_id.x, start);
        for k in range(8) { vector[k] *= by; }
        y.store(block_id.x, start, vector);
    }
}"""
TOTAL = "kernel k(x: i32[n], y: out i32[1]) grid(n / 32) block(32) { y[0] = grid.reduce_add(x[global_id.x]); }"


@pytest.fixture(scope="module")
def scale():
    return reducegen.compile(SCALE).scale


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "float64"])
def test_transposed_sliced_unaligned_and_empty_tensors(torch, scale, dtype):
    whole = torch.randint(-50, 50, (40, 264), device="cuda").to(getattr(torch, dtype))
    views = [whole, whole.T, whole[::2, 3:100], whole[:, ::3], whole[:, :256], whole.flatten()[1:513].view(2, 256)]
    for x in [*views, whole[:1].expand(5, 264), whole[:0], whole[:, :0]]:
        assert torch.equal(scale(x, 2), x * 2)
        canvas = torch.zeros(x.shape[1] + 2, x.shape[0] + 2, dtype=x.dtype, device="cuda")
        assert scale(x, canvas.T[1:-1, 1:-1], 2) is None
        assert torch.equal(canvas.T, torch.nn.functional.pad(x * 2, (1, 1, 1, 1)))


def test_a_repeated_call_sees_new_addresses_and_scalars(torch, scale):
    for by in (2, 3, 2.5, 0.0, -0.0):
        x = torch.rand(3, 16, device="cuda")
        assert torch.equal(scale(x, by).view(torch.int32), (x * by).view(torch.int32))


def test_overlap_is_refused_but_interleaving_is_not(torch, scale):
    x = torch.ones(8, 64, device="cuda")
    scale(x[:4], x[4:], 2)
    with pytest.raises(LaunchError, match="`y` is written, and overlaps `x`"):
        scale(x[:4], x[2:6], 2)
    with pytest.raises(LaunchError, match="broadcast"):
        scale(x, torch.empty(1, 64, device="cuda").expand(8, 64), 2)
    scale(x[:, :32], x[:, 32:], 3)
    assert x[:, 32].tolist() == [3] * 4 + [6] * 4


def test_wrong_device_and_dtype_name_the_argument(torch, scale):
    x = torch.ones(2, 8, device="cuda")
    with pytest.raises(LaunchError, match="`y` is on the host"):
        scale(x, np.ones((2, 8), "f4"), 2)
    with pytest.raises(LaunchError, match="`y` holds f16"):
        scale(x, x.half(), 2)
    with pytest.raises(LaunchError, match="`x` has dtype complex64"):
        scale(x.to(torch.complex64), 2)


def test_host_tensors_come_back_as_tensors(torch, scale):
    x = torch.arange(16).reshape(2, 8).bfloat16()
    assert torch.equal(scale(x.T, 2), x.T * 2)


@pytest.mark.parametrize("is_explicit", [False, True])
def test_work_is_ordered_on_the_stream_and_nothing_waits(torch, is_explicit):
    x, stream = torch.zeros(1 << 20, device="cuda"), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        ops.sum(x.fill_(0))
        torch.cuda.synchronize()
        torch.cuda._sleep(1_000_000_000)
        x.fill_(1)
        total = None if is_explicit else ops.sum(x)
    total = ops.sum(x, stream=stream) if is_explicit else total
    assert not stream.query()
    stream.synchronize()
    assert total.item() == 1 << 20


def test_grid_reductions_on_many_streams_and_threads(torch):
    def work(value):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.full((1 << 22,), value, dtype=torch.int32, device="cuda")
            return {total.item() for total in [ops.sum(x) for _ in range(200)]}

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [{value << 22} for value in range(6)]


def test_graph_replay_outlives_the_module(torch):
    x, graph = torch.ones(64, 4096, device="cuda"), torch.cuda.CUDAGraph()
    module = reducegen.compile(SCALE)
    with torch.cuda.graph(graph):
        total = ops.sum(module.scale(x, 2))
    del module
    gc.collect()
    for value in (1, 3, 5):
        x.fill_(value)
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.synchronize()
            graph.replay()
        assert ops.sum(x).item() == value * x.numel()
        torch.cuda.synchronize()
        assert total.item() == 2 * value * x.numel()


def test_a_custom_op_under_torch_compile(torch):
    module = reducegen.compile(EXAMPLES / "row_sum.rk")

    @torch.library.custom_op("demo::row_sum", mutates_args=())
    def row_sum(x: torch.Tensor) -> torch.Tensor:
        return module.row_sum(x)

    row_sum.register_fake(lambda x: x.new_empty(x.shape[0]))
    x = torch.randn(33, 700, device="cuda")
    torch.testing.assert_close(
        torch.compile(lambda x: row_sum(x * 2) + 1, fullgraph=True)(x), (x * 2).sum(1) + 1, atol=1e-4, rtol=0
    )


def test_an_array_past_two_to_the_31(torch):
    x = torch.zeros(2**31 + 1, dtype=torch.uint8, device="cuda")
    x[-1] = 1
    assert ops.argmax(x).item() == 2147483648
    assert ops.argmax(x.view(3, -1), 1).tolist() == [0, 0, 2**31 // 3]
    assert ops.sum(x.view(-1, 3), 1)[-1].item() == 1


def test_ops_on_tensors_of_any_layout(torch):
    x = torch.randn(6, 50, 264, device="cuda")
    for view in (x, x.transpose(0, 2), x[1:, :, 1:], x[0].T):
        torch.testing.assert_close(ops.softmax(view), view.softmax(-1))
        torch.testing.assert_close(ops.layer_norm(view), torch.layer_norm(view, view.shape[-1:]))
        for axis in (None, 0, 1, -1):
            assert torch.equal(ops.argmin(view, axis), view.argmin(axis))


def test_cupy(cupy, scale):
    x = cupy.arange(24 * 40, dtype="f4").reshape(24, 40)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        for view in (x, x.T, x[::-1, 1:], x[:0]):
            result = scale(view, 2)
            assert isinstance(result, cupy.ndarray)
            cupy.testing.assert_array_equal(result, view * 2)
    total = ops.sum(x, stream=stream)
    stream.synchronize()
    assert total.item() == 959 * 480


@pytest.mark.parametrize("type", ["f32", "bf16"])
def test_jax(jax, scale, type):
    host = (np.arange(2048 * 512).reshape(2048, 512) % 61).astype(DTYPES[type])
    x = jax.numpy.asarray(host)
    result = x
    for _ in range(10):  # each input is dropped while its kernel may still be running
        result = scale(result * 0.5, 4)
    assert isinstance(result, jax.Array)
    np.testing.assert_array_equal(np.asarray(result), host * host.dtype.type(1024))
    np.testing.assert_array_equal(np.asarray(ops.argmax(x, 1)), host.argmax(axis=1))
    with pytest.raises(LaunchError, match="must never change"):
        scale(x, x + 1, 2)
    np.testing.assert_array_equal(np.asarray(x), host)
    on_host = jax.device_put(host[:2], jax.devices("cpu")[0])
    assert isinstance(scale(on_host, 1), jax.Array)


def test_the_documented_abi_from_cupy_alone(cupy, tmp_path):
    source = """kernel total(x: i32[rows, cols], by: i16, y: out i64[1]) grid(rows) block(64) {
        y[0] = grid.reduce_add(if thread_id.x < cols { i64(x[block_id.x, thread_id.x]) * by } else { 0 });
    }"""
    (tmp_path / "total.ptx").write_text(reducegen.compile(source, arch="sm_75").ptx)
    kernel = cupy.RawModule(path=str(tmp_path / "total.ptx")).get_function("total")
    x, y, workspace = cupy.ones((300, 50), "i4"), cupy.zeros(1, "i8"), cupy.zeros(4 + 2 * 300, "u4")
    for by in (-3, 7):
        kernel((300,), (64,), (x, np.int16(by), y, workspace, np.int64(300), np.int64(50)))
        assert y.item() == 15_000 * by


def test_a_module_that_is_collected_during_a_capture_does_not_ruin_it(torch):
    x, graph = torch.ones(4, 64, device="cuda"), torch.cuda.CUDAGraph()
    used = reducegen.compile(SCALE)
    used.scale(x, 2)
    with torch.cuda.graph(graph):
        y = x + 1
        del used
        gc.collect()
        total = ops.sum(y)
    x.fill_(2)
    graph.replay()
    assert total.item() == 3 * 256


def test_a_graph_with_a_grid_reduction_can_be_instantiated_twice(cupy):
    total = reducegen.compile(TOTAL).k
    x, y, stream = cupy.ones(1 << 16, "i4"), cupy.zeros(1, "i4"), cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    with stream:
        driver.call("cuStreamBeginCapture", stream.ptr, driver.bindings().CUstreamCaptureMode(0))
        total(x, y)
        graph = driver.call("cuStreamEndCapture", stream.ptr)
        for value, instance in enumerate([driver.call("cuGraphInstantiate", graph, 0) for _ in range(2)], 2):
            x.fill(value)
            driver.call("cuGraphLaunch", instance, stream.ptr)
            assert y.item() == value << 16


def test_negative_strides(cupy, scale):
    x = cupy.arange(24 * 40, dtype="f4").reshape(24, 40)
    for view in (np.s_[::-1], np.s_[:, ::-1], np.s_[::-2, ::-3]):
        y = cupy.zeros_like(x)
        scale(x[view], y[view], 2)
        cupy.testing.assert_array_equal(y[view], 2 * x[view])
        cupy.testing.assert_array_equal(ops.sum(x[view], 1), x[view].sum(1))
        with pytest.raises(LaunchError, match="`y` is written, and overlaps `x`"):
            scale(x[view][::-1, ::-1], x[view], 2)


def test_numba_arrays(scale):
    cuda, host = pytest.importorskip("numba.cuda"), np.arange(96, dtype="f4").reshape(4, 24)
    for stream in (0, cuda.stream()):
        x, y = cuda.to_device(host, stream=stream), cuda.device_array_like(host, stream=stream)
        scale(x, y, 3)
        results = [y, scale(x, 2), scale(x[1:, ::2], 2), ops.sum(x, 1)]
        for result, expected in zip(results, [host * 3, host * 2, host[1:, ::2] * 2, host.sum(1)], strict=True):
            np.testing.assert_array_equal(result.copy_to_host(stream=stream), expected)


def test_any_object_with_the_cuda_array_interface(cupy, scale):
    x = cupy.arange(96, dtype="f4").reshape(4, 24)
    foreign = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    cupy.testing.assert_array_equal(cupy.asarray(scale(foreign, 2)), x * 2)


def test_each_library_keeps_its_own_order_in_a_mixed_call(torch, cupy, scale):
    x, y = cupy.ones((4, 64), "f4"), torch.zeros(4, 64, device="cuda")
    scale(x, y, 1)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        y.fill_(7)
        scale(x, y, 2)
        assert y.sum().item() == 512


def test_jax_results_of_every_kind(jax, scale):
    for dtype, shape in itertools.product(["int8", "float16", "uint32"], [(1, 1), (3, 700), (0, 4)]):
        host = (np.arange(shape[0] * shape[1]) % 50).reshape(shape).astype(dtype)
        result = scale(jax.numpy.asarray(host), 2)
        assert (result.dtype, result.shape) == (host.dtype, shape)
        np.testing.assert_array_equal(np.asarray(result + 1), host * 2 + 1)
    x = jax.numpy.ones((4, 8))
    assert jax.jit(lambda y: y + scale(x, 2))(x).sum() == 96
    assert ops.sum(x) == 32


def test_the_cpu_device_leaves_cuda_usable_in_a_forked_worker():
    script = """if True:
        import os, numpy, reducegen
        from reducegen import ops
        assert ops.sum(numpy.arange(5), device="cpu") == 10
        reducegen.compile("kernel k(y: out i32[1]) grid(1) block(1) { y[0] = 1; }").ptx
        if not os.fork():
            os._exit(int(ops.sum(numpy.arange(5), device="cuda")))
        print(os.waitstatus_to_exitcode(os.wait()[1]))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "10\n"
