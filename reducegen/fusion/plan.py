"""Traces a function on one call's arguments, and plans the launches for every call of the same class."""

from __future__ import annotations

import contextlib
import linecache
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reducegen.errors import CompileError, Error, LaunchError, Source, Span
from reducegen.fusion.graph.layouts import Layout
from reducegen.fusion.graph.nodes import Access, Buffer, Node, Parameter, access, buffers_in, convert, intern
from reducegen.fusion.graph.sizes import Int, Shape, Symbols, product
from reducegen.fusion.groups import Store, partition
from reducegen.fusion.launches import Launch, schedule_groups
from reducegen.fusion.liveness import live_launches
from reducegen.fusion.schedules.schedule import Machine
from reducegen.fusion.schedules.text import Text
from reducegen.fusion.trace.array import Complex, Table, Traced, traced
from reducegen.fusion.trace.containers import map_leaves
from reducegen.fusion.trace.dtypes import TraceError, computed_in, scalar_of
from reducegen.fusion.trace.numbers import RuntimeFloat
from reducegen.fusion.trace.stages import STAGES, Stages
from reducegen.fusion.trace.tracking import parts_of
from reducegen.ir.ops import VECTOR_BYTES
from reducegen.ir.types import BOOL, F32, Scalar
from reducegen.runtime.views import COMPLEX64, COMPLEX128, NUMPY_DTYPES, Element, View

_LIBRARIES = (str(Path(__file__).parent.parent), str(Path(np.__file__).parent), contextlib.__file__)


class Opaque:
    """What a traced function may return beside its arrays."""


class Result(NamedTuple):
    """An array that a call allocates."""

    buffer: Buffer
    element: Element
    shape: Shape


class Check(NamedTuple):
    """Of a call's indices, on the host. It comes before any launch that writes an argument."""

    after: int  # launches
    launches: list[Launch]
    flags: Buffer
    messages: Sequence[str]  # one for each flag


@dataclass(eq=False)
class Plan:
    """In its expressions, argument N is `aN`; an array's address, sizes and strides are `pN`, `nN_AXIS`, `sN_AXIS`."""

    symbols: Symbols = field(default_factory=Symbols)
    addresses: dict[Buffer, str] = field(default_factory=dict)  # of the arguments
    results: list[Result] = field(default_factory=list)
    structure: Any = None  # what the function returned, with its buffer for each array
    launches: list[Launch] = field(default_factory=list)
    check: Check | None = None

    def array(self, name: str, at: int, view: View) -> tuple[Shape, list[Access]]:
        """An argument's shape, and the access to its elements: two if they are complex."""
        symbols, element = self.symbols, view.element
        part, width = (element, 1) if isinstance(element, Scalar) else (element.part, 2)
        shape = tuple(symbols.axis(f"n{at}_{axis}", length) for axis, length in enumerate(view.shape))
        before: Int = 0
        if view.strides is None:
            layout, size = Layout.row_major(shape, width), product(shape) * width
        else:
            strides = [
                0 if n == 1 else self._stride(f"s{at}_{axis}", view.strides[axis]) for axis, n in enumerate(shape)
            ]
            layout = Layout.strided(shape, [stride * width for stride in strides])
            before = sum((n - 1) * -stride for n, stride in layout.factors if stride < 0)
            size = sum((n - 1) * abs(stride) for n, stride in layout.factors) + width
        address = symbols.define(f"p{at}", view.address) - before * part.bytes
        buffer = Buffer(name, part, size, address % VECTOR_BYTES, is_argument=True)
        self.addresses[buffer] = str(address)
        return shape, [access(buffer, Layout(layout.axes, before + offset)) for offset in range(width)]

    def _stride(self, name: str, stride: int) -> Int:
        symbol = self.symbols.define(name, stride)
        return stride if stride in (0, 1) and symbol == stride else symbol


def plan_call(
    function: Callable[..., Any],
    name: str,
    arguments: Mapping[str, tuple[int, object]],
    out: tuple[int, View] | None,
    machine: Machine,
    checks_indices: bool,
) -> Plan:
    """`arguments` has each one's position and value, by name. An array's value is its view."""
    plan, names = Plan(), Text()
    stages = Stages(machine, lambda wish: names.name(wish or name))
    stand_ins = {key: _stand_in(plan, key, at, value) for key, (at, value) in arguments.items()}
    with tracing(stages):
        returned = function(stand_ins)
        stores = _stores_into(plan, returned, *out) if out else _stores_of(plan, returned)
    read = [*(store.value for store, _ in stores), *(flag.node for flag, _ in stages.refusals if checks_indices)]
    first = live_launches(stages.launches, buffers_in(read) | {result.buffer for result in plan.results})
    plan.launches = first + schedule_groups(stages.name, partition(stores), machine)
    if stages.refusals and checks_indices:
        flags = Buffer("is_wrong", BOOL, len(stages.refusals))
        stores = [(Store(access(flags, Layout((), at)), flag.node), ()) for at, (flag, _) in enumerate(stages.refusals)]
        launches = schedule_groups(lambda _: names.name("check_indices"), partition(stores), machine)
        plan.check = Check(len(first), launches, flags, stages.messages)
    return plan


