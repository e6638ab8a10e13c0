"""`torch.ops.reducegen.launch`: the operator that stands for every hand-written kernel in torch's graphs.

It only writes into tensors. The outputs are allocated before it, with shapes that stay symbolic.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

from reducegen.errors import LaunchError
from reducegen.ir.ops import Argument, Compute, Const, Kernel, Opcode, Operand, Region
from reducegen.ir.types import BOOL
from reducegen.runtime.binding.dimensions import size_sources
from reducegen.runtime.binding.launch import Launch, Layout, real_element
from reducegen.runtime.binding.params import read_number
from reducegen.runtime.form import KERNELS, Form
from reducegen.runtime.interop.torch_graphs import ADAPTER, LIBRARY, example_of
from reducegen.runtime.views import HOST
from reducegen.tracing import untraced

torch: Any = import_module("torch")

LIBRARY.define(
    "launch(str kernel, str names, Tensor[] read, Tensor(a!)[] written, SymInt[] integers, float[] floats) -> ()",
    tags=(torch.Tag.pt2_compliant_tag,),
)


def _less(a: Any, b: Any) -> Any:
    return torch.sym_min(torch.sym_max(b - a, 0), 1)


# For sizes, which neither wrap nor are negative. A bool is 0 or 1, since a test of a symbol would fix its outcome.
_SYMBOLIC: dict[Opcode, Callable[..., Any]] = {
    Opcode.ADD: operator.add,
    Opcode.SUB: operator.sub,
    Opcode.MUL: operator.mul,
    Opcode.DIV: operator.floordiv,
    Opcode.REM: operator.mod,
    Opcode.MIN: torch.sym_min,
    Opcode.MAX: torch.sym_max,
    Opcode.COPY: lambda size: size,
    Opcode.CONVERT: lambda size: size,
    Opcode.SHL: lambda size, by: size * 2**by,
    Opcode.SHR: lambda size, by: size // 2**by,
    Opcode.SELECT: lambda flag, a, b: flag * a + (1 - flag) * b,
}
_SYMBOLIC_TESTS: dict[Opcode, Callable[..., Any]] = {
    Opcode.LT: _less,
    Opcode.LE: lambda a, b: 1 - _less(b, a),
    Opcode.NE: lambda a, b: _less(a, b) + _less(b, a),
    Opcode.EQ: lambda a, b: 1 - _less(a, b) - _less(b, a),
    Opcode.AND: operator.mul,
    Opcode.OR: lambda a, b: a + b - a * b,
}


_IN_GRAPHS: dict[str, Any] = {}  # a graph may outlive the module


def recorded_call(function: object, form: Form, *values: Any) -> Any:
    _IN_GRAPHS[form.callee.key] = function
    tensors = {array.name: values[array.position] for array in form.arrays}
    ADAPTER.refuse_foreign(tensors, list(tensors.values()))
    ADAPTER.refuse_functorch()
    for name, tensor in tensors.items():
        ADAPTER.report_derivatives(name, tensor)
    examples = [_example(value) if at in form.numbers.values() else value for at, value in enumerate(values)]
    layouts = {
        name: Layout(real_element(name, ADAPTER.element_of(name, tensor)), tuple(map(_example, tensor.shape)))
        for name, tensor in tensors.items()
    }
    code, launch = form.plan(examples, layouts, HOST)
    kernel, numbers = code.header, {name: values[at] for name, at in form.numbers.items()}
    size_of, first = _Sizes(form, kernel, launch, tensors, numbers), next(iter(tensors.values()))
    outputs = {
        array.name: first.new_empty([*map(size_of, array.shape)], dtype=ADAPTER.dtypes[array.element])
        for array in kernel.arrays
        if array.access == "out" and array.name not in tensors
    }
    written = {array.name: tensors.pop(array.name) for array in form.arrays if array.is_written} | outputs
    integers = {
        name: n for name, n in numbers.items() if isinstance(n, torch.SymInt) or (type(n) is int and abs(n) < 2**63)
    }
    floats = {name: float(n) for name, n in numbers.items() if isinstance(n, float | torch.SymFloat)}
    rest = (f"{name}={_spelled(n)}" for name, n in numbers.items() if name not in integers | floats)
    groups = tensors, written, integers, floats
    names = " ".join([*(name for group in groups for name in group), *rest])
    torch.ops.reducegen.launch.default(form.callee.key, names, *(list(group.values()) for group in groups))
    return tuple(outputs.values()) if len(outputs) > 1 else next(iter(outputs.values()), None)


def _example(number: Any) -> Any:
    return (
        example_of(number)
        if isinstance(number, torch.SymInt)
        else float(number)
        if isinstance(number, torch.SymFloat)
        else number
    )


def _spelled(value: object) -> str:
    return str(getattr(value, "__name__", value))


class _Sizes:
    """Each size in terms of torch's symbols. Where that is not plain arithmetic, the symbols are fixed instead."""

    def __init__(
        self, form: Form, kernel: Kernel, launch: Launch, tensors: Mapping[str, Any], numbers: Mapping[str, Any]
    ) -> None:
        self.launch, self.symbols = launch, [*(n for t in tensors.values() for n in t.shape), *numbers.values()]
        scalars = [each for each in (*kernel.parameters, *kernel.dimensions) if isinstance(each, Argument)]
        self.known: dict[Operand, Any] = {
            each.value: numbers[each.name] for each in scalars if each.name in numbers and each.value.type.is_integer
        }
        for source in size_sources(kernel, tensors, numbers):
            if source.formula is None:
                self.known[source.dimension.value] = tensors[source.array.name].shape[source.axis]
        for array in (array for array in kernel.arrays if array.name in tensors):
            for size, length in zip(array.shape, tensors[array.name].shape, strict=True):
                if isinstance(size, Const):  # perhaps a constant parameter, which this length has set
                    int(length)
        for name in numbers.keys() & form.callee.signature.generics:
            _fixed(numbers[name])
        self._run(kernel.prologue)

    def _run(self, prologue: Region) -> None:
        has_rest: dict[Operand, Any] = {}  # by remainder. In this form `ceil_div` comes out as one division.
        for op in prologue.ops:
            if isinstance(op, Compute) and not any(n.type.is_float for n in (*op.operands, *op.results)):
                function = (_SYMBOLIC_TESTS if op.results[0].type is BOOL else _SYMBOLIC).get(op.opcode)
                operands: list[Any] = [
                    int(n.number) if isinstance(n, Const) else self.known.get(n) for n in op.operands
                ]
                if function and all(isinstance(n, int | torch.SymInt) for n in operands):
                    self.known[op.results[0]] = function(*operands)
                    if op.opcode is Opcode.REM:
                        size, by = operands
                        has_rest[op.results[0]] = (size + by - 1) // by - size // by
                    elif op.opcode is Opcode.NE and op.operands[0] in has_rest and isinstance(op.operands[1], Const):
                        self.known |= {op.results[0]: has_rest[op.operands[0]]} if operands[1] == 0 else {}

    def __call__(self, size: Operand) -> Any:
        example = (size if isinstance(size, Const) else self.launch.values[size]).number
        if isinstance(size, Const) or (size in self.known and _example(self.known[size]) == example):
            return self.known.get(size, example)
        for symbol in self.symbols:
            _fixed(symbol)
        return example


def _fixed(number: object) -> object:
    return int(number) if isinstance(number, torch.SymInt) else number


def _launch(kernel: str, names: str, *groups: Sequence[Any]) -> None:
    if not (function := _IN_GRAPHS.get(kernel) or KERNELS.get(kernel)):
        hint = "compile the same source with the same options, and keep the kernel: `module.name`"
        raise LaunchError(f"this graph launches the kernel `{kernel}`, which this process does not have", hint=hint)
    values = [value for group in groups for value in group]
    listed = names.split()
    rest = {name: _read(text) for name, _, text in (each.partition("=") for each in listed[len(values) :])}
    function(**dict(zip(listed, values, strict=False)), **rest)


def _read(text: str) -> object:
    number = read_number(text)
    return text if number is None else number


LIBRARY.impl("launch", untraced(_launch), "CompositeExplicitAutograd")
LIBRARY.impl("launch", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("reducegen::launch", lambda *_: None, lib=LIBRARY)
