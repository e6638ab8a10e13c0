"""What the commands write: errors, warnings, tables and JSON."""

from __future__ import annotations

import json
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from reducegen.errors import CompileWarning, Error

_STYLES = {"error": "1;31", "warning": "1;35", "note": "1;36", "hint": "1;32"}


def report(error: Error) -> str:
    """Each error in full, for standard error."""
    texts = (each.alone if each.span else f"reducegen: error: {each.alone}" for each in (error, *error.others))
    return _coloured("\n\n".join(texts))


@contextmanager
def printing_warnings() -> Iterator[None]:
    """Prints each `CompileWarning` once, however often its source is compiled, and with nothing of Python's."""
    printed: set[str] = set()
    show_others = warnings.showwarning

    def show(message: Warning | str, *place: Any, **named: Any) -> None:
        if not isinstance(message, CompileWarning):
            show_others(message, *place, **named)
        elif str(message) not in printed:
            printed.add(str(message))
            print(_coloured(str(message)), file=sys.stderr)

    with warnings.catch_warnings(action="always", category=CompileWarning):
        warnings.showwarning = show
        yield


def _coloured(text: str) -> str:
    """Only a terminal gets colour, and not if NO_COLOR is set."""
    if not sys.stderr.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    label = re.compile(r"^(?! *\d* \| )(.*?: )??(error|warning|note|hint):", re.MULTILINE)
    text = label.sub(lambda found: f"{found[1] or ''}\x1b[{_STYLES[found[2]]}m{found[2]}:\x1b[0m", text)
    return re.sub(r"(?m)^( +\|\s+)(\^+)$", f"\\1\x1b[{_STYLES['error']}m\\2\x1b[0m", text)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Plain columns, never wrapped or cut, so that they read the same in a pipe."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))
