"""Matches a Python call to a kernel's signature, and infers its type and constant parameters."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from reducegen.errors import LaunchError, suggestion
from reducegen.ir.signature import Binding, Signature
from reducegen.ir.types import BOOL, F32, I32, I64, Scalar
from reducegen.runtime.binding.launch import Layout, scalar_of
from reducegen.runtime.binding.params import read_params


def name_arguments(signature: Signature, positional: int, keywords: Collection[str]) -> list[str]:
    """The name of each argument of a call, the positional ones first."""
    parameters = signature.parameters
    for name in set(keywords) - signature.names:
        raise LaunchError(f"`{signature.name}` has no argument `{name}`", hint=suggestion(name, signature.names))
    if positional > len(parameters):
        raise LaunchError(f"`{signature.name}` takes {len(parameters)} argument(s), not {positional}")
    inputs = [p for p in parameters if p.access != "out" and p.name not in keywords]
    names = [parameter.name for parameter in (inputs if positional == len(inputs) else parameters[:positional])]
    for name in set(names) & set(keywords):
        raise LaunchError(f"argument `{name}` is given twice")
    for parameter in inputs:
        if parameter.name not in names:
            raise LaunchError(f"`{signature.name}` lacks its argument `{parameter.name}`")
    return [*names, *keywords]


def bindings_for(
    signature: Signature, params: Mapping[str, Binding], layouts: Mapping[str, Layout], numbers: Mapping[str, object]
) -> dict[str, Binding]:
    """The type and constant parameters: as the call names them, else as `params` has them, else as inferred."""
    explicit = read_params({name: numbers[name] for name in signature.generics if name in numbers})
    bindings = _infer(signature, layouts, numbers) | dict(params) | explicit
    for name in signature.required:
        if name not in bindings:
            raise LaunchError(f"no argument of `{signature.name}` says what `{name}` is", hint=f"pass `{name}=`")
    return bindings


def _infer(signature: Signature, layouts: Mapping[str, Layout], numbers: Mapping[str, object]) -> dict[str, Binding]:
    """What the arguments say about the parameters. The first array to name one decides; failing that, a scalar."""
    inferred: dict[str, Binding] = {}
    for parameter in signature.parameters:
        if layout := layouts.get(parameter.name):
            inferred.setdefault(parameter.type_name, layout.element)
            for name, size in zip(parameter.dimension_names or (), layout.shape, strict=False):
                inferred.setdefault(name or "", size)
    for parameter in signature.parameters:
        number = numbers.get(parameter.name)
        if isinstance(number, np.generic):
            inferred.setdefault(parameter.type_name, scalar_of(number.dtype, parameter.name))
        elif isinstance(number, bool | float):
            inferred.setdefault(parameter.type_name, BOOL if isinstance(number, bool) else F32)
        elif isinstance(number, int):
            inferred.setdefault(parameter.type_name, integer_type(number))
    return {name: inferred[name] for name in signature.generics if name in inferred}


def integer_type(number: int) -> Scalar:
    return I32 if I32.lowest <= number <= I32.highest else I64
