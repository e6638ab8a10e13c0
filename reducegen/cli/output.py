"""What the commands write: tables, JSON and files."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from reducegen.errors import Error


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Plain columns, never wrapped or cut, so that they read the same in a pipe."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Writes beside each file first, so that a failure leaves all of them as they were."""
    drafts: dict[Path, Path] = {}
    try:
        with ExitStack() as stack:
            for path, content in contents.items():
                if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
                    path.write_bytes(content)
                    continue
                drafts[path] = draft = path.resolve().with_name(f".reducegen-{os.getpid()}-{len(drafts)}")
                stack.callback(draft.unlink, missing_ok=True)
                draft.write_bytes(content)
            for path, draft in drafts.items():
                draft.replace(path.resolve())
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
