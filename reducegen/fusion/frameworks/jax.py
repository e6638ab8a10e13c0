"""Takes a call through `jit`, `grad` and `vmap`, as a custom call that XLA makes on its own stream."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, NoReturn

import numpy as np

from reducegen.errors import LaunchError
from reducegen.fusion.batching import Unbatchable
from reducegen.fusion.flat import FlatCall, Note
from reducegen.fusion.frameworks.names import name_of
from reducegen.fusion.frameworks.route import Route
from reducegen.fusion.outline import Outline, outline
from reducegen.runtime.interop import xla
from reducegen.runtime.interop.framework import require_version
from reducegen.runtime.views import NUMPY_DTYPES, element_of

jax: Any = import_module("jax")
require_version("JAX", jax.__version__, (0, 8))

_TARGET = "reducegen_call"


class _Job(NamedTuple):
    call: FlatCall
    arrays: list[Outline]
    floats: Sequence[Any]


_JOBS: dict[int, _Job] = {}  # by a digest, so that code from another process cannot name the wrong one


def traced_call(route: Route, *values: Any) -> Any:
    call, arrays, floats = route.split(values)
    arrays = _varying_alike([jax.numpy.asarray(array) for array in arrays])
    if any(weak := tuple(a.weak_type and a.ndim == 0 and a.dtype.kind == "f" for a in arrays)):
        call = call.then("weaken", weak)
    most_bits = 64 if jax.config.jax_enable_x64 else 32
    call = call if most_bits == 64 else call.then("narrow")
    function = jax.custom_vjp(lambda *arrays: _apply(call, arrays, floats))
    function.defvjp(partial(_forward, call, floats, most_bits), lambda rest, grads: rest(grads), symbolic_zeros=True)
    return _outline(call, arrays)[0].filled(function(*arrays))


def _forward(call: FlatCall, floats: Sequence[Any], most_bits: int, *primals: Any) -> Any:
    arrays, wanted = [primal.value for primal in primals], tuple(bool(primal.perturbed) for primal in primals)
    forward = call.then("forward", wanted, most_bits)
    saved, results = _outline(forward, arrays)[0].saved, _apply(forward, arrays, floats)
    assert saved

    def backward(residuals: list[Any], grads: list[Any]) -> tuple[Any, ...]:
        is_zero = (isinstance(g, jax.custom_derivatives.SymbolicZero) for g in grads)
        has_grad = tuple(has and not zero for has, zero in zip(saved.differentiable, is_zero, strict=True))
        # For a complex array, JAX's gradient is the conjugate of torch's.
        given = [*residuals, *(grad.conj() for grad, has in zip(grads, has_grad, strict=True) if has)]
        gradients = _apply(back := call.then("backward", wanted, tuple(saved), has_grad), given, floats)
        return tuple(slot and gradients[slot.index].conj() for slot in _outline(back, given)[0].structure)

    reads = zip(arrays, saved.arguments, strict=True)
    residuals = [a if is_read else jax.numpy.empty((0, *a.shape), a.dtype) for a, is_read in reads]
    residuals += [results[at] for _, at in saved.totals]
    return results[: len(saved.differentiable)], jax.tree_util.Partial(backward, residuals)


def _outlines_of(call: FlatCall, arrays: Sequence[Any]) -> list[Outline]:
    if not all(isinstance(size, int) for array in arrays for size in array.shape):
        raise LaunchError("a fused function takes none of JAX's symbolic shapes")
    return [Outline(element_of(name, a.dtype), a.shape) for name, a in zip(call.body.names, arrays, strict=True)]


def _outline(call: FlatCall, arrays: Sequence[Any]) -> tuple[Note, list[Outline]]:
    return outline(call, _outlines_of(call, arrays))


def _apply(call: FlatCall, arrays: Sequence[Any], floats: Sequence[Any]) -> list[Any]:
    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        return call.run(*arrays, *floats)[1:]
    launch = jax.custom_batching.custom_vmap(partial(_launch, call, floats))
    launch.def_vmap(partial(_batched, call, floats))
    final = jax.custom_jvp(lambda *arrays: launch(*arrays))
    final.defjvp(_refuse_derivative)
    return _varying_alike(final(*_varying_alike(arrays)), arrays)


def _varying_alike(arrays: Sequence[Any], others: Sequence[Any] = ()) -> list[Any]:
    """Inside `shard_map`, marks each as differing between devices where any does. JAX then sums a shared gradient."""

    def axes_of(array: Any) -> frozenset[str]:
        type = jax.typeof(array)
        return frozenset(type.manual_axis_type.varying if hasattr(type, "manual_axis_type") else type.vma)

    vary = partial(jax.lax.pcast, to="varying") if hasattr(jax.lax, "pcast") else jax.lax.pvary
    axes = frozenset[str]().union(*map(axes_of, (*arrays, *others)))
    return [vary(array, tuple(sorted(more))) if (more := axes - axes_of(array)) else array for array in arrays]


def _refuse_derivative(*_: object) -> NoReturn:
    raise LaunchError("reducegen has no second derivatives, and none in forward mode")


def _batched(call: FlatCall, floats: Sequence[Any], size: int, has_batch: Sequence[bool], *arrays: Any) -> Any:
    def of_one(own: list[Any]) -> list[Any]:
        return _apply(call, [array if one is None else one for array, one in zip(arrays, own, strict=True)], floats)

    try:
        results = _apply(call.then("batch", tuple(has_batch)), arrays, floats)
    except Unbatchable:
        results = jax.lax.map(of_one, [a if many else None for a, many in zip(arrays, has_batch, strict=True)])
    return results, [True] * len(results)


def _launch(call: FlatCall, floats: Sequence[Any], *arrays: Any) -> list[Any]:
    job = _Job(call, _outlines_of(call, arrays), floats)
    results = [jax.ShapeDtypeStruct(shape, NUMPY_DTYPES[element]) for element, shape in _outline(call, arrays)[1]]
    digest = hashlib.sha256(repr((name_of(call), call.steps, job[1:], results)).encode()).digest()
    _JOBS[key := int.from_bytes(digest[:8], signed=True)] = job
    return list(jax.ffi.ffi_call(_TARGET, results)(*arrays, job=np.int64(key))) if results else []


def _run(execution: xla.Execution) -> list[Any]:
    if execution.job not in _JOBS:
        raise LaunchError("this code was compiled in another process, whose fused functions are not here")
    call, arrays, floats = _JOBS[execution.job]
    lent = (
        xla.LentArray(execution, address, *array) for address, array in zip(execution.arguments, arrays, strict=True)
    )
    return call.run(*lent, *floats)[1:]


_HANDLERS = {"cpu": xla.handler(_run, is_on_gpu=False), "CUDA": xla.handler(_run, is_on_gpu=True)}
for _platform, _handler in _HANDLERS.items():
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(_handler), _platform)
