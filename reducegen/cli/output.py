"""What the commands write: errors, tables, JSON and files."""

from __future__ import annotations

import json
import os
import re
import stat
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from reducegen.errors import Error

_STYLES = {"error": "1;31", "note": "1;36", "hint": "1;32"}


def report(error: Error) -> str:
    """Each error in full, for standard error. Only a terminal gets colour, and not if NO_COLOR is set."""
    text = "\n\n".join(
        each.alone if each.span else f"reducegen: error: {each.alone}" for each in (error, *error.others)
    )
    if not sys.stderr.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    label = re.compile(r"^(?! *\d* \| )(.*?: )??(error|note|hint):", re.MULTILINE)
    text = label.sub(lambda found: f"{found[1] or ''}\x1b[{_STYLES[found[2]]}m{found[2]}:\x1b[0m", text)
    return re.sub(r"(?m)^( +\|\s+)(\^+)$", f"\\1\x1b[{_STYLES['error']}m\\2\x1b[0m", text)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Plain columns, never wrapped or cut, so that they read the same in a pipe."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))


def check_outputs(paths: Iterable[Path], source: Path) -> None:
    """Refuses, before the work starts, outputs that would overwrite the source or each other."""
    taken = {os.path.realpath(source): "the source file"}
    for path in paths:
        if (real := os.path.realpath(path)) in taken:
            raise Error(f"{path} is {taken[real]}, and would be lost")
        if real != os.devnull:
            taken[real] = "named for two outputs"


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Writes beside each file first, so that a failure leaves all of them as they were."""
    drafts: dict[Path, Path] = {}
    try:
        with ExitStack() as stack:
            for path, content in contents.items():
                mode = _mode(path)
                if mode is not None and not stat.S_ISREG(mode):  # a device or a pipe cannot be replaced
                    path.write_bytes(content)
                    continue
                if mode is not None:
                    path.open("ab").close()  # a rename would replace a read-only file too
                drafts[path] = draft = path.resolve().with_name(f".reducegen-{os.getpid()}-{len(drafts)}")
                stack.callback(draft.unlink, missing_ok=True)
                draft.write_bytes(content)
                if mode is not None:
                    draft.chmod(stat.S_IMODE(mode))
            for path, draft in drafts.items():
                draft.replace(path.resolve())
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def _mode(path: Path) -> int | None:
    try:
        return path.stat().st_mode
    except FileNotFoundError:
        return None
