"""Exact sums: the true sum in fixed point, which is rounded once. docs/exact.md has the format of the parts."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from reducegen.fusion import routines
from reducegen.fusion.gradient.backpropagation import rule_of
from reducegen.fusion.gradient.reductions import with_axes
from reducegen.fusion.graph.layouts import Factor, Layout
from reducegen.fusion.graph.nodes import Access, Buffer, access, constant, convert
from reducegen.fusion.graph.sizes import Shape, ceil_div, product
from reducegen.fusion.trace.array import Complex, Traced, some_axes
from reducegen.fusion.trace.containers import map_leaves
from reducegen.fusion.trace.dtypes import TraceError, scalar_of
from reducegen.fusion.trace.tracking import detached, map_parts, primitive, reducing_primitive
from reducegen.ir.types import F32, F64, I64, Scalar
from reducegen.ops.exact_schedule import Rows, limbs_of, rows_of, schedule_for, words_of
from reducegen.ops.operation import Axis, array, operation

_KERNELS = Path(__file__).with_suffix(".rk")
_FINISHING_THREADS = 128
_COMPLEX_PARTS = {"complex64": F32, "complex128": F64, "complex": F64}


@operation
def exact_parts(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """The true sum as i64 words along a new last axis. Parts add as plain integers, and `exact_total` rounds them."""
    x = array("x", x, may_be_complex=True)
    if isinstance(x, Traced) and not x.type.is_float:
        raise TraceError(f"`exact_parts` takes floats, not {x.dtype}", hint="a sum of integers is exact as it is")
    x = map_parts(detached, x)
    values, axes = _with_complex_axis(x), some_axes(axis, x.sizes)
    words = words_of(values.type) * (2 if isinstance(x, Complex) else 1)
    parts = _sums(values, axes, I64, (*_reduced_shape(x.sizes, axes, keepdims), words))
    parts.is_whole_words = True
    return parts


@operation
def exact_total(parts: Any, dtype: Any) -> Any:
    """Rounds a sum of `exact_parts` once, to any float type, or to a complex type if they came from one."""
    parts, (type, is_complex) = array("parts", parts), _result_type(dtype)
    if parts.type is not I64:
        raise TraceError(f"`parts` must have dtype int64, not {parts.dtype}")
    if dtype is None or not type.is_float:
        raise TraceError(f"`dtype` must be a float or complex type, not {dtype if dtype is None else type}")
    lengths = {words_of(source) * (1 + is_complex): source for source in (F32, F64)}
    source = next((source for words, source in lengths.items() if parts.ndim and parts.sizes[-1] == words), None)
    if source is None:
        wanted = f"{' or '.join(map(str, lengths))} words for a {'complex' if is_complex else 'real'} total"
        raise TraceError(f"`parts` has shape {parts.sizes}, but its last axis must have {wanted}")
    shape = (*parts.sizes[:-1], *[2] * is_complex)
    return _joined(_rounded(routines.flat(parts), source, type, shape), is_complex)


def exact_sum(x: Traced | Complex, axis: Axis, dtype: Any, keepdims: bool) -> Any:
    """No element is rounded to `dtype`, only the sum."""
    is_complex, is_float = isinstance(x, Complex), x.real.type.is_float
    type, gives_complex = (x.real.type, is_complex) if dtype is None else _result_type(dtype)
    if (type.is_float, gives_complex) != (is_float, is_complex):
        kind = "complex" if is_complex else "a float" if is_float else "an integer"
        raise TraceError(f"an exact sum of {x.dtype} needs a `dtype` that is {kind} too")
    if not is_float:
        return x.sum(axis, dtype, keepdims=keepdims)
    return _float_sum(x, some_axes(axis, x.sizes), type, keepdims)


@reducing_primitive
def _float_sum(x: Traced | Complex, axes: tuple[int, ...], type: Scalar, keepdims: bool) -> Any:
    shape = (*_reduced_shape(x.sizes, axes, keepdims), *[2] * isinstance(x, Complex))
    return _joined(_sums(_with_complex_axis(x), axes, type, shape), isinstance(x, Complex))


@rule_of(_float_sum)
def _through_sum(grad: Any, total: Any, x: Any, axes: tuple[int, ...], *_: object) -> Any:
    return (map_leaves(lambda part: None if part is None else with_axes(part, x, axes), grad),)


def _result_type(dtype: Any) -> tuple[Scalar, bool]:
    """That of its parts, and whether it is complex."""
    try:
        name = np.dtype(dtype).name
    except (TypeError, ValueError):
        name = str(dtype).removeprefix("torch.")
    return (_COMPLEX_PARTS[name], True) if name in _COMPLEX_PARTS else (scalar_of(dtype), False)


def _reduced_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    return tuple(1 if at in axes else size for at, size in enumerate(shape) if keepdims or at not in axes)


def _with_complex_axis(x: Traced | Complex) -> Any:
    """A complex array's two parts lie along a new last axis."""
    if isinstance(x, Traced):
        return x
    match x.real.node, x.imag.node:
        case Access(_, source, real), Access(_, other, imag) if source is other and real.axes == imag.axes:
            layout = Layout((*real.axes, (Factor(2, imag.offset - real.offset),)), real.offset)
            return Traced(access(source, layout), (*x.sizes, 2))
    return np.stack([x.real, x.imag], -1)


