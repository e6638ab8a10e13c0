"""An exported function as a Numba kernel calls it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from inspect import signature
from itertools import count
from typing import Any

from reducegen.backends.cuda_header.definitions import built, public_type
from reducegen.backends.cuda_header.text import digest
from reducegen.errors import CompileError, suggestion
from reducegen.export.header import Header
from reducegen.ir.exports import Export, Shape
from reducegen.ir.types import Scalar


def _scalars(shape: Shape) -> Iterator[Scalar]:
    if isinstance(shape, Scalar):
        yield shape
    else:
        yield from (scalar for part in shape for scalar in _scalars(part))


def numba_source(header: Header, name: str) -> tuple[str, str]:
    """A symbol and its CUDA source. Numba passes a tuple's scalars one by one, and a pointer for the result."""
    if name not in header.exports:
        raise CompileError(f"there is no `export fn {name}`", hint=suggestion(name, header.exports))
    export, symbol = header.exports[name], f"reducegen_{name}_{digest(header.text)}"
    shapes = tuple(shape for _, shape in export.parameters)
    scalars, names = list(_scalars(shapes)), (f"a{at}" for at in count())
    for scalar in _scalars((shapes, export.result)):
        if scalar.is_narrow_float:
            raise CompileError(f"Numba cannot pass {scalar} to or from `{name}`", export.kernel.span, hint="use f32")
    call = f"::{name}({', '.join(built(shape, names) for shape in shapes)})"
    result = f"{public_type(export.result)}* result" if export.result != () else "void*"
    listed = ", ".join([result, *(f"{public_type(scalar)} a{at}" for at, scalar in enumerate(scalars))])
    body = f"{'*result = ' * (export.result != ())}{call}; return 0;"
    return symbol, f'{header.text}\nextern "C" __device__ int {symbol}({listed}) {{ {body} }}\n'


def numba_function(header: Header, name: str) -> Any:
    symbol, source = numba_source(header, name)
    try:
        cuda, types = import_module("numba.cuda"), import_module("numba").types
    except ImportError:
        cuda = None
    if cuda is None or "link" not in signature(cuda.declare_device).parameters:  # as in the one that Numba comes with
        raise CompileError("`numba` needs NVIDIA's CUDA target for Numba", hint="install `numba-cuda`")

    def numba_type(shape: Shape) -> Any:
        if isinstance(shape, Scalar):
            return getattr(types, shape.dtype_name.replace("bool", "boolean"))
        return types.BaseTuple.from_types([*map(numba_type, shape)]) if shape else types.void

    export: Export = header.exports[name]
    return _declared(symbol, numba_type(export.result)(*(numba_type(shape) for _, shape in export.parameters)), source)


@cache
def _declared(symbol: str, types: Any, source: str) -> Any:
    """Once, since a kernel that links a source twice has its symbol twice."""
    cuda = import_module("numba.cuda")
    return cuda.declare_device(symbol, types, link=cuda.CUSource(source, name=f"{symbol}.cu"))
