"""The failures that users see, and how a place in a file is shown with them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from reducegen import limits

_WIDEST_EXCERPT = 160
_MOST_NOTES = 6


@dataclass(frozen=True, slots=True)
class Source:
    """The text of a file, and the name by which messages call it."""

    name: str
    text: str = field(repr=False)
    path: Path | None = None

    @classmethod
    def read(cls, path: Path) -> Source:
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(limits.FILE_CHARACTERS + 1)
        except OSError as error:
            raise CompileError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise CompileError(f"{path} is not UTF-8 text (line {line})", hint="save it as UTF-8") from None
        except ValueError:
            raise CompileError(f"{str(path)!r} cannot be the name of a file") from None
        if len(text) > limits.FILE_CHARACTERS:
            raise LimitError(f"{path} is longer than {limits.FILE_CHARACTERS:,} characters")
        return cls(str(path), text, path)


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of one line. Lines and columns count from 1."""

    source: Source
    line: int
    column: int
    length: int = 1
    # With `lineinfo`, the calls that led here, innermost first: each function's name, and where it was called.
    calls: tuple[tuple[str, Span], ...] = field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def lies_in(self, outer: Span) -> bool:
        is_on_its_line = self.source is outer.source and self.line == outer.line
        return is_on_its_line and 0 <= self.column - outer.column < outer.length

    def excerpt(self) -> str:
        """The line, with carets under this stretch."""
        lines = self.source.text.split("\n")
        text = lines[self.line - 1].rstrip() if self.line <= len(lines) else ""
        start = max(0, self.column - 1 - _WIDEST_EXCERPT // 2) if len(text) > _WIDEST_EXCERPT else 0
        text = "".join(c if c.isprintable() or c == "\t" else "?" for c in text[start : start + _WIDEST_EXCERPT])
        before = self.column - 1 - start
        indent = "".join(c if c == "\t" else " " * _width(c) for c in text[:before])
        carets = "^" * max(1, min(self.length, len(text) - before))
        return f"{self.line:>5} | {text}\n{'':>5} | {indent}{carets}"


def _width(character: str) -> int:
    """In a terminal's columns."""
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


class Error(Exception):
    """Any failure that reducegen reports. `str()` gives the full message, with the source line and a hint.

    Where one run finds several, the first is raised, with the rest in `others`.
    """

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
        self.others: list[Error] = []

    def __str__(self) -> str:
        return "\n\n".join(error.alone for error in (self, *self.others))

    @property
    def alone(self) -> str:
        """The full message, without the others."""
        parts = [f"{self.span}: error: {self.message}", self.span.excerpt()] if self.span else [self.message]
        for note, span in self.notes[: _MOST_NOTES - 1] + self.notes[_MOST_NOTES - 1 :][-1:]:
            parts += [f"{span}: note: {note}", span.excerpt()]
        if self.hint:
            parts.append(f"hint: {self.hint}")
        return "\n".join(parts)


class CompileError(Error):
    """The source, or an option, cannot be compiled."""


class LimitError(CompileError):
    """The input is past one of `limits`, so nothing more is tried."""


class LaunchError(Error):
    """The arguments or the device are wrong, or the kernel failed as it ran."""


class CompileWarning(UserWarning):
    """Source that compiles, but probably does not mean what its author thinks."""

    def __init__(self, message: str, span: Span, *, hint: str | None = None) -> None:
        super().__init__(message, span)
        self.message, self.span, self.hint = message, span, hint

    def __str__(self) -> str:
        return f"{self.span}: warning: {self.message}\n{self.span.excerpt()}" + f"\nhint: {self.hint}" * bool(self.hint)


class ErrorList:
    """Gathers errors inside a `with`, and raises them together at its end."""

    def __init__(self) -> None:
        self._errors: dict[tuple[str, str], Error] = {}  # one for each place, however often it is unrolled or inlined

    def __bool__(self) -> bool:
        return bool(self._errors)

    def __enter__(self) -> ErrorList:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, CompileError):
            self._keep(error)
        elif error:
            return
        if self._errors:
            first, *rest = sorted(self._errors.values(), key=_place)
            first.others = rest[: limits.ERRORS - 1] + rest[limits.ERRORS - 1 :][-1:]
            raise first from None

    def add(self, error: CompileError) -> None:
        if any(isinstance(each, LimitError) for each in (error, *error.others)):
            raise error
        self._keep(error)
        if len(self._errors) >= limits.ERRORS:
            raise LimitError(f"stopped after {limits.ERRORS} errors")

    @contextmanager
    def going_on(self) -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            self.add(error)

    def _keep(self, error: Error) -> None:
        for each in (error, *error.others):
            self._errors.setdefault((str(each.span), "" if each.span else each.message), each)
        error.others = []


def _place(error: Error) -> tuple[bool, str, int, int]:
    span = error.span
    return (False, span.source.name, span.line, span.column) if span else (True, "", 0, 0)


def suggestion(name: str, known: Iterable[str]) -> str | None:
    """A hint that offers a known name, if a slip of the fingers would have made this one of it."""
    near = [(edits, other) for other in known if (edits := _slips(name.lower(), other.lower())) is not None]
    return f"did you mean `{min(near)[1]}`?" if near else None


def _slips(name: str, other: str) -> int | None:
    """The edits between two names, if they are few for the words that differ: `atomic_mul` is not near `atomic_min`."""
    if abs(len(name) - len(other)) > 2:
        return None
    words, others = (set(re.split(r"[._]", text)) for text in (name, other))
    size = max(sum(map(len, words - others)), sum(map(len, others - words)))
    allowed = 2 if size >= 7 else 1 if size >= 3 or len(name) >= 4 else 0
    return next((edits for edits in range(allowed + 1) if _is_within(name, other, edits)), None)


def _is_within(a: str, b: str, edits: int) -> bool:
    """An edit adds, drops or changes a letter, or swaps two."""
    if a == b or not edits:
        return a == b
    same = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    a, b = a[same:], b[same:]
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:]), *[(a[2:], b[2:])] * (a[:2] == b[1::-1])]
    return any(_is_within(*rest, edits - 1) for rest in rests)