@contextlib.contextmanager
def tracing(stages: Stages) -> Iterator[None]:
    token = STAGES.set(stages)
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:  # the function is the user's, and may raise anything
        raise _at_users_line(error) from None
    finally:
        STAGES.reset(token)


def _stand_in(plan: Plan, name: str, at: int, value: object) -> object:
    if isinstance(value, View):
        shape, parts = plan.array(name, at, value)
        arrays = [Traced(part, shape, is_shared=True) for part in parts]
        return Complex(*arrays) if len(arrays) > 1 else arrays[0]
    return number_stand_in(name, at, value)


def number_stand_in(name: str, at: int, value: object) -> object:
    if isinstance(value, np.floating):
        type = scalar_of(value.dtype)
        return Traced(intern(Parameter(computed_in(type), name, f"float(a{at})")), (), type)
    return RuntimeFloat(name, f"a{at}") if isinstance(value, float) else value


def as_result(item: object) -> Traced | Complex | None:
    """None for what is handed on as it is."""
    if item is None or type(item) in (bool, int, float, str) or isinstance(item, Opaque):
        return None
    if not isinstance(item, Traced | Complex | RuntimeFloat | np.ndarray | np.generic):
        raise TraceError(f"a fused function returns arrays, in tuples, lists or dicts, not a {type(item).__name__}")
    return item if isinstance(item, Complex) else traced(item)


def element_of(array: Traced | Complex) -> Element:
    return array.type if isinstance(array, Traced) else COMPLEX64 if array.real.type is F32 else COMPLEX128


def _parts_of(array: Traced | Complex) -> tuple[Element, list[Node]]:
    return element_of(array), [convert(part.node, part.type) for part in parts_of(array)]


def _stores(targets: Sequence[Node], values: Sequence[Node], shape: Shape) -> list[tuple[Store, Shape]]:
    return [(Store(*pair), shape) for pair in zip(targets, values, strict=True) if product(shape) != 0]


def _stores_of(plan: Plan, returned: object) -> list[tuple[Store, Shape]]:
    stores: list[tuple[Store, Shape]] = []

    def placed(item: Any) -> object:
        if (array := as_result(item)) is None:
            return item
        element, values = _parts_of(array)
        if written := _temporary_of(plan, values, array.sizes):
            plan.results.append(Result(written, element, array.sizes))
            return written
        buffer = Buffer("result", values[0].type, product(array.sizes) * len(values))
        axes = Layout.row_major(array.sizes, len(values)).axes
        stores.extend(_stores([access(buffer, Layout(axes, at)) for at in range(len(values))], values, array.sizes))
        plan.results.append(Result(buffer, element, array.sizes))
        return buffer

    plan.structure = map_leaves(placed, returned)
    return stores


def _temporary_of(plan: Plan, values: Sequence[Node], shape: Shape) -> Buffer | None:
    """One that an earlier launch has written, and that can be handed out as it is. A complex one has two values."""
    first, axes = values[0], Layout.row_major(shape, len(values)).axes
    if not isinstance(first, Access) or not isinstance(buffer := first.source, Buffer) or isinstance(buffer, Table):
        return None
    if buffer.is_argument or any(result.buffer is buffer for result in plan.results):
        return None
    is_row_major = all(
        isinstance(value, Access) and value.source is buffer and value.layout == Layout(axes, at)
        for at, value in enumerate(values)
    )
    return buffer if is_row_major and buffer.size == product(shape) * len(values) else None


def _stores_into(plan: Plan, returned: object, at: int, out: View) -> list[tuple[Store, Shape]]:
    if not isinstance(returned, Traced | Complex):
        raise TraceError(f"`out` takes one array, but the result is a {type(returned).__name__}")
    (element, values), (shape, targets) = _parts_of(returned), plan.array("result", at, out)
    if shape != returned.sizes:
        raise TraceError(f"`out` has shape {shape}, but the result has shape {returned.sizes}")
    if element is not out.element:
        raise TraceError(f"`out` has dtype {NUMPY_DTYPES[out.element]}, but the result has dtype {returned.dtype}")
    return _stores(targets, values, shape)


def _at_users_line(error: Exception) -> Error:
    """With no line of the user's, the function is one of `ops`, and its arguments are at fault."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_LIBRARIES)]
    if isinstance(error, Error) and not isinstance(error, TraceError):
        return error
    if isinstance(error.__cause__, TraceError):
        error = error.__cause__
    message, hint = (
        (error.message, error.hint) if isinstance(error, Error) else (f"{type(error).__name__}: {error}", None)
    )
    if not frames:
        return LaunchError(message, hint=hint)
    *callers, last = map(_span, frames)
    return CompileError(message, last, hint=hint, notes=[("called from here", span) for span in reversed(callers)])


def _span(frame: traceback.FrameSummary) -> Span:
    source, start = Source(frame.filename, "".join(linecache.getlines(frame.filename))), frame.colno or 0
    end = frame.end_colno if frame.end_lineno == frame.lineno and frame.end_colno else len(source.text)
    return Span(source, frame.lineno or 1, start + 1, end - start)
