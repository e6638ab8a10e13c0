"""The options that the commands share."""

from __future__ import annotations

import sys
from argparse import Action, ArgumentError, ArgumentParser, Namespace
from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import Any

from reducegen.cli.files import input_path
from reducegen.cli.kinds import naming_its_kind
from reducegen.errors import Source
from reducegen.ir.ops import Strategy
from reducegen.module import Unit
from reducegen.passes import Options, Tune
from reducegen.pipeline import Compiled
from reducegen.runtime.binding.params import read_params
from reducegen.runtime.devices import DeviceName, choose_target


class UsageError(Exception):
    """Arguments that parse, but make no sense."""


class Once(Action):
    """Stores an option's value. A second, different one is refused, since the first would be dropped in silence."""

    is_given = False

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: object, option: str | None = None) -> None:
        if option and self.is_given and (first := getattr(namespace, self.dest)) != value:
            raise ArgumentError(self, f"given as both `{first}` and `{value}`; run the command once for each")
        self.is_given = True
        setattr(namespace, self.dest, value)


@dataclass(frozen=True)
class Shared:
    arch: str | None
    define: list[str] | None
    strategy: Strategy
    tune: Tune
    fast_math: bool
    lineinfo: bool
    device: DeviceName

    @staticmethod
    def declare(parser: ArgumentParser, several_archs: bool = False) -> None:
        """With `several_archs`, the command gets them as `archs`, and `arch` is left open."""
        add = parser.add_argument_group("shared options").add_argument
        about_arch = "The target floor. Else REDUCEGEN_ARCH, else the GPU present, else sm_80."
        if several_archs:
            about_arch += " Repeat it for --emit fatbin."
            add("--arch", dest="archs", action="append", default=[], metavar="ARCH", help=about_arch)
            parser.set_defaults(arch=None)
        else:
            add("--arch", help=about_arch)
        add("-D", dest="define", action="append", metavar="NAME=VALUE", help="A type or constant, such as T=f32.")
        add("--strategy", **one_of(Strategy), default="auto", help="Force the plain tree, or redux.")
        add("--tune", **one_of(Tune), default="throughput", help="What to choose recipes for. Else throughput.")
        add("--fast-math", action="store_true", help="Allow fused multiply-adds and other orders.")
        add("--lineinfo", action="store_true", help="Tie the PTX to the source's lines, for NVIDIA's tools.")
        add("--device", **one_of(DeviceName), default="auto", help="Where to run: auto is the GPU if there is one.")

    @classmethod
    def gathered(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A command's arguments, with these under the one name `shared`."""
        own = {field.name: given.pop(field.name) for field in fields(cls) if field.name in given}
        return {**given, "shared": cls(**own)} if own else given

    def options(self) -> Options:
        target = choose_target(self.arch, self.device)
        return Options(target, self.strategy, self.tune, self.fast_math, lineinfo=self.lineinfo)

    def unit(self, file: Path) -> Unit:
        params, options = read_params(assignments(self.define)), self.options()
        with naming_its_kind(file, is_ptx=False):
            return Unit(Source.read(file), options, params, self.device)


def declare_source(
    parser: ArgumentParser, help: str = "A .rk file.", *, is_optional: bool = False, several_archs: bool = False
) -> None:
    """The file, which of its kernels, and how to compile them."""
    parser.add_argument("file", type=input_path, nargs="?" if is_optional else None, metavar="FILE", help=help)
    parser.add_argument(
        "--kernel", dest="names", action="append", default=[], metavar="NAME", help="Only the kernels named so."
    )
    Shared.declare(parser, several_archs)


def declare_pairs(parser: ArgumentParser, help: str = "Dimensions, scalars or inputs: n=1000 x=in.npy") -> None:
    parser.add_argument("arguments", nargs="*", default=[], metavar="NAME=VALUE", help=help)


def declare_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", dest="as_json", action="store_true", help="Print JSON.")


def one_of(choices: type[StrEnum]) -> dict[str, Any]:
    """Leaves an unknown word as it is, so that argparse lists the choices."""
    members = {member.value: member for member in choices}
    return {"type": lambda text: members.get(text, text), "choices": list(members)}


def assignments(texts: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or ():
        name, _, value = text.partition("=")
        if not (name and value):
            raise UsageError(f"expected NAME=VALUE, found `{text}`")
        if name in pairs:
            raise UsageError(f"`{name}` is given twice")
        pairs[name] = value
    return pairs


def selected_kernels(unit: Unit, names: list[str]) -> list[Compiled]:
    """Each kernel that is named. With no name, all that need no more parameters, and a note for each other one."""
    if names:
        return [compiled for name in dict.fromkeys(names) for compiled in unit.kernels(name)]
    kernels = unit.kernels()
    note_left_out(unit, names)
    return kernels


def note_left_out(unit: Unit, names: list[str]) -> None:
    for name in () if names else unit.open_kernels:
        missing = " ".join(
            f"-D {generic}=..." for generic in unit.signatures[name].required if generic not in unit.params
        )
        note(f"note: `{name}` is left out; it needs {missing}")


def source_files(unit: Unit) -> list[tuple[Path, str]]:
    """The file and all that it imports, each with what it is."""
    imported = [(Path(source.name), "a file that the source imports") for source in unit.imports]
    return [*imported, (Path(unit.source.name), "the source file")]


def note(text: str) -> None:
    print(text, file=sys.stderr)
