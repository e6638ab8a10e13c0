"""Fused functions under JAX's transforms. JAX's own functions are the oracle."""

import ctypes
import os
import subprocess
import sys

import numpy as np
import pytest

import reducegen
from reducegen import LaunchError, ops
from reducegen.runtime.interop import xla
from reducegen.runtime.views import ELEMENTS


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def random(jax, request):
    rng = np.random.default_rng(0)
    with jax.default_device(jax.devices(request.param)[0]):
        yield lambda *shape, dtype="float32": jax.numpy.asarray(rng.standard_normal(shape), dtype)


def gated(x, weight, scale=0.5, np=np):
    h = np.tanh(x * scale) * weight
    return h - h.mean(-1, keepdims=True), {"best": h.argmax(-1)}


def assert_alike(jax, actual, expected, tolerance=2e-5):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(np.array(ours, complex), np.array(theirs, complex), tolerance, tolerance)


def loss_of(f):
    return lambda x, w, *rest: (f(x, w, *rest)[0] ** 2).sum()


TRANSFORMS = {
    "jit": lambda jax, f, x, w: jax.jit(f)(x, w),
    "grad": lambda jax, f, x, w: jax.grad(loss_of(f), (0, 1))(x, w),
    "jit of grad, by a float too": lambda jax, f, x, w: jax.jit(jax.grad(loss_of(f), (1, 2)))(x, w, 0.25),
    "vmap of vmap": lambda jax, f, x, w: jax.vmap(jax.vmap(f, (None, 0)), (1, None))(x, w * x[0]),
    "vmap of grad": lambda jax, f, x, w: jax.jit(jax.vmap(jax.grad(loss_of(f), 1), (0, None)))(x, w),
    "grad of vmap": lambda jax, f, x, w: jax.grad(loss_of(jax.vmap(f, (0, None))), (0, 1))(x, w),
    "checkpoint in scan": lambda jax, f, x, w: jax.grad(
        lambda w: jax.lax.scan(jax.checkpoint(lambda w, x: (f(x, w)[0][0], None)), w, x)[0][0]
    )(w),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_each_transform(jax, random, transform):
    x, w, apply = random(3, 4, 9), random(9), TRANSFORMS[transform]
    expected = apply(jax, lambda *values: gated(*values, np=jax.numpy), x, w)
    assert_alike(jax, apply(jax, reducegen.fuse(gated), x, w), expected)


def test_a_function_with_kernels_of_its_own_is_batched_by_a_loop(jax, random):
    x = random(3, 4, 9)
    ours, theirs = (jax.vmap(jax.grad(lambda x, f=f: (f(x, 2)[0] ** 2).sum())) for f in (ops.topk, jax.lax.top_k))
    assert_alike(jax, jax.jit(ours)(x), theirs(x))


def test_types_are_those_that_jax_would_give(jax, random):
    x = random(5, 9, dtype="bfloat16")
    y, rest = jax.jit(reducegen.fuse(gated))(x, x[0], 0.25)
    assert (y.dtype, rest["best"].dtype) == (x.dtype, "int32")
    with pytest.raises(LaunchError, match="jax_enable_x64"):
        jax.jit(ops.exact_parts)(x)
    with jax.enable_x64(True):
        assert jax.jit(ops.argmax)(x).dtype == "int64"
    x = random(5, 9)
    assert_alike(jax, jax.grad(ops.std)(x), jax.grad(jax.numpy.std)(x))
    z = x + 1j * random(5, 9)
    assert_alike(jax, *(jax.grad(lambda z, f=f: abs(f(z, z * z)).sum())(z) for f in (ops.vecdot, jax.numpy.vecdot)))


def test_the_bits_are_those_of_a_plain_call(jax, random):
    x = random(6, 300)
    assert np.array_equal(jax.jit(jax.vmap(ops.softmax, 1))(x.T), ops.softmax(x))


def test_under_shard_map_a_shared_weights_gradient_is_summed(jax):
    script = """if True:
        import jax, numpy as np
        from reducegen import ops
        jax.config.update("jax_num_cpu_devices", 2)
        mesh, P = jax.sharding.Mesh(jax.devices("cpu"), ["data"]), jax.sharding.PartitionSpec
        norm = jax.shard_map(ops.rms_norm, mesh=mesh, in_specs=(P("data"), P()), out_specs=P("data"))
        x = np.arange(12, dtype="f4").reshape(4, 3)
        found = jax.jit(jax.grad(lambda w: norm(x, w).sum()))(np.ones(3, "f4"))
        np.testing.assert_allclose(found, (x / np.sqrt((x * x).mean(1, keepdims=True))).sum(0), 1e-5)"""
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"JAX_PLATFORMS": "cpu"})


def test_other_derivatives_are_refused(jax, random):
    with pytest.raises(LaunchError, match="no second derivatives"):
        jax.grad(lambda x: jax.grad(ops.logsumexp)(x)[0])(random(5))
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(ops.logsumexp, [random(5)], [random(5)])
    with pytest.raises(LaunchError, match="JAX cannot trace `compress`"):
        jax.jit(ops.compress)(random(5), random(5))


def test_an_error_while_xla_runs_reaches_the_caller(jax):
    with jax.default_device(jax.devices("cpu")[0]), pytest.raises(Exception, match="must hold classes"):
        jax.jit(ops.cross_entropy)(np.ones((2, 3), "f4"), np.array([0, 3])).block_until_ready()


def test_on_a_gpu_the_handler_uses_xlas_stream_and_memory(gpu):
    """The frame is made by hand. The tests above hold its layout to XLA's own."""
    x, y, scratch, freed = np.arange(70000, dtype="f4") % 7, np.zeros((), "f4"), np.zeros(1 << 16, "u1"), []
    for data in (x, y, scratch):
        gpu.place(data, 0)

    def answer(kind, **fields):
        return xla._Function(lambda at: [setattr(kind.from_address(at), *field) for field in fields.items()] and None)

    def buffers(data):
        buffer = dict(xla._Buffers._fields_)["items"]._type_._type_(data=data.ctypes.data)
        return xla._Buffers(count=1, items=ctypes.pointer(ctypes.pointer(buffer)))

    api = xla._Api(get_stream=answer(xla._Stream, stream=77), get_ordinal=answer(xla._Ordinal, ordinal=0))
    lend = answer(xla._Allocation, data=scratch.ctypes.data)
    api.allocate = xla._Function(lambda at: lend(at) if xla._Allocation.from_address(at).alignment <= 16 else 1)
    api.free = xla._Function(lambda at: freed.append(xla._Release.from_address(at).data))
    job = xla._Attributes(items=ctypes.pointer(ctypes.pointer(xla._Scalar(value=ctypes.pointer(ctypes.c_int64())))))
    frame = xla._Frame(api=ctypes.pointer(api), stage=3, arguments=buffers(x), results=buffers(y), attributes=job)
    total = reducegen.fuse(lambda x: x.sum())
    handler = xla.handler(lambda run: total(xla.LentArray(run, *run.arguments, ELEMENTS[x.dtype], x.shape)), True)
    assert handler(ctypes.addressof(frame)) is None
    assert (y, freed) == (210000, [scratch.ctypes.data])
    assert gpu.log == ["launch on 77"] * 2

    said = []
    api.allocate, api.get_message = xla._Function(lambda _: 1), answer(xla._Message, message=b"Out of memory")
    api.destroy_error = xla._Function(lambda _: None)
    api.create_error = xla._Function(lambda at: said.append(xla._NewError.from_address(at).message) or 1)
    assert (handler(ctypes.addressof(frame)), said) == (1, [b"XLA refused `allocate`: Out of memory"])
