"""The library's entry point: a compiled file."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from enum import StrEnum
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from reducegen.errors import CompileError, ErrorList, LaunchError, Source, suggestion
from reducegen.explanation import explain
from reducegen.ir.ops import Strategy
from reducegen.ir.signature import Binding
from reducegen.passes import Options, Tune
from reducegen.pipeline import Compiled, compile_kernel, emit, read_program
from reducegen.progress import Tell, tell_nobody
from reducegen.runtime.devices import Device, DeviceName, choose_target, open_device
from reducegen.runtime.params import read_params

if TYPE_CHECKING:
    from reducegen.proof.report import Report
    from reducegen.runtime.call import KernelFunction

Choice = TypeVar("Choice", bound=StrEnum)


def compile(
    source: str | os.PathLike[str],
    arch: str | None = None,
    *,
    device: str = "auto",
    params: Mapping[str, object] | None = None,
    strategy: str = "auto",
    tune: str = "throughput",
    fast_math: bool = False,
) -> Module:
    """Compiles .rk text (a `str`) or a file (a `Path`). It needs no GPU, driver or toolkit.

    A kernel with a type or constant parameter that `params` leaves open is compiled at its first call.
    """
    return Module(open_unit(source, arch, device, params, strategy, tune, fast_math))


def open_unit(
    source: str | os.PathLike[str],
    arch: str | None,
    device: str,
    params: Mapping[str, object] | None = None,
    strategy: str = "auto",
    tune: str = "throughput",
    fast_math: bool = False,
) -> Unit:
    device_name = _option(DeviceName, "device", device)
    target = choose_target(arch, device_name)
    options = Options(target, _option(Strategy, "strategy", strategy), _option(Tune, "tune", tune), fast_math)
    return Unit(_read(source), options, read_params(params or {}), device_name)


class Unit:
    """A file's kernels under one set of options. `Module` is its public face, and the commands use it directly."""

    def __init__(self, source: Source, options: Options, params: Mapping[str, Binding], device: DeviceName) -> None:
        self.source, self.options, self.params, self.device_name = source, options, params, device
        self.program = read_program(source, options)
        self.signatures = {name: self.program.signature(name) for name in self.program.kernels}
        self._compiled: dict[tuple[str, str], Compiled] = {}
        if not self.signatures:
            raise CompileError(f"{source.name} defines no kernel")
        generics = {name for signature in self.signatures.values() for name in signature.generics}
        for name in params.keys() - generics:
            raise CompileError(f"no kernel has a type or constant parameter `{name}`", hint=suggestion(name, generics))

    @cached_property
    def device(self) -> Device:
        return open_device(self.device_name, self.options.target)

    @property
    def open_kernels(self) -> list[str]:
        """Those that still lack a parameter."""
        return [
            name for name, signature in self.signatures.items() if not self.params.keys() >= set(signature.required)
        ]

    @property
    def compiled(self) -> list[Compiled]:
        """Each version of each kernel so far."""
        return list(self._compiled.values())

    def specialise(self, name: str, bindings: Mapping[str, Binding]) -> Compiled:
        # By repr, which tells 1 from True and 0.0 from -0.0.
        key = name, repr([bindings.get(generic) for generic in self.signatures[name].generics])
        if key not in self._compiled:
            self._compiled[key] = compile_kernel(self.program, name, bindings, self.options)
        return self._compiled[key]

    def kernels(self, only: str | None = None) -> list[Compiled]:
        """The kernel named, or all that need no more parameters. If there is none, the error says what is lacking."""
        if only is not None and only not in self.signatures:
            raise CompileError(self.no_such_kernel(only))
        still_open = set(self.open_kernels)
        closed = [name for name in self.signatures if name not in still_open]
        kernels = []
        with ErrorList() as errors:
            for name in [only] if only else closed or list(self.signatures)[:1]:
                with errors.going_on():
                    kernels.append(self.specialise(name, self.params))
        return kernels

    def no_such_kernel(self, name: str) -> str:
        return f"{self.source.name} has no kernel `{name}`; it has {', '.join(self.signatures)}"

    def prove(
        self, only: str | None = None, ptx: Source | None = None, *, results: bool = True, tell: Tell = tell_nobody
    ) -> Report:
        """With `results=False`, the path proof alone, which is much quicker."""
        from reducegen.proof.paths import prove_plans
        from reducegen.ptx import parse_ptx

        kernels = self.kernels(only)
        if self.options.target.backend != "nvptx":
            from reducegen.proof.vendors import prove_vendor

            sites = {compiled.written.symbol: compiled.sites for compiled in kernels}
            return prove_vendor(emit(None, kernels), self.options.target, sites, ptx, results)
        code = parse_ptx(ptx or Source(f"the PTX of {self.source.name}", str(emit("ptx", kernels))), tell)
        plans = {compiled.written.symbol: compiled.sites for compiled in kernels}
        report = prove_plans(code, self.options.target.name, plans, is_own=ptx is None)
        if results:
            from reducegen.proof.results.kernel import prove_results

            written = {compiled.written.symbol: compiled.written for compiled in kernels}
            for entry in report.kernels:
                kernel = written[entry.name]
                report.assume(prove_results(entry, code, kernel, plans[entry.name], self.options.fast_math, tell))
        return report

    def function(self, name: str, params: Mapping[str, Binding] | None = None) -> KernelFunction:
        from reducegen.runtime.call import KernelFunction

        params = {**self.params, **(params or {})}
        return KernelFunction(self.signatures[name], params, partial(self.specialise, name), lambda: self.device)


