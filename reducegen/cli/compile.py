from __future__ import annotations

import sys
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

from reducegen import pipeline
from reducegen.cli.options import File, KernelName, Shared, selected_kernels, with_shared_options
from reducegen.cli.output import write_files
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


@with_shared_options
def command(
    shared: Shared,
    file: File,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Else standard output.", readable=False)] = None,
    emit: Annotated[Output | None, typer.Option(help="What to write. Else the target's own code, such as PTX.")] = None,
    kernel: KernelName = None,
) -> None:
    """Write the target's code."""
    code = pipeline.emit(emit, selected_kernels(shared.unit(file), kernel))
    if output and output.exists() and output.samefile(file):
        raise Error(f"{output} is the source file, and would be lost")
    if output:
        write_files({output: code.encode() if isinstance(code, str) else code})
    elif isinstance(code, str):
        sys.stdout.write(code)
    elif sys.stdout.isatty():
        raise Error("this output is binary", hint="name a file with `-o`")
    else:
        sys.stdout.buffer.write(code)
