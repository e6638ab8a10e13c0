"""The library's entry point: a compiled file."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from reducegen.errors import LaunchError
from reducegen.explanation import explain
from reducegen.runtime.code import prove
from reducegen.tracing import register, untraced, untraced_lookup
from reducegen.unit import Unit, open_unit

if TYPE_CHECKING:
    from reducegen.export.header import Header
    from reducegen.proof.report import Report
    from reducegen.runtime.call import KernelFunction

__all__ = ["Module", "Unit", "compile", "open_unit"]

# A kernel with one of these names is reached as `module["name"]`. Any other member gives way to a kernel.
_FIXED_MEMBERS = ("ptx", "llvm_ir", "explain", "prove")


@untraced
def compile(
    source: str | os.PathLike[str],
    arch: str | None = None,
    *,
    device: str = "auto",
    params: Mapping[str, object] | None = None,
    strategy: str = "auto",
    tune: str = "throughput",
    fast_math: bool = False,
    lineinfo: bool = False,
) -> Module:
    """Compiles .rk text (a `str`) or a file (a `Path`). It needs no GPU, driver or toolkit.

    A kernel with a type or constant parameter that `params` leaves open is compiled at its first call.
    """
    return Module(open_unit(source, arch, device, params, strategy, tune, fast_math, lineinfo))


class _UnknownKernel(LaunchError, AttributeError, KeyError):
    """Fits both ways of asking for a kernel, so that `hasattr` works."""


class Module:
    """A compiled file. Each kernel is `module["name"]`, and also `module.name`."""

    def __init__(self, unit: Unit) -> None:
        self._unit, self._key = unit, register(self)
        self._functions: dict[str, KernelFunction] = {}
        if len(unit.open_kernels) < len(unit.signatures):
            unit.codes()
        for name in unit.signatures.keys() & vars(Module).keys():
            if name in ("explain", "prove"):
                self.__dict__[name] = _MethodOrKernel(getattr(self, name), self[name])
            elif name not in _FIXED_MEMBERS and not name.startswith("_"):
                self.__dict__[name] = self[name]

    def __repr__(self) -> str:
        return f"<reducegen.Module for {self._unit.options.target.name}: {', '.join(self._unit.signatures)}>"

    @untraced_lookup
    def __getitem__(self, name: str) -> KernelFunction:
        if name not in self._functions:
            if name not in self._unit.signatures:
                raise _UnknownKernel(self._unit.no_such_kernel(name))
            self._functions[name] = self._unit.function(name)
        return self._functions[name]

    @untraced_lookup
    def __getattr__(self, name: str) -> KernelFunction:
        if name == "_unit":  # an instance that is being copied has none yet
            raise AttributeError(name)
        function = self.__dict__[name] = self[name]
        return function

    def __contains__(self, name: object) -> bool:
        return name in self._unit.signatures

    @cached_property
    @untraced
    def ptx(self) -> str:
        return str(self._unit.emit("ptx"))

    @cached_property
    @untraced
    def llvm_ir(self) -> str:
        return str(self._unit.emit("llvm"))

    @cached_property
    @untraced
    def asm(self) -> str:
        """AMD's assembly, or SPIR-V's."""
        return str(self._unit.emit("asm"))

    @cached_property
    @untraced
    def hsaco(self) -> bytes:
        """AMD's code object. It needs a linker."""
        return self._binary("hsaco")

    @cached_property
    @untraced
    def spirv(self) -> bytes:
        return self._binary("spirv")

    @cached_property
    def cuda(self) -> str:
        """A CUDA C++ header with each `export fn`, and each kernel with its launcher. It serves every NVIDIA floor."""
        return self._header.text

    @untraced
    def numba(self, name: str) -> Any:
        """An `export fn`, as a function that a Numba kernel can call."""
        from reducegen.export.numba import numba_function

        return numba_function(self._header, name)

    @cached_property
    @untraced
    def _header(self) -> Header:
        return self._unit.header()

    @untraced
    def explain(self) -> list[dict[str, Any]]:
        """For each collective: its place, the recipe chosen, why, the others, and what other floors would choose."""
        return [entry for compiled in self._unit.kernels() for entry in explain(compiled)]

    @untraced
    def prove(self, *, strict: bool = False, results: bool = True) -> Report:
        """Checks the emitted code against the source. `.ok` is the verdict, and `.all_problems` says why not.

        `.results` says of each collective whether its result is proved, refuted or unknown; with `strict`, an unknown
        one is a problem too. `results=False` checks only which instructions are there.
        """
        ptx = str(self._unit.emit("ptx")) if self._unit.options.target.backend == "nvptx" else None
        return prove(self._unit.kernels(), ptx, strict=strict, results=results)

    def _binary(self, kind: str) -> bytes:
        code = self._unit.emit(kind)
        assert isinstance(code, bytes)
        return code


class _MethodOrKernel:
    """The methods take no array, so a call that has one is the kernel's."""

    def __init__(self, method: Callable[..., Any], kernel: KernelFunction) -> None:
        self._method, self._kernel, self.specialise = method, kernel, kernel.specialise

    def __call__(self, /, *positional: object, **keywords: object) -> Any:
        is_kernel = positional or keywords.keys() - {"strict", "results"}
        return (self._kernel if is_kernel else self._method)(*positional, **keywords)
