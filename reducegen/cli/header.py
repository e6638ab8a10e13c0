from __future__ import annotations

from argparse import ArgumentParser
from pathlib import Path

from reducegen.cli.files import STANDARD_OUTPUT, check_outputs, output_path, write_files
from reducegen.cli.options import one_of
from reducegen.passes import Tune


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=output_path, default=STANDARD_OUTPUT, help="Else, or with -, standard output.")
    add(
        "--tune", dest="goal", **one_of(Tune), default="throughput", help="What to choose recipes for. Else throughput."
    )


def command(output: Path, goal: Tune) -> None:
    """Write a CUDA C++ header with every subgroup and block collective."""
    from reducegen.export.builtin import builtin_header

    check_outputs([output], [])
    write_files({output: builtin_header(goal).encode()})
