"""The `reducegen` command. Each subcommand is a module here, and imports what is slow to load only when it runs."""

from __future__ import annotations

import io
import os
import sys
from typing import Annotated

import typer

from reducegen.cli import bench, check, compile, explain, prove, run, targets
from reducegen.cli.output import report
from reducegen.errors import Error

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True, rich_markup_mode=None)
for _module in (compile, explain, prove, run, check, bench, targets):
    app.command(_module.__name__.rpartition(".")[2])(_module.command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("reducegen", version("reducegen"))
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """A GPU compiler that specialises in reductions."""


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 on success, 1 on bad input or a failed claim, and 2 on bad usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a path or a label may hold what the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(arguments, prog_name="reducegen")
        finally:
            sys.stdout.flush()
    except Error as error:
        sys.exit(report(error))
    except MemoryError:
        sys.exit("reducegen: error: out of memory")
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python reports it again as it exits
        sys.exit(1 if isinstance(error, BrokenPipeError) else f"reducegen: error: {error}")
