"""The `reducegen` command. Each subcommand is a module here, with `declare` for its arguments and `command` to run.

Start-up is most of a small compile. So this uses argparse, and a module imports what is slow to load only when it runs.
"""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
from argparse import ArgumentParser
from importlib import import_module
from types import ModuleType

from reducegen.cli.options import Once, Shared, UsageError, note
from reducegen.cli.output import printing_warnings, report
from reducegen.errors import Error

_COMMANDS = ("compile", "header", "explain", "prove", "run", "check", "bench", "targets")


def start() -> None:
    """The process's entry point."""
    gc.set_threshold(100_000)  # a compile makes little garbage
    try:
        main(sys.argv[1:])
    finally:
        gc.freeze()  # spares the collections at exit


def main(arguments: list[str]) -> None:
    """Exits with 0 on success, 1 on bad input or a failed claim, and 2 on bad usage."""
    if sys.stdout is None:
        sys.exit("reducegen: error: standard output is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a path or a label may hold what the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            sys.exit(_run(*arguments) if arguments and arguments[0] in _COMMANDS else _overview(arguments))
        finally:
            sys.stdout.flush()
    except Error as error:
        sys.exit(report(error))
    except KeyboardInterrupt as interrupt:  # the CPU executor notes the loops that it was in
        note("\n".join(["reducegen: interrupted", *getattr(interrupt, "__notes__", ())]))
        sys.exit(128 + signal.SIGINT)
    except MemoryError:
        sys.exit("reducegen: error: out of memory")
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python reports it again as it exits
        sys.exit(1 if isinstance(error, BrokenPipeError) else f"reducegen: error: {error}")


def _module(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


def _run(name: str, *arguments: str) -> int:
    module = _module(name)
    parser = ArgumentParser(f"reducegen {name}", description=module.command.__doc__, allow_abbrev=False)
    parser.register("action", None, Once)
    module.declare(parser)
    try:
        with printing_warnings():
            return module.command(**Shared.gathered(vars(parser.parse_intermixed_args(arguments)))) or 0
    except UsageError as error:
        parser.error(str(error))


def _overview(arguments: list[str]) -> int:
    parser = ArgumentParser("reducegen", description="A GPU compiler that specialises in reductions.")
    parser.add_argument("--version", action="store_true", help="Print the version.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in _COMMANDS:
        commands.add_parser(name, help=_module(name).command.__doc__)
    if not parser.parse_args(arguments).version:
        parser.print_help(sys.stderr)
        return 2
    from importlib.metadata import version

    print("reducegen", version("reducegen"))
    return 0
