"""Reads the `name=value` arguments of a command: numbers, and arrays in .npy files."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from reducegen.cli.files import input_path, output_path
from reducegen.errors import LaunchError, suggestion
from reducegen.ir.signature import Binding, Signature
from reducegen.ir.types import BF16, F8E5M2, SCALARS, Scalar
from reducegen.runtime.binding.params import read_number
from reducegen.sim.scalars import DTYPES, Data

_SAVE = "write one array of numbers with `numpy.save`; .npz, pickled and text files are not read"
_E5M2_HEADER = b"{'descr': '<f1'"  # what NumPy writes for it, and cannot read


@dataclass
class Arguments:
    arrays: dict[str, Data] = field(default_factory=dict)
    numbers: dict[str, object] = field(default_factory=dict)
    destinations: dict[str, Path] = field(default_factory=dict)  # of the arrays that the kernel writes
    origins: dict[str, Path] = field(default_factory=dict)  # of those that it only reads


def read_arguments(signature: Signature, pairs: Mapping[str, str], params: Mapping[str, Binding]) -> Arguments:
    """Those of the pairs that this kernel has a use for."""
    arguments = Arguments()
    access = {p.name: p.access for p in signature.parameters if p.dimension_names is not None}
    types = {p.name: params.get(p.type_name) or SCALARS.get(p.type_name) for p in signature.parameters}
    for name, text in pairs.items():
        if name in access:
            if access[name] != "out":
                arguments.arrays[name] = _load(name, input_path(text), types[name])
            if access[name] == "in":
                arguments.origins[name] = input_path(text)
            else:
                arguments.destinations[name] = output_path(text)
        elif name in _names(signature):
            if (number := read_number(text)) is None:
                raise LaunchError(f"argument `{name}` must be a number, not `{text}`")
            arguments.numbers[name] = number
    return arguments


def refuse_unknown(signatures: Iterable[Signature], pairs: Mapping[str, str]) -> None:
    signatures = list(signatures)
    known = {name for signature in signatures for name in _names(signature)}
    for name in pairs.keys() - known:
        is_generic = any(name in signature.generics for signature in signatures)
        hint = f"write `-D {name}={pairs[name]}`" if is_generic else suggestion(name, known)
        raise LaunchError(
            f"there is no argument or dimension `{name}`", hint=hint or "there are " + ", ".join(sorted(known))
        )


def _names(signature: Signature) -> set[str]:
    return signature.names - set(signature.generics)


def _load(name: str, path: Path, declared: Binding | None) -> Data:
    def read(count: int) -> bytes:
        nonlocal declared
        if not (chunk := file.read(count)).startswith(_E5M2_HEADER):
            return chunk
        declared = F8E5M2
        return chunk.replace(b"<f1", b"|V1", 1)

    try:
        with path.open("rb") as file:
            # Given a real file, NumPy would seek, which a pipe cannot.
            data: Data = np.lib.format.read_array(SimpleNamespace(read=read), allow_pickle=False)
            goes_on = file.read(1)
    except OSError as error:
        raise LaunchError(f"cannot read {path} for `{name}`: {error.strerror or error}") from None
    except MemoryError as error:
        raise LaunchError(f"there is no room for {path}, for `{name}`: {error}") from None
    except Exception as error:  # NumPy's header parser raises many kinds
        raise LaunchError(f"{path}, for `{name}`, is not a whole .npy array: {error}", hint=_SAVE) from None
    if goes_on:
        raise LaunchError(f"{path}, for `{name}`, goes on after its first array", hint=_SAVE)
    if data.dtype == "V1":
        if not (isinstance(declared, Scalar) and declared.is_fp8):
            hint = "if they are FP8, declare that type, or give it as in `-D T=f8e4m3fn`"
            raise LaunchError(f"{path}, for `{name}`, holds bytes of a type that it does not name", hint=hint)
        return data.view(DTYPES[declared])
    return data.view(DTYPES[BF16]) if data.dtype == "V2" else data  # how NumPy saves bfloat16


def as_npy(data: Data) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, data.view("V1") if data.dtype == DTYPES[F8E5M2] else data, allow_pickle=False)
    return buffer.getvalue()
