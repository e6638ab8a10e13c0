"""A program behind the cache on disk. The front end runs only for what the cache lacks.

Entries are keyed on the source with all that it imports, the options, and the compiler itself. Each holds the warnings
that came with it, so that they are given again.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from reducegen import cache, pipeline
from reducegen.errors import CompileError, CompileWarning, Source, Span
from reducegen.ir.signature import Binding, Signature
from reducegen.passes import Options
from reducegen.pipeline import Compiled
from reducegen.targets import TARGETS

if TYPE_CHECKING:
    from reducegen.export.header import Header
    from reducegen.frontend.program import Program

Part = TypeVar("Part")
Warned = tuple[str, Span, str | None]  # a warning's message, place and hint

_KIND = "programs"


class _Outline(NamedTuple):
    """What reading a file tells."""

    signatures: dict[str, Signature]
    exports: dict[str, list[str]]  # with each one's type and constant parameters
    imports: list[Source]
    warnings: list[Warned]


class StoredProgram:
    def __init__(self, source: Source, options: Options, imports: Sequence[Source] = ()) -> None:
        """`imports` stand for the files that they were read from."""
        self.source, self.options = source, options
        self._texts = {each.path: each for each in imports}
        self._lock = threading.RLock()
        self._given: set[Warned] = set()
        self._gathered: list[Warned] = []  # by the part that is being made
        self._is_kept = is_kept(options)
        settings = [getattr(options, field.name) for field in fields(options) if field.name != "target"]
        settings += [Path.cwd()] if options.lineinfo else []  # the code then holds the files' full paths
        self._key: object = source.name, str(source.path), source.text, options.target.name, settings
        outline = cache.load(_KIND, self._key) if self._is_kept else None
        if not (isinstance(outline, _Outline) and all(map(self._is_unchanged, outline.imports))):
            program = self.program
            signatures = {name: program.signature(name) for name in program.kernels}
            exports = {name: [g.name for g in each.definition.generics] for name, each in program.exports.items()}
            outline = _Outline(signatures, exports, program.sources, _warned(program.warnings))
            if self._is_kept:
                cache.store(_KIND, self._key, outline)
        self.signatures, self.exports, self.imports = outline.signatures, outline.exports, outline.imports
        self._key = self._key, [(each.name, each.text) for each in self.imports]
        self._warn(outline.warnings)

    @cached_property
    def program(self) -> Program:
        return pipeline.read_program(self.source, self.options, self._read)

    def under(self, options: Options) -> StoredProgram:
        """The same texts, with other options."""
        return StoredProgram(self.source, options, self.imports)

    def compile(self, name: str, bindings: Mapping[str, Binding]) -> Compiled:
        with self._lock:
            program = self.program
            start = len(program.warnings)
            compiled = pipeline.compile_kernel(program, name, bindings, self.options)
            self._gathered += _warned(program.warnings[start:])
        return compiled

    def header(self, params: Mapping[str, Binding], kernels: Sequence[str]) -> Header:
        from reducegen.export.header import header_of

        programs: list[Program] = []

        def read(options: Options) -> Program:
            programs.append(pipeline.read_program(self.source, options, self._read))
            return programs[-1]

        with pipeline.compiling(self.source):
            header = header_of(read, self.options, params, kernels)
        self._warn(_warned(programs[0].warnings))
        return header

    def keep(self, owner: object, name: object, make: Callable[[], Part]) -> Part:
        """A part of a kernel or of the file, from the cache if it is there."""
        key = self._key, owner, name
        entry = cache.load(_KIND, key) if self._is_kept else None
        if not isinstance(entry, tuple):
            with self._lock:
                outer, self._gathered = self._gathered, []
                try:
                    entry = make(), self._gathered
                finally:
                    self._gathered = outer
            if self._is_kept:
                cache.store(_KIND, key, entry)
        part: Part = entry[0]
        self._warn(entry[1])
        return part

    def _read(self, path: Path) -> Source:
        """Each file once, so that a front end that runs late sees what was there at first."""
        if path not in self._texts:
            self._texts[path] = Source.read(path)
        return self._texts[path]

    def _is_unchanged(self, source: Source) -> bool:
        assert source.path
        try:
            return self._read(source.path) == source
        except CompileError:
            return False

    def _warn(self, found: Sequence[Warned]) -> None:
        for each in found:
            if each not in self._given:
                message, span, hint = each
                warnings.warn(CompileWarning(message, span, hint=hint), stacklevel=1)
                self._given.add(each)


def is_kept(options: Options) -> bool:
    """A key names the target, so one that was made or altered by hand has none."""
    return TARGETS.get(options.target.name) == options.target


def _warned(found: Sequence[CompileWarning]) -> list[Warned]:
    return [(warning.message, warning.span, warning.hint) for warning in found]
