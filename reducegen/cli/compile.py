from __future__ import annotations

import sys
from argparse import ArgumentParser
from enum import StrEnum, auto
from pathlib import Path

from reducegen import pipeline
from reducegen.cli.options import (
    Shared,
    declare_source,
    one_of,
    selected_kernels,
)
from reducegen.cli.output import check_outputs, write_files
from reducegen.errors import Error


class Output(StrEnum):
    IR = auto()
    LLVM = auto()
    PTX = auto()
    CUBIN = auto()
    SASS = auto()
    ASM = auto()
    HSACO = auto()
    SPIRV = auto()


def declare(parser: ArgumentParser) -> None:
    declare_source(parser)
    parser.add_argument("-o", "--output", type=Path, help="Else standard output.")
    parser.add_argument("--emit", **one_of(Output), help="What to write. Else the target's own code, such as PTX.")


def command(shared: Shared, file: Path, kernel: str | None, output: Path | None, emit: Output | None) -> None:
    """Write the target's code."""
    check_outputs([output] if output else [], file)
    code = pipeline.emit(emit, selected_kernels(shared.unit(file), kernel))
    if output:
        write_files({output: code.encode() if isinstance(code, str) else code})
    elif isinstance(code, str):
        sys.stdout.write(code)
    elif sys.stdout.isatty():
        raise Error("this output is binary", hint="name a file with `-o`")
    else:
        sys.stdout.buffer.write(code)
