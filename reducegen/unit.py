"""A file's kernels under one set of options, compiled when they are needed and kept on disk."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from reducegen import pipeline
from reducegen.errors import CompileError, ErrorList, Source, suggestion
from reducegen.ir.ops import Strategy
from reducegen.ir.signature import Binding
from reducegen.passes import Options, Tune
from reducegen.pipeline import Compiled
from reducegen.progress import Tell, tell_nobody
from reducegen.runtime.binding.params import read_params
from reducegen.runtime.code import Code, prove
from reducegen.runtime.cuda import open_gpu
from reducegen.runtime.devices import Device, DeviceName, choose_target, named_arch, open_device
from reducegen.stored import StoredProgram

if TYPE_CHECKING:
    from reducegen.export.header import Header
    from reducegen.frontend.program import Program
    from reducegen.proof.report import Report
    from reducegen.runtime.call import KernelFunction

Choice = TypeVar("Choice", bound=StrEnum)


def open_unit(
    source: str | os.PathLike[str],
    arch: str | None,
    device: str,
    params: Mapping[str, object] | None = None,
    strategy: str = "auto",
    tune: str = "throughput",
    fast_math: bool = False,
    lineinfo: bool = False,
) -> Unit:
    device_name = _option(DeviceName, "device", device)
    target = choose_target(arch, device_name)
    options = Options(target, _option(Strategy, "strategy", strategy), _option(Tune, "tune", tune), fast_math)
    options = replace(options, lineinfo=lineinfo)
    return Unit(_read(source), options, read_params(params or {}), device_name, follows_gpu=not named_arch(arch))


class Unit:
    """`Module` is its public face, and the commands use it directly."""

    def __init__(
        self,
        source: Source,
        options: Options,
        params: Mapping[str, Binding],
        device: DeviceName,
        follows_gpu: bool = False,
    ) -> None:
        """With `follows_gpu`, arrays on a GPU get code for that GPU's own floor, whatever the options' target is."""
        self.source, self.options, self.params, self.device_name = source, options, params, device
        self._stored = StoredProgram(source, options)
        self.signatures = self._stored.signatures
        self._follows_gpu = follows_gpu and options.target.backend == "nvptx"
        self._by_target = {options.target: self._stored}
        self._codes: dict[tuple[str, str, str], Code] = {}
        if not self.signatures and not self._stored.exports:
            raise CompileError(f"{source.name} defines no kernel")
        generics = {name for signature in self.signatures.values() for name in signature.generics}
        generics.update(*self._stored.exports.values())
        for name in params.keys() - generics:
            raise CompileError(f"no kernel has a type or constant parameter `{name}`", hint=suggestion(name, generics))

    @property
    def program(self) -> Program:
        return self._stored.program

    @property
    def imports(self) -> Sequence[Source]:
        return self._stored.imports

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
        """Each kernel so far, for each of its bindings."""
        return [code.compiled for code in self._codes.values()]

    def code(self, name: str, bindings: Mapping[str, Binding], ordinal: int = -1) -> Code:
        """For arrays on the GPU with that ordinal, or else on the host."""
        target = self.options.target
        if self._follows_gpu and ordinal >= 0:
            target = open_gpu(ordinal).target
        # By repr, which tells 1 from True and 0.0 from -0.0.
        key = target.name, name, repr([bindings.get(generic) for generic in self.signatures[name].generics])
        if key not in self._codes:
            if target not in self._by_target:
                self._by_target[target] = self._stored.under(replace(self.options, target=target))
            stored = self._by_target[target]
            code = Code(partial(stored.compile, name, bindings), stored.options, partial(stored.keep, key))
            code.header  # noqa: B018 (it reports the kernel's errors)
            self._codes.setdefault(key, code)
        return self._codes[key]

    def codes(self, only: str | None = None) -> list[Code]:
        """The kernel named, or all that need no more parameters. If there is none, the error says what is lacking."""
        if not self.signatures:
            hint = "its exported functions go into a header: `--emit cuda`, or `module.cuda`"
            raise CompileError(f"{self.source.name} defines no kernel", hint=hint)
        if only is not None and only not in self.signatures:
            raise CompileError(self.no_such_kernel(only))
        still_open = set(self.open_kernels)
        closed = [name for name in self.signatures if name not in still_open]
        codes = []
        with ErrorList() as errors:
            for name in [only] if only else closed or list(self.signatures)[:1]:
                with errors.going_on():
                    codes.append(self.code(name, self.params))
        return codes

    def kernels(self, only: str | None = None) -> list[Compiled]:
        return [code.compiled for code in self.codes(only)]

    def emit(self, kind: str) -> str | bytes:
        """`kernels` as one module, as `--emit` gives it."""
        self.codes()
        key = kind, repr(sorted(self.params.items()))
        return self._stored.keep(key, "module", lambda: pipeline.emit(kind, self.kernels()))

    def header(self, names: Sequence[str] = ()) -> Header:
        """With the kernels named, or all that need no more parameters."""
        if (target := self.options.target).backend != "nvptx":
            raise CompileError(f"a CUDA header cannot serve {target.name}", hint="choose an NVIDIA target")
        if self.options.lineinfo:
            raise CompileError("a CUDA header has no `.rk` lines", hint="give nvcc `-lineinfo`, for the header's own")
        for name in set(names) - self.signatures.keys():
            raise CompileError(self.no_such_kernel(name))
        closed = [name for name in self.signatures if name not in self.open_kernels]
        lacking = [] if self._stored.exports else list(self.signatures)[:1]  # whose error says what it needs
        return self._stored.header(self.params, list(dict.fromkeys(names)) or closed or lacking)

    def no_such_kernel(self, name: str) -> str:
        return f"{self.source.name} has no kernel `{name}`; it has {', '.join(self.signatures)}"

    def prove(
        self, only: str | None = None, ptx: Source | None = None, *, results: bool = True, tell: Tell = tell_nobody
    ) -> Report:
        """With `results=False`, the path proof alone, which is much quicker."""
        return prove(self.kernels(only), given=ptx, results=results, tell=tell)

    def function(self, name: str, params: Mapping[str, Binding] | None = None) -> KernelFunction:
        from reducegen.runtime.call import KernelFunction
        from reducegen.runtime.form import Callee

        params = {**self.params, **(params or {})}
        texts = [source.text for source in (self.source, *self.imports)]
        texts += ["lineinfo"] * self.options.lineinfo
        floor = None if self._follows_gpu else self.options.target.name
        settings = self.options.strategy, self.options.tune, self.options.fast_math, self.device_name, floor, params
        key = f"{name} {hashlib.sha256(repr((texts, settings)).encode()).hexdigest()[:16]}"
        callee = Callee(self.signatures[name], params, partial(self.code, name), lambda: self.device, key)
        return KernelFunction(callee)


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
