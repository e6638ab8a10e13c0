"""The way from source to code, one kernel at a time."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from reducegen import backends, passes
from reducegen.errors import CompileError, Source
from reducegen.ir.ops import Assumptions, Kernel
from reducegen.ir.plan import Site
from reducegen.ir.printer import print_kernel
from reducegen.ir.signature import Binding
from reducegen.passes import Options

if TYPE_CHECKING:
    from reducegen.frontend.program import Program

_NOTHING = Assumptions()


@dataclass(frozen=True, eq=False)
class Compiled:
    """A kernel for one target, with its type and constant parameters fixed."""

    written: Kernel  # with its collectives
    lowered: Kernel  # the one program that the back ends spell, the `cpu` device runs and the proofs are held to
    sites: tuple[Site, ...]
    options: Options
    assumptions: Assumptions = _NOTHING  # that a call must meet


def read_program(source: Source, options: Options, read: Callable[[Path], Source] = Source.read) -> Program:
    from reducegen.frontend.program import Program  # a call that the disk cache serves never needs the parser

    with compiling(source):
        program = Program(source, options.target, read, lineinfo=options.lineinfo)
        program.check_functions()
    return program


def compile_kernel(program: Program, name: str, bindings: Mapping[str, Binding], options: Options) -> Compiled:
    with compiling(program.source):
        written = program.translate(name, bindings)
        return Compiled(written, *passes.lower(written, options), options)


def specialise(compiled: Compiled, assumptions: Assumptions) -> Compiled:
    """The version of a general kernel for the calls that meet the assumptions."""
    assert compiled.assumptions == _NOTHING, "it is specialised already"
    if assumptions == _NOTHING:
        return compiled
    with compiling(compiled.written.span.source):
        lowered, sites = passes.specialise(compiled.lowered, compiled.sites, assumptions)
    return replace(compiled, lowered=lowered, sites=sites, assumptions=assumptions)


def emit(kind: str | None, kernels: Sequence[Compiled]) -> backends.Code:
    """The kernels as one module. With no kind, the form that the target's driver loads."""
    options = kernels[0].options
    if kind == "ir":
        parts = [
            (f"// {stage}\n", getattr(compiled, stage)) for compiled in kernels for stage in ("written", "lowered")
        ]
        return "\n".join(heading + print_kernel(kernel) for heading, kernel in parts)
    lowered, kind = [compiled.lowered for compiled in kernels], kind or backends.default_kind(options.target)
    with compiling(lowered[0].span.source):
        return backends.emit(kind, lowered, options.target, options.fast_math, options.starts_early)


@contextmanager
def compiling(source: Source) -> Iterator[None]:
    """The cycle collector rests: it would find little in the IR, and one full pass with torch loaded takes 100 ms."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    except RecursionError:
        raise CompileError(f"{source.name} nests too deeply", hint="split long expressions with `let`") from None
    finally:
        if was_collecting:
            gc.enable()
