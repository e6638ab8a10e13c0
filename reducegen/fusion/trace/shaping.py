"""NumPy's functions that rearrange axes. Each is a view."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from reducegen.fusion.graph import views
from reducegen.fusion.graph.sizes import Int, Shape, Size, product
from reducegen.fusion.trace.array import Traced, common_shape, converted, implements, one_axis, some_axes, traced
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.fusion.trace.tracking import primitive


def shape_from(given: Any) -> Shape:
    sizes = tuple.__iter__(given) if isinstance(given, tuple) else given if np.iterable(given) else [given]
    return tuple(size if isinstance(size, Size) else operator.index(size) for size in sizes)


@primitive
def arranged(a: Traced, sources: Sequence[int | None]) -> Traced:
    """None adds an axis of length 1."""
    shape = tuple(1 if source is None else a.sizes[source] for source in sources)
    return a.viewed(shape, lambda node: views.arrange(node, sources, shape))


@primitive
def sliced(a: Traced, axis: int, start: Int, count: Int, step: int = 1) -> Traced:
    shape = (*a.sizes[:axis], count, *a.sizes[axis + 1 :])
    return a.viewed(shape, lambda node: views.slice_axis(node, axis, start, step, shape))


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C", copy: bool | None = None) -> Traced:
    a, wanted = traced(a), shape_from(shape)
    if order == "F":
        return transpose(reshape(transpose(a), wanted[::-1]))
    if order != "C":
        raise TraceError(f"a traced array has no order `{order}`", hint="use 'C' or 'F'")
    known = [size for size in wanted if size != -1]
    total, rest = product(a.sizes), product(known)
    sizes = tuple(total // rest if size == -1 and rest != 0 else size for size in wanted)
    if len(known) < len(wanted) - 1 or any(size < 0 for size in sizes) or product(sizes) != total:
        raise TraceError(f"cannot reshape an array of shape {a.sizes} to {wanted}")
    return reshaped(a, tuple(1 if size == 1 else size for size in sizes))


@primitive
def reshaped(a: Traced, shape: Shape) -> Traced:
    return a.viewed(shape, lambda node: views.reshape(node, shape))


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Traced:
    a = traced(a)
    order = range(a.ndim)[::-1] if axes is None else some_axes(axes, a.sizes)
    if len(order) != a.ndim:
        raise TraceError(f"the axes {axes} are no order for an array of shape {a.sizes}")
    return arranged(a, order)


@implements(np.swapaxes)
def swapaxes(a: Traced, axis1: int, axis2: int) -> Traced:
    first, second = one_axis(axis1, a.sizes), one_axis(axis2, a.sizes)
    return arranged(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@implements(np.moveaxis)
def moveaxis(a: Traced, source: Any, destination: Any) -> Traced:
    moved = dict(zip(some_axes(destination, a.sizes), some_axes(source, a.sizes), strict=True))
    rest = (axis for axis in range(a.ndim) if axis not in moved.values())
    return arranged(a, [moved[at] if at in moved else next(rest) for at in range(a.ndim)])


@implements(np.squeeze)
def squeeze(a: Traced, axis: Any = None) -> Traced:
    dropped = [at for at in some_axes(axis, a.sizes) if axis is not None or a.sizes[at] == 1]
    if any(a.sizes[at] != 1 for at in dropped):
        raise TraceError(f"cannot squeeze axis {axis} of an array of shape {a.sizes}")
    return arranged(a, [at for at in range(a.ndim) if at not in dropped])


@implements(np.expand_dims)
def expand_dims(a: Traced, axis: Any) -> Traced:
    rank = a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    added, old = some_axes(axis, (1,) * rank), iter(range(a.ndim))
    return arranged(a, [None if at in added else next(old) for at in range(rank)])


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Traced:
    source, sizes = traced(array), shape_from(shape)
    view = converted(source, source.type, sizes)
    source.is_shared = view.is_shared = True
    return view


@implements(np.broadcast_arrays)
def broadcast_arrays(*given: Any) -> tuple[Traced, ...]:
    arrays = [traced(array) for array in given]
    return tuple(broadcast_to(array, common_shape(arrays)) for array in arrays)


@implements(np.flip)
def _flip(m: Traced, axis: Any = None) -> Traced:
    for at in some_axes(axis, m.sizes):
        m = sliced(m, at, m.sizes[at] - 1, m.sizes[at], -1)
    return m


@implements(np.repeat)
def _repeat(a: Traced, repeats: int, axis: int | None = None) -> Traced:
    a, at = (reshape(a, -1), 0) if axis is None else (a, one_axis(axis, a.sizes))
    before, size, after = a.sizes[:at], a.sizes[at], a.sizes[at + 1 :]
    spread = broadcast_to(expand_dims(a, at + 1), (*before, size, operator.index(repeats), *after))
    return reshape(spread, (*before, size * repeats, *after))


@implements(np.tile)
def _tile(a: Traced, reps: Any) -> Traced:
    counts = (1,) * a.ndim + shape_from(reps)
    a = arranged(a, [None] * (len(counts) - 2 * a.ndim) + list(range(a.ndim)))
    pairs = list(zip(counts[len(counts) - a.ndim :], a.sizes, strict=True))
    spread = broadcast_to(expand_dims(a, tuple(range(0, 2 * a.ndim, 2))), [size for pair in pairs for size in pair])
    return reshape(spread, [count * size for count, size in pairs])


@implements(np.split)
def _split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    at = one_axis(axis, ary.sizes)
    if np.iterable(indices_or_sections):
        cuts = [None, *indices_or_sections, None]
        return [ary[(slice(None),) * at + (slice(*pair),)] for pair in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
    if ary.sizes[at] % indices_or_sections != 0:
        raise TraceError(f"axis {axis} of shape {ary.sizes} does not split into {indices_or_sections} equal parts")
    size = ary.sizes[at] // indices_or_sections
    return [sliced(ary, at, part * size, size) for part in range(indices_or_sections)]


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    at = one_axis(axis, a.sizes)
    for _ in range(n):
        later, earlier = (sliced(a, at, start, max(a.sizes[at] - 1, 0)) for start in (1, 0))
        a = later != earlier if a.dtype == bool else later - earlier
    return a


implements(np.ravel)(lambda a, order="C": reshape(a, -1, order))
implements(np.matrix_transpose)(lambda x: swapaxes(x, -1, -2))
