"""The files that a command names. `-` is standard input or standard output, and no output may cost another file."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Hashable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from reducegen.errors import Error

STANDARD_INPUT, STANDARD_OUTPUT = Path("/dev/stdin"), Path("/dev/stdout")


def input_path(text: str) -> Path:
    return STANDARD_INPUT if text == "-" else Path(os.path.expanduser(text))  # shells leave a `~` after `=` alone


def output_path(text: str) -> Path:
    if text.endswith((os.sep, os.sep + os.curdir)):  # `Path` would drop that, and so name a file
        raise Error(f"cannot write {text}: that names a folder")
    return STANDARD_OUTPUT if text == "-" else input_path(text)


def is_standard_output(path: Path) -> bool:
    """By any name. If that is a file, the shell has it open, and may be appending to it."""
    with suppress(OSError):
        return path == STANDARD_OUTPUT or (path != Path(os.devnull) and _identity(path) == _inode(_standard_output()))
    return False


def check_outputs(paths: Iterable[Path], inputs: Iterable[tuple[Path, str]]) -> None:
    """Refuses, before the work starts, outputs that would overwrite an input or each other.

    Each input comes with what it is, as in "the source file".
    """
    taken = {_identity(path): what for path, what in inputs if os.path.isfile(path)}
    for path in paths:
        if (identity := _identity(path)) in taken:
            name = "standard output" if path == STANDARD_OUTPUT else path
            raise Error(f"{name} is {taken[identity]}, and would be lost")
        if os.path.realpath(path) != os.devnull:
            taken[identity] = "named for two outputs"


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Writes beside each file first, so that a failure leaves all of them as they were."""
    streamed = {path: content for path, content in contents.items() if is_standard_output(path)}
    if streamed and sys.stdout.isatty() and any(b"\0" in content for content in streamed.values()):
        raise Error("this output is binary, and standard output is a terminal", hint="name a file for it")
    drafts: dict[Path, Path] = {}
    try:
        with ExitStack() as stack:
            for path in (path for path in contents if path not in streamed):
                mode = _mode(path)
                if mode is not None and not stat.S_ISREG(mode):  # a device or a pipe cannot be replaced
                    path.write_bytes(contents[path])
                    continue
                if mode is not None:
                    path.open("ab").close()  # a rename would replace a read-only file too
                drafts[path] = draft = path.resolve().with_name(f".reducegen-{os.getpid()}-{len(drafts)}")
                stack.callback(draft.unlink, missing_ok=True)
                draft.write_bytes(contents[path])
                if mode is not None:
                    draft.chmod(stat.S_IMODE(mode))
            for path, draft in drafts.items():
                draft.replace(path.resolve())
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
    for content in streamed.values():
        sys.stdout.flush()
        sys.stdout.buffer.write(content)


def _identity(path: Path) -> Hashable:
    """The same for all the names of one file: through links, mounts, and a file system that ignores case."""
    with suppress(OSError):
        return _inode(_standard_output() if path == STANDARD_OUTPUT else path.stat())
    real = Path(os.path.realpath(path))
    with suppress(OSError):
        return _inode(real.parent.stat()), real.name
    return real


def _standard_output() -> os.stat_result:
    return os.fstat(sys.stdout.fileno())


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _mode(path: Path) -> int | None:
    try:
        return path.stat().st_mode
    except FileNotFoundError:
        return None