class _UnknownKernel(LaunchError, AttributeError, KeyError):
    """Fits both ways of asking for a kernel, so that `hasattr` works."""


class Module:
    """A compiled file. Each kernel is `module.name` and `module["name"]`."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._functions: dict[str, KernelFunction] = {}
        if len(unit.open_kernels) < len(unit.signatures):
            unit.kernels()

    def __repr__(self) -> str:
        return f"<reducegen.Module for {self._unit.options.target.name}: {', '.join(self._unit.signatures)}>"

    def __getitem__(self, name: str) -> KernelFunction:
        if name not in self._functions:
            if name not in self._unit.signatures:
                raise _UnknownKernel(self._unit.no_such_kernel(name))
            self._functions[name] = self._unit.function(name)
        return self._functions[name]

    def __getattr__(self, name: str) -> KernelFunction:
        if name == "_unit":  # an instance that is being copied has none yet
            raise AttributeError(name)
        function = self.__dict__[name] = self[name]
        return function

    def __contains__(self, name: object) -> bool:
        return name in self._unit.signatures

    @cached_property
    def ptx(self) -> str:
        return str(emit("ptx", self._unit.kernels()))

    @cached_property
    def llvm_ir(self) -> str:
        return str(emit("llvm", self._unit.kernels()))

    def explain(self) -> list[dict[str, Any]]:
        """For each collective: its place, the recipe chosen, why, the others, and what other floors would choose."""
        return [entry for compiled in self._unit.kernels() for entry in explain(compiled)]

    def prove(self, *, strict: bool = False, results: bool = True) -> Report:
        """Checks the emitted code against the source. `.ok` is the verdict, and `.all_problems` says why not.

        `.results` says of each collective whether its result is proved, refuted or unknown; with `strict`, an unknown
        one is a problem too. `results=False` checks only which instructions are there.
        """
        if strict and not results:
            raise CompileError("`strict` asks for result proofs, which `results=False` leaves out")
        report = self._unit.prove(results=results)
        if strict:
            report.require_proofs()
        return report


def _read(source: object) -> Source:
    if isinstance(source, os.PathLike):
        return Source.read(Path(source))
    if not isinstance(source, str):
        raise CompileError(f"the source must be a str of .rk text or a Path, not a {type(source).__name__}")
    if source.endswith(".rk") and "{" not in source:
        raise CompileError(f"`{source}` looks like a file name, but a str is source text", hint="pass `Path(...)`")
    return Source("<source>", io.StringIO(source.removeprefix("\ufeff"), newline=None).read())


def _option(choices: type[Choice], name: str, value: str) -> Choice:
    if value not in tuple(choices):
        raise CompileError(f"unknown {name} `{value}`", hint="the choices are " + ", ".join(choices))
    return choices(value)