def _joined(x: Traced, is_complex: bool) -> Traced | Complex:
    return Complex(x[..., 0], x[..., 1]) if is_complex else x


@primitive
def _sums(x: Traced, axes: tuple[int, ...], type: Scalar, shape: Shape) -> Traced:
    """Rounded to a float type, or as parts if it is i64."""
    if x.is_empty:
        return Traced(constant(type, 0), shape)
    rows = rows_of(_in_memory(x), axes)
    if rows is None:  # too many factors to walk, so the reduced axes are brought together
        kept = [at for at in range(x.ndim) if at not in axes]
        sizes = tuple(product(x.sizes[at] for at in part) for part in (kept, axes))
        rows = rows_of(_copy(x.transpose([*kept, *axes]), sizes), (1,))
        assert rows
    return _summed(rows, type, shape)


def _in_memory(x: Traced) -> Access:
    leaf = convert(x.node, x.type)
    return leaf if isinstance(leaf, Access) and isinstance(leaf.source, Buffer) else _copy(x, x.sizes)


def _copy(x: Traced, shape: Shape) -> Access:
    """What is computed in f32 for f16 or bf16 is not rounded."""
    return access(routines.copied(Traced(x.node, x.sizes)), Layout.row_major(shape))


def _summed(rows: Rows, type: Scalar, shape: Shape) -> Traced:
    source, schedule = rows.buffer.element, schedule_for(rows, routines.machine())
    is_split, words = schedule.chunks > 1, rows.count * words_of(source)
    y = routines.filled("parts", I64, words) if is_split else Buffer("sums", type, product(shape))
    moved = rows.count * rows.length * source.bytes + y.size * y.element.bytes
    params: dict[str, Scalar | int] = {"T": source, "R": y.element, "IS_SPLIT": is_split, **schedule.constants}
    arrays = {"x": rows.buffer, "vectors": rows.buffer, "y": y}
    routines.launch(_KERNELS, "exact_rows", schedule.reason, moved, params, **arrays, **schedule.arguments)
    if is_split and type is not I64:
        return _rounded(y, source, type, shape)
    if is_split:
        params = {"LIMBS": limbs_of(source), "THREADS": _FINISHING_THREADS}
        blocks, reason = ceil_div(rows.count, _FINISHING_THREADS), "a thread carries the digits of each sum"
        routines.launch(_KERNELS, "exact_carries", reason, 2 * words * I64.bytes, params, parts=y, blocks=blocks)
    return routines.read(y, shape)


@primitive
def _rounded(parts: Buffer, source: Scalar, type: Scalar, shape: Shape) -> Traced:
    y = Buffer("sums", type, product(shape))
    params: dict[str, Scalar | int] = {"R": type, "LIMBS": limbs_of(source), "THREADS": _FINISHING_THREADS}
    moved, blocks = y.size * (words_of(source) * I64.bytes + type.bytes), ceil_div(y.size, _FINISHING_THREADS)
    routines.launch(
        _KERNELS, "exact_totals", "a thread rounds each sum", moved, params, parts=parts, y=y, blocks=blocks
    )
    return routines.read(y, shape)
