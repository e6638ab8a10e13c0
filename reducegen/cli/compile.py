from __future__ import annotations

from argparse import ArgumentParser
from enum import StrEnum, auto
from pathlib import Path

from reducegen import pipeline
from reducegen.cli.fatbin import fat_binary, for_first_arch
from reducegen.cli.files import STANDARD_OUTPUT, check_outputs, output_path, write_files
from reducegen.cli.options import (
    Shared,
    declare_source,
    note_left_out,
    one_of,
    selected_kernels,
    source_files,
)


class Output(StrEnum):
    IR = auto()
    LLVM = auto()
    PTX = auto()
    CUBIN = auto()
    FATBIN = auto()
    SASS = auto()
    ASM = auto()
    HSACO = auto()
    SPIRV = auto()
    CUDA = auto()


def declare(parser: ArgumentParser) -> None:
    declare_source(parser, several_archs=True)
    parser.add_argument(
        "-o", "--output", type=output_path, default=STANDARD_OUTPUT, help="Else, or with -, standard output."
    )
    parser.add_argument("--emit", **one_of(Output), help="What to write. Else the target's own code, such as PTX.")


def command(shared: Shared, file: Path, names: list[str], archs: list[str], output: Path, emit: Output | None) -> None:
    """Write the target's code."""
    unit = for_first_arch(shared, archs, emit).unit(file)
    check_outputs([output], source_files(unit))
    if emit is Output.CUDA:
        code: str | bytes = unit.header(names).text
        note_left_out(unit, names)
    elif emit is Output.FATBIN:
        code = fat_binary(unit, names, archs)
    else:
        code = pipeline.emit(emit, selected_kernels(unit, names))
    write_files({output: code.encode() if isinstance(code, str) else code})
