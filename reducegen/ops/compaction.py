"""`compress`. A plan compacts into room for every element; the call then waits for the count, and trims the result."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reducegen.errors import LaunchError
from reducegen.fusion import routines
from reducegen.fusion.form import Definition
from reducegen.fusion.function import FusedFunction
from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.graph.sizes import ceil_div, product
from reducegen.fusion.trace.array import Traced, common_shape, some_axes, traced
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.fusion.trace.indexing import indices_along
from reducegen.fusion.trace.shaping import broadcast_to, reshape, sliced, transpose
from reducegen.fusion.trace.stages import STAGES
from reducegen.fusion.trace.tracking import detached
from reducegen.ir.types import I64, Scalar
from reducegen.ops.operation import Axis, array, operation
from reducegen.runtime.interop import framework_of, is_array
from reducegen.runtime.interop.jax import JaxTracer
from reducegen.runtime.interop.trimming import refuse_capture, trimmed
from reducegen.tracing import untraced

_KERNELS = Path(__file__).with_suffix(".rk")

_THREADS = 256
_ITEMS = 32  # for a thread; at most the bits of a word
_ITEM_BYTES = 128  # likewise
_STATE_PITCH = 4  # as in the kernel


class _TrimmedFunction(FusedFunction):
    """`explain`, `source` and `prove` cover the launches before the wait."""

    @untraced
    def __call__(self, /, *values: Any, **keywords: Any) -> Any:
        if STAGES.get(None) is not None:
            message = "`compress` cannot stand in a fused function, since the mask's values decide its result's size"
            raise TraceError(message, hint="call it on what the fused function returns, or use `np.where`")
        return self._call(values, keywords)

    def _entry(self, values: Sequence[object], keywords: Sequence[str]) -> Callable[..., Any]:
        """The GPU idles while a call runs Python, so all that the types decide is decided here."""
        if any(isinstance(framework_of(type(value)), JaxTracer) for value in values):
            message = "JAX cannot trace `compress`, since the mask's values decide its result's size"
            raise LaunchError(message, hint="call it outside the transform, or keep the shape with `where`")
        count = len(values) - len(keywords)
        ordered = sorted(keywords, key=lambda name: (name != "mask", name != "x"))  # the first array leads
        order = [*range(count), *(count + keywords.index(name) for name in ordered)]
        own = [at for at in order if at < count or keywords[at - count] != "out"]
        launch = super()._entry([values[at] for at in own], [name for name in ordered if name != "out"])
        names = [*("mask", "x", "axis")[:count], *keywords]
        first = "mask" if is_array(dict(zip(names, values, strict=False)).get("mask")) else "x"

        def call(*values: Any) -> Any:
            given = dict(zip(names, values, strict=False))
            mask, x, axis, out, stream = map(given.get, ("mask", "x", "axis", "out", "stream"))
            if is_array(given.get(first)):
                refuse_capture("compress", first, given[first], stream)
            if out is None and _needs_gradient(x):  # a gather has one
                (room, count), holds_positions = _positions(mask, x, axis, **_options(given)), True
            else:
                room, count, holds_positions = launch(*map(values.__getitem__, own))
            kept = trimmed(given[first], room, count, stream)
            if holds_positions:
                return _slices(kept, mask, x, axis, **_options(given))
            return kept if out is None else _copy(kept, **_options(given))

        return call


def _options(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in ("out", "device", "stream") if given.get(name) is not None}


@partial(_TrimmedFunction, definition=Definition("compress", None, "auto", False))
def compress(mask: Any, x: Any, axis: Axis = None) -> Any:
    """The elements of `x` where `mask` is not zero, in order; with an `axis`, its slices. It waits for the GPU."""
    mask, joined, _ = _aligned(mask, x, axis)
    if joined.ndim == 1:
        return *_compacted(detached(mask), detached(joined)), False
    return *_compacted(detached(mask), indices_along(0, mask.sizes)), True


def _aligned(mask: Any, x: Any, axis: Axis) -> tuple[Traced, Traced, int]:
    """A mask of one axis, `x` with an axis of that length, and which that is."""
    mask, x = array("mask", mask), array("x", x)
    if axis is None and mask.ndim != 1:
        shape = common_shape([mask, x])
        return reshape(broadcast_to(mask, shape), -1), reshape(broadcast_to(x, shape), -1), 0
    if mask.ndim != 1:
        raise TraceError(f"with an `axis`, `mask` must have one axis, but its shape is {mask.sizes}")
    joined, at = _joined(x, axis)
    if (count := mask.sizes[0]) > joined.sizes[at]:
        along = "" if axis is None else f" along axis {axis}"
        raise TraceError(f"`mask` has {count!r} elements, but `x` has only {joined.sizes[at]!r}{along}")
    return mask, sliced(joined, at, 0, count), at


def _joined(x: Traced, axis: Axis) -> tuple[Traced, int]:
    """With those axes as one, in row-major order, in the place of the first. Also that place."""
    axes = sorted(some_axes(axis, x.sizes))
    at, others = min(axes, default=0), [other for other in range(x.ndim) if other not in axes]
    kept = tuple(x.sizes[other] for other in others)
    length = product(x.sizes[each] for each in axes)
    return reshape(transpose(x, (*others[:at], *axes, *others[at:])), (*kept[:at], length, *kept[at:])), at


def _compacted(mask: Traced, x: Traced) -> tuple[Traced, Traced]:
    """Room for all of `x` with the kept elements at its start, and their number."""
    if x.is_empty:
        return x, traced(np.zeros(1, np.int64))
    (count,), items = x.sizes, min(_ITEMS, _ITEM_BYTES // max(x.type.bytes, mask.type.bytes))
    (flags, mask_first, (mask_step,)), (source, x_first, (x_step,)) = routines.strided(mask), routines.strided(x)
    tiles, looks_back = ceil_div(count, _THREADS * items), routines.machine().target.has_forward_progress
    params: dict[str, Scalar | int] = {
        "M": mask.type,
        "T": x.type,
        "THREADS": _THREADS,
        "ITEMS": items,
        "LOOKS_BACK": looks_back,
    }
    params["DENSE"] = mask_step == 1 and x_step == 1
    given = {"mask": flags, "mask_first": mask_first, "mask_step": mask_step, "count": count, "blocks": tiles}
    if looks_back:
        states = routines.filled("states", I64, tiles * _STATE_PITCH + 1)
        reason = "each tile looks back for its place in the result"
    else:
        counts, reason = Buffer("counts", I64, tiles), "a block may not wait for another here"
        routines.launch(_KERNELS, "count_kept", reason, count * mask.type.bytes, params, counts=counts, **given)
        states = routines.copied(routines.read(counts, (tiles,)).cumsum(), "states")
    y, total = Buffer("y", x.type, count), Buffer("total", I64, 1)
    given |= {"x": source, "x_first": x_first, "x_step": x_step, "states": states, "y": y, "total": total}
    routines.launch(_KERNELS, "compact", reason, count * (mask.type.bytes + 2 * x.type.bytes), params, **given)
    return routines.read(y, (count,)), routines.read(total, (1,))


def _needs_gradient(x: object) -> bool:
    return bool(getattr(x, "requires_grad", False) and sys.modules["torch"].is_grad_enabled())


@operation
def _positions(mask: Any, x: Any, axis: Axis) -> Any:
    mask = _aligned(mask, x, axis)[0]
    return _compacted(detached(mask), indices_along(0, mask.sizes))


@operation
def _slices(positions: Any, mask: Any, x: Any, axis: Axis) -> Any:
    _, joined, at = _aligned(mask, x, axis)
    return np.take(joined, positions, at)


@operation
def _copy(x: Any) -> Any:
    return x
