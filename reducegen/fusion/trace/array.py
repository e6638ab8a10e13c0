"""The stand-in for an array, and the tables through which NumPy's functions reach the tracer."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from reducegen.fusion.graph import views
from reducegen.fusion.graph.layouts import Layout
from reducegen.fusion.graph.nodes import Buffer, Node, Parameter, access, apply, constant, convert, intern
from reducegen.fusion.graph.sizes import Int, Shape, Size, product
from reducegen.fusion.trace.dtypes import TraceError, Weak, computed_in, scalar_of
from reducegen.fusion.trace.numbers import RuntimeFloat, TracedShape
from reducegen.fusion.trace.tracking import Pair, Trackable, primitive
from reducegen.ir.types import BOOL, F64, I64, Scalar
from reducegen.sim import DTYPES

Handler = TypeVar("Handler", bound=Callable[..., Any])

HANDLERS: dict[object, Callable[..., Any]] = {}  # by NumPy's function, by ufunc, or by (ufunc, method)


def implements(*functions: object) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


@dataclass(frozen=True, eq=False)
class Table(Buffer):
    """A NumPy array that the function made or captured, as it was when traced."""

    data: Any = None


def _dispatch_ufunc(self: object, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    handler = HANDLERS.get(ufunc if method == "__call__" else (ufunc, method)) or _unknown(name)
    (target, *_) = options.pop("out", (None,))
    return _written(target, _called(handler, name, inputs, options))


def _dispatch_function(self: object, function: Any, types: object, inputs: Sequence[Any], options: Any) -> Any:
    handler = HANDLERS.get(function) or _unknown(function.__name__)
    target = options.pop("out", None)
    return _written(target, _called(handler, function.__name__, inputs, options))


def _called(handler: Callable[..., Any], name: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    try:
        return handler(*inputs, **options)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        raise TraceError(
            f"`np.{name}` cannot be traced in this form: {str(error).partition('() ')[2] or error}"
        ) from None


def _unknown(name: str) -> NoReturn:
    raise TraceError(f"`np.{name}` cannot be traced", hint="compute it outside, and pass the result in")


def _written(target: object, result: Any) -> Any:
    if target is None:
        return result
    if not isinstance(target, Traced) or target.is_shared:
        hint = "write `x = x + y` for `x += y`, and return what you compute"
        raise TraceError(
            "a fused function cannot write into an argument, a view, or an array that has views", hint=hint
        )
    if not np.can_cast(DTYPES[computed_in(result.type)], DTYPES[computed_in(target.type)], "same_kind"):
        raise TraceError(f"cannot write {result.dtype} into an array of {target.dtype}")
    written = converted(result, target.type, target.sizes)
    target._node, target.origin = written._node, written.origin
    return target


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *inputs, **options: function(self, *inputs, **options)


class Traced(Trackable, NDArrayOperatorsMixin):
    """Its node is in the type that it is computed in: f32 for f16 and bf16."""

    is_weak = False  # it stands for a Python float, and so takes the type of the array beside it
    is_whole_words = False  # its integers mean nothing if they are narrowed

    def __init__(self, node: Node, sizes: Shape, type: Scalar | None = None, is_shared: bool = False) -> None:
        self.type, self.sizes = type or node.type, sizes
        self._node = convert(node, computed_in(self.type))
        self.is_shared = is_shared  # NumPy would have other arrays see a write to it

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.sizes}>"

    __array_ufunc__ = _dispatch_ufunc
    __array_function__ = _dispatch_function

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self.type]

    @property
    def shape(self) -> tuple[int, ...]:
        return TracedShape(self.sizes)

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def size(self) -> int:
        return operator.index(product(self.sizes))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def is_empty(self) -> bool:
        return any(size == 0 for size in self.sizes)

    def viewed(self, sizes: Shape, change: Callable[[Node], Node]) -> Traced:
        self.is_shared = True
        is_empty = any(size == 0 for size in sizes)
        return Traced(constant(self.node.type, 0) if is_empty else change(self.node), sizes, self.type, True)

    def astype(self, dtype: Any, copy: bool = True) -> Traced:
        return rounded(self, scalar_of(dtype))

    def view(self, dtype: Any) -> Traced:
        type = scalar_of(dtype)
        if type.bits != self.type.bits:
            raise TraceError(f"a view of {self.dtype} can be traced only as a type of its size, not as {DTYPES[type]}")
        bits = apply("bitcast", convert(self._node, self.type), type=type)
        view = rounded(self, type) if type is self.type else Traced(bits, self.sizes)
        self.is_shared = view.is_shared = True
        return view

    def widened(self, type: Scalar) -> Traced:
        """As `astype`, but with no rounding to f16 or bf16."""
        return converted(self, type, self.sizes)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return HANDLERS[np.reshape](self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    T, mT, real, imag = (property(f) for f in (np.transpose, np.matrix_transpose, np.real, np.imag))
    sum, prod, mean, var, std, min, max, argmin, argmax, any, all = map(
        _method, (np.sum, np.prod, np.mean, np.var, np.std, np.min, np.max, np.argmin, np.argmax, np.any, np.all)
    )
    ravel, flatten, squeeze, swapaxes, take, repeat, diagonal, trace = map(
        _method, (np.ravel, np.ravel, np.squeeze, np.swapaxes, np.take, np.repeat, np.diagonal, np.trace)
    )
    clip, round, copy, dot, conj, cumsum, cumprod = map(
        _method, (np.clip, np.round, np.copy, np.dot, np.conj, np.cumsum, np.cumprod)
    )

    def __getitem__(self, key: Any) -> Any:
        return HANDLERS[operator.getitem](self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TraceError("a fused function cannot assign to elements", hint="build the result with `np.where`")

    def __len__(self) -> int:
        if not self.sizes:
            raise TraceError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise TraceError("a fused function cannot branch on an array's value", hint="use `np.where`")

    def _value(self, *_: object, **__: object) -> NoReturn:
        hint = (
            "use NumPy's functions on it, with no `np.asarray`; to index another array with it, make that an argument"
        )
        raise TraceError("an array's values are not known while a fused function is traced", hint=hint)

    __float__ = __int__ = __index__ = __complex__ = __array__ = item = tolist = _value


class Complex(Pair):
    """A complex array. The sums in `statistics` and `products` take one; anything else takes its parts."""

    def __init__(self, real: Traced, imag: Traced) -> None:
        self.real, self.imag, self.sizes, self.ndim, self.shape = real, imag, real.sizes, real.ndim, real.shape
        self.dtype = np.result_type(real.dtype, np.complex64)

    __array_ufunc__ = _dispatch_ufunc
    __array_function__ = _dispatch_function
    sum, mean = _method(np.sum), _method(np.mean)

    def __abs__(self) -> Any:
        return np.hypot(self.real, self.imag)


RuntimeFloat.__array_ufunc__, RuntimeFloat.__array_function__ = _dispatch_ufunc, _dispatch_function


def traced(value: Any) -> Traced:
    """Anything that NumPy would take as an array."""
    if isinstance(value, Traced):
        return value
    if isinstance(value, RuntimeFloat | Size):
        type = F64 if isinstance(value, RuntimeFloat) else I64
        return Traced(operand(value, type, ()), ())
    if isinstance(value, Complex):
        hint = "`sum`, `mean`, `norm` and `vecdot` take complex arrays; elsewhere use `.real` and `.imag`"
        raise TraceError(f"this does not take {value.dtype}", hint=hint)
    if value is None or (hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)):
        hint = "pass it as an argument" if value is not None else "test optional arrays with `is None`"
        raise TraceError(f"a {value.__class__.__name__} cannot be used here as an array", hint=hint)
    return _captured(np.asarray(value))


def placeholder(type: Scalar, shape: Shape) -> Traced:
    """An array with no memory, to find out what a trace would read or give."""
    buffer = Buffer("placeholder", type, product(shape), is_argument=True)
    return Traced(access(buffer, Layout.row_major(shape)), shape, is_shared=True)


def _captured(data: Any) -> Traced:
    type = scalar_of(data.dtype)
    flat = np.array(data, DTYPES[type], order="C").ravel()
    if flat.tobytes() == flat[:1].tobytes() * flat.size:
        return Traced(constant(type, flat[0].item() if flat.size else 0), data.shape)
    if type.is_integer and data.ndim == 1 and np.array_equal(flat, np.arange(flat.size)):
        return Traced(convert(access(None, Layout.row_major(data.shape)), type), data.shape)
    return Traced(access(Table("table", type, flat.size, data=flat), Layout.row_major(data.shape)), data.shape)


def weak_or_traced(value: Any) -> Any:
    return value if type(value) in (int, float, RuntimeFloat, Size) else traced(value)


def type_of(value: Any) -> Scalar | Weak:
    if isinstance(value, Traced) and not value.is_weak:
        return value.type
    return int if isinstance(value, int | Size) else float


@primitive
def rounded(array: Traced, type: Scalar) -> Traced:
    return Traced(convert(array.node, type), array.sizes)


@primitive
def converted(value: Any, type: Scalar, shape: Shape) -> Traced:
    """`operand`, as an array."""
    return Traced(operand(value, type, shape), shape, type)


def operand(value: Any, type: Scalar, shape: Shape) -> Node:
    """What `weak_or_traced` gives, converted and broadcast."""
    carrier = computed_in(type)
    if isinstance(value, Traced):
        return convert(broadcast(value, shape), carrier)
    if isinstance(value, RuntimeFloat):
        number = intern(Parameter(carrier if type.is_float else F64, value.name, value.expression))
        return convert(number, carrier)
    if isinstance(value, Size):
        return convert(intern(Parameter(carrier if type.is_float else I64, "count", str(value))), carrier)
    if type.is_integer and not type.lowest <= value <= type.highest:
        raise TraceError(f"the number {value} does not fit in {DTYPES[type]}")
    return constant(carrier, bool(value) if type is BOOL else value)


def broadcast(array: Traced, shape: Shape) -> Node:
    added = len(shape) - array.ndim
    if added < 0 or any(size != 1 and size != wanted for size, wanted in zip(array.sizes, shape[added:], strict=True)):
        raise TraceError(f"shape {array.sizes} does not broadcast to {shape}")
    if any(size == 0 for size in shape):
        return constant(array.node.type, 0)
    sources = [None] * added + [None if size == 1 else axis for axis, size in enumerate(array.sizes)]
    is_same = not added and all((size == 1) == (wanted == 1) for size, wanted in zip(array.sizes, shape, strict=True))
    return array.node if is_same else views.arrange(array.node, sources, shape)


def common_shape(values: Sequence[Any]) -> Shape:
    shapes = [value.sizes for value in values if isinstance(value, Traced)]
    common: list[Int] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(common) - len(shape)):
            if common[axis] == 1:
                common[axis] = size
            elif size != 1 and size != common[axis]:
                raise TraceError(f"shapes {' and '.join(map(str, shapes))} do not broadcast together")
    return tuple(common)


def one_axis(axis: Any, shape: Shape) -> int:
    try:
        if isinstance(axis, bool):
            raise TypeError
        index = operator.index(axis)
    except (TypeError, TraceError):
        found = "a float" if isinstance(axis, RuntimeFloat) else repr(axis)
        raise TraceError(f"`axis` must be an integer, not {found}") from None
    if not -len(shape) <= index < len(shape):
        raise TraceError(f"axis {index} is out of range for an array of shape {shape}")
    return index % len(shape)


def some_axes(axis: Any, shape: Shape) -> tuple[int, ...]:
    """One, a tuple, or with None all."""
    if axis is None:
        return tuple(range(len(shape)))
    axes = tuple(one_axis(each, shape) for each in (axis if isinstance(axis, tuple | list) else (axis,)))
    if len(set(axes)) < len(axes):
        raise TraceError(f"`axis` names an axis twice: {axis}")
    return axes
