"""The failures that users see, and how a place in a file is shown with them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

_WIDEST_EXCERPT = 160


@dataclass(frozen=True, slots=True)
class Source:
    """The text of a file, and the name by which messages call it."""

    name: str
    text: str = field(repr=False)
    path: Path | None = None

    @classmethod
    def read(cls, path: Path) -> Source:
        try:
            return cls(str(path), path.read_text(encoding="utf-8-sig"), path)
        except OSError as error:
            raise CompileError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            raise CompileError(f"{path} is not UTF-8 text (byte {error.start})", hint="save it as UTF-8") from None


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of one line. Lines and columns count from 1."""

    source: Source
    line: int
    column: int
    length: int = 1

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The line, with carets under this stretch."""
        lines = self.source.text.split("\n")
        text = lines[self.line - 1].rstrip() if self.line <= len(lines) else ""
        start = max(0, self.column - 1 - _WIDEST_EXCERPT // 2) if len(text) > _WIDEST_EXCERPT else 0
        text = "".join(c if c.isprintable() or c == "\t" else "?" for c in text[start : start + _WIDEST_EXCERPT])
        before = self.column - 1 - start
        indent = "".join(c if c == "\t" else " " for c in text[:before])
        carets = "^" * max(1, min(self.length, len(text) - before))
        return f"{self.line:>5} | {text}\n{'':>5} | {indent}{carets}"


class Error(Exception):
    """Any failure that reducegen reports. `str()` gives the full message, with the source line and a hint."""

    def __init__(
        self,
        message: str,
        span: Span | None = None,
        *,
        hint: str | None = None,
        notes: Iterable[tuple[str, Span]] = (),
    ) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.hint = hint
        self.notes = list(notes)

    def __str__(self) -> str:
        parts = [f"{self.span}: error: {self.message}", self.span.excerpt()] if self.span else [self.message]
        for note, span in self.notes:
            parts += [f"{span}: note: {note}", span.excerpt()]
        if self.hint:
            parts.append(f"hint: {self.hint}")
        return "\n".join(parts)


class CompileError(Error):
    """The source, or an option, cannot be compiled."""


class LaunchError(Error):
    """The arguments or the device are wrong, or the kernel failed as it ran."""


def suggestion(name: str, known: Iterable[str]) -> str | None:
    """A hint that offers the nearest known name, if one is near."""
    near = difflib.get_close_matches(name, list(known), n=1)
    return f"did you mean `{near[0]}`?" if near else None
