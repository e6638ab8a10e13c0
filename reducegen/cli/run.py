from __future__ import annotations

import signal
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path

from reducegen.cli.files import check_outputs, is_standard_output, write_files
from reducegen.cli.options import (
    Shared,
    UsageError,
    assignments,
    declare_pairs,
    declare_source,
    note,
    source_files,
)
from reducegen.errors import LaunchError
from reducegen.ir.ops import Assert, Print, walk
from reducegen.runtime.devices import Simulator


def declare(parser: ArgumentParser) -> None:
    declare_source(parser)
    declare_pairs(parser, "Arrays and scalars: x=in.npy eps=1e-5 y=out.npy")


def command(shared: Shared, file: Path, names: list[str], arguments: list[str]) -> None:
    """Run a kernel on .npy files. An output with no file named is printed; an inout file is updated."""
    from reducegen.cli.data import as_npy, read_arguments, refuse_unknown

    if len(set(names)) > 1:
        raise UsageError("`run` runs one kernel, but --kernel names several")
    pairs, unit = assignments(arguments), shared.unit(file)
    if not names and len(unit.signatures) > 1:
        raise LaunchError(f"{file} has several kernels", hint="name one with --kernel: " + ", ".join(unit.signatures))
    name = next(iter(names or unit.signatures))
    if name not in unit.signatures:
        raise LaunchError(unit.no_such_kernel(name))
    if name not in unit.open_kernels:
        unit.kernels(name)  # errors in the source come before those in the arguments
    signature = unit.signatures[name]
    refuse_unknown([signature], pairs)
    given = read_arguments(signature, pairs, unit.params)
    inputs = [(path, f"the input `{array}`") for array, path in given.origins.items()]
    check_outputs(given.destinations.values(), inputs + source_files(unit))
    screen = sys.stderr if any(map(is_standard_output, given.destinations.values())) else sys.stdout
    on_gpu = not isinstance(unit.device, Simulator)
    with _ended_by_interrupt() if on_gpu else nullcontext(), redirect_stdout(screen):
        returned = unit.function(name)(**given.arrays, **given.numbers)
    results = [parameter.name for parameter in signature.parameters if parameter.access == "out"]
    outputs = dict(zip(results, returned if len(results) > 1 else [returned], strict=False))
    write_files({path: as_npy((given.arrays | outputs)[array]) for array, path in given.destinations.items()})
    note(f"ran {name} for {unit.options.target.name} on {unit.device.description}")
    ops = [op for compiled in unit.compiled for op in walk(compiled.written.body)] if on_gpu else []
    if any(isinstance(op, Print) for op in ops):
        note("note: `print` shows nothing on this device; use `--device cpu`")
    if unit.options.target.backend == "spirv" and any(isinstance(op, Assert) for op in ops):
        note("note: `assert` checks nothing on this device; use `--device cpu`")
    for array, data in outputs.items():
        if array not in given.destinations:
            print(f"{array} = {data}", file=screen)


@contextmanager
def _ended_by_interrupt() -> Iterator[None]:
    """Python cannot raise `KeyboardInterrupt` while a driver waits for a kernel, so Ctrl-C ends the process."""
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
