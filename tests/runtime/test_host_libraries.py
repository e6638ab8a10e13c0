"""Calls on the host arrays of JAX, Arrow and whatever else speaks DLPack, and under JAX's transforms."""

import numpy as np
import pytest

import reducegen
from reducegen import LaunchError, ops

SOURCE = """kernel k(x: f32[4], y: out f32[4]) grid(1) block(4) {
    y[thread_id.x] = exp(x[thread_id.x]) / block.reduce_all_add(exp(x[thread_id.x]));
}"""
X = np.log(np.array([1, 2, 1, 4], "f4"))
SHARES = pytest.approx([0.125, 0.25, 0.125, 0.5])


@pytest.fixture(scope="module", params=["kernel", "ops", "fuse"])
def softmax(request):
    """Called once already, so that no check is only on the way of a first call."""
    kernel, fused = reducegen.compile(SOURCE).k, reducegen.fuse(lambda x: np.exp(x) / np.exp(x).sum())
    function = {"kernel": lambda x, out=None: kernel(x, out), "ops": ops.softmax, "fuse": fused}[request.param]
    function(X)
    return function


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def x(jax, request):
    return jax.device_put(X, jax.devices(request.param)[0])


TRANSFORMS = {
    "jit": ("jax.jit", lambda jax, f, x: jax.jit(f)(x)),
    "make_jaxpr": ("stages", lambda jax, f, x: jax.make_jaxpr(f)(x)),
    "eval_shape": ("stages", lambda jax, f, x: jax.eval_shape(f, x)),
    "checkpoint": ("stages", lambda jax, f, x: jax.checkpoint(f)(x)),
    "scan": ("stages", lambda jax, f, x: jax.lax.map(f, x[None])),
    "vmap": ("jax.vmap", lambda jax, f, x: jax.vmap(f)(x[None])),
    "grad": ("jax.grad", lambda jax, f, x: jax.grad(lambda x: f(x)[0])(x)),
    "jvp": ("jax.jvp", lambda jax, f, x: jax.jvp(f, (x,), (x,))),
    "a traced output": ("jax.jit", lambda jax, f, x: jax.jit(lambda y: f(x, out=y))(x)),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("softmax", ["kernel"], indirect=True)
def test_a_jax_transform_that_would_not_see_the_kernel_is_named(jax, softmax, x, transform):
    name, apply = TRANSFORMS[transform]
    with pytest.raises(LaunchError, match=name):
        apply(jax, lambda *arrays, **named: softmax(*arrays, **named), x)
    assert softmax(x).tolist() == SHARES


def test_a_traced_scalar_is_named_too(jax, x):
    scale = reducegen.compile("kernel k(x: f32[4], by: f32, y: out f32[1]) grid(1) block(1) { y[0] = x[0] * by; }").k
    for function in (lambda by: scale(x, by), lambda eps: ops.rms_norm(x, eps=eps, out=np.empty(4, "f4"))):
        with pytest.raises(LaunchError, match=r"jax\.jit"):
            jax.jit(function)(2.0)


def test_real_arrays_may_be_used_while_jax_traces(jax, softmax, x):
    assert jax.jit(lambda y: y + softmax(x))(x * 0).tolist() == SHARES


def test_pure_callback_takes_a_kernel_through_jit(jax, softmax):
    with jax.default_device(jax.devices("cpu")[0]):
        jitted = jax.jit(lambda x: jax.pure_callback(lambda x: softmax(np.asarray(x)), x, x))
        assert jitted(X).tolist() == SHARES


def test_jax_gets_its_own_kind_back_and_is_never_written(jax, softmax, x):
    result = softmax(x)
    assert (isinstance(result, jax.Array), result.devices()) == (True, x.devices())
    with pytest.raises(LaunchError, match="must never change"):
        softmax(x, out=result)
    result.delete()
    with pytest.raises(LaunchError, match="deleted"):
        softmax(result)


def test_an_arrow_array_is_read_and_never_written(pyarrow, softmax):
    assert softmax(pyarrow.array(X)).tolist() == SHARES
    with pytest.raises(LaunchError, match="read-only"):
        softmax(X, out=(out := pyarrow.array(np.zeros(4, "f4"))))
    assert out.to_pylist() == [0] * 4
    with pytest.raises(LaunchError, match="cannot be shared through DLPack"):
        softmax(pyarrow.array([1.0, None, 2.0, 3.0], pyarrow.float32()))


class Exporter:
    def __init__(self, data):
        self.__dlpack_device__, self._data = data.__dlpack_device__, data

    def __dlpack__(self, **options):
        return self._data.__dlpack__(**options)


class UnversionedExporter(Exporter):
    def __dlpack__(self, stream=None):
        return self._data.__dlpack__()


@pytest.mark.parametrize("exporter", [Exporter, UnversionedExporter])
def test_any_dlpack_array_is_read_and_written_in_place(softmax, exporter):
    y = np.zeros(8, "f4")
    softmax(exporter(X[::-1]), out=exporter(y[::-2]))
    assert (y[1::2].tolist(), y[::2].any()) == (SHARES, False)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs NumPy's versioned DLPack")
def test_dlpacks_read_only_flag_is_heeded(softmax):
    frozen = np.broadcast_to(X.copy(), 4)
    assert softmax(Exporter(frozen)).tolist() == SHARES
    with pytest.raises(LaunchError, match="read-only"):
        softmax(X, out=Exporter(frozen))


def test_a_numpy_output_that_must_not_be_written_is_refused(softmax):
    x = np.tile(X, 2)
    outputs = {"read-only": np.broadcast_to(X.copy(), 4), "overlaps `x`": x[1:5]}
    for message, out in (outputs | {"overlap": np.lib.stride_tricks.as_strided(x[4:], strides=(0,))}).items():
        with pytest.raises(LaunchError, match=message):
            softmax(x[:4], out=out)
    assert x.tolist() == X.tolist() * 2
