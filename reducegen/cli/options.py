"""The options that the commands share."""

from __future__ import annotations

import functools
import inspect
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from reducegen.errors import Source
from reducegen.ir.ops import Strategy
from reducegen.module import Unit
from reducegen.passes import Options, Tune
from reducegen.pipeline import Compiled
from reducegen.runtime.devices import DeviceName, choose_target
from reducegen.runtime.params import read_params

File = Annotated[Path, typer.Argument(help="A .rk file.", show_default=False, readable=False)]
KernelName = Annotated[str | None, typer.Option("--kernel", help="Only this kernel.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@dataclass(frozen=True)
class Shared:
    arch: Annotated[
        str | None, typer.Option(help="The target floor. Else REDUCEGEN_ARCH, else the GPU present, else sm_80.")
    ] = None
    define: Annotated[
        list[str] | None, typer.Option("-D", metavar="NAME=VALUE", help="A type or constant parameter, such as T=f32.")
    ] = None
    strategy: Annotated[Strategy, typer.Option(help="Force the plain tree, or redux.")] = Strategy.AUTO
    tune: Annotated[Tune, typer.Option(help="What to choose recipes for.")] = Tune.THROUGHPUT
    fast_math: Annotated[bool, typer.Option("--fast-math", help="Allow fused multiply-adds and other orders.")] = False
    device: Annotated[DeviceName, typer.Option(help="Where to run: auto is the GPU if there is one.")] = DeviceName.AUTO

    def options(self) -> Options:
        return Options(choose_target(self.arch, self.device), self.strategy, self.tune, self.fast_math)

    def unit(self, file: Path) -> Unit:
        params = read_params(assignments(self.define))
        return Unit(Source.read(file), self.options(), params, self.device)


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the fields of `Shared` in place of the command's first parameter."""
    shared = inspect.signature(Shared, eval_str=True).parameters
    own = list(inspect.signature(command, eval_str=True).parameters.values())[1:]

    @functools.wraps(command, assigned=("__doc__",))
    def expanded(**given: Any) -> None:
        try:
            command(Shared(**{name: given.pop(name) for name in shared}), **given)
        except KeyboardInterrupt as interrupt:  # the CPU executor notes the loops that it was in
            note("\n".join(["reducegen: interrupted", *getattr(interrupt, "__notes__", ())]))
            raise typer.Exit(128 + signal.SIGINT) from None

    expanded.__dict__["__signature__"] = inspect.Signature([*own, *shared.values()])
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared.values())}
    return expanded


def assignments(texts: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or ():
        name, _, value = text.partition("=")
        if not (name and value):
            raise typer.BadParameter(f"expected NAME=VALUE, found `{text}`")
        if name in pairs:
            raise typer.BadParameter(f"`{name}` is given twice")
        pairs[name] = value
    return pairs


def selected_kernels(unit: Unit, only: str | None) -> list[Compiled]:
    """Like `Unit.kernels`, but says which it leaves out."""
    kernels = unit.kernels(only)
    for name in unit.open_kernels if only is None else ():
        missing = " ".join(
            f"-D {generic}=..." for generic in unit.signatures[name].required if generic not in unit.params
        )
        note(f"note: `{name}` is left out; it needs {missing}")
    return kernels


def note(text: str) -> None:
    print(text, file=sys.stderr)
