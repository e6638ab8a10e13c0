"""NVIDIA: the `.loc` lines that tie instructions to the source.

LLVM 22 writes no `inlined_at`. So it is given the number of each place as a line, and the PTX then gets the place.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from reducegen.errors import Span

LEAST_PTX = (7, 2)  # for `inlined_at`

_NOTE = "; source "
_LLVM_LOC = re.compile(r"^\t\.loc\t1 (\d+) .*\n", re.MULTILINE)
_LLVM_EXTRAS = re.compile(r"^(\$L__(tmp|func_begin|func_end)\d+:|\t\.(file|section)\s.*)\n", re.MULTILINE)
_UNIT = """!llvm.module.flags = !{!1}
!1 = !{i32 2, !"Debug Info Version", i32 3}
!llvm.dbg.cu = !{!2}
!2 = distinct !DICompileUnit(language: DW_LANG_C, file: !3, isOptimized: true, emissionKind: DebugDirectivesOnly)
!3 = !DIFile(filename: "places", directory: "")"""
_FUNCTION = (
    "distinct !DISubprogram(type: !DISubroutineType(types: !0), spFlags: DISPFlagDefinition, file: !3, unit: !2)"
)
_FIRST_FUNCTION = 4  # of the numbers of metadata


def note(span: Span) -> str:
    """A comment in the LLVM IR, for the instructions after it: their place, after those of the calls that led there."""
    spans = [span, *(call for _, call in span.calls)]
    functions = [*(name for name, _ in span.calls), ""]
    frames = [(_path(at), at.line, at.column, name) for at, name in zip(spans, functions, strict=True)]
    return _NOTE + json.dumps(frames[::-1])


def _path(span: Span) -> str:
    """ptxas takes only ASCII, and has no escapes."""
    path = Path(os.path.abspath(span.source.path)).as_posix() if span.source.path else span.source.name
    return re.sub(r'[^ -~]|["\\]', "?", path)


def has_notes(llvm_ir: str) -> bool:
    return f"\n{_NOTE}" in llvm_ir


class Places:
    """Those of one module, on their way through LLVM."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._files: dict[str, int] = {}
        self._functions: dict[str, int] = {}

    def numbered(self, llvm_ir: str) -> str:
        """With debug locations for the notes."""
        lines, scopes, place = [], list[str](), 0
        for line in llvm_ir.split("\n"):
            if line.startswith(_NOTE):
                place = self._numbers.setdefault(line.removeprefix(_NOTE), len(self._numbers) + 1)
            elif line.startswith("define "):
                scopes.append(f"!{_FIRST_FUNCTION + len(scopes)}")
                lines.append(f"{line.removesuffix('{')}!dbg {scopes[-1]} {{")
            elif line.startswith("  "):
                lines.append(f"{line}, !dbg !DILocation(line: {place}, scope: {scopes[-1]})")
            else:
                lines.append(line)
        return "\n".join([*lines, _UNIT, *(f"{scope} = {_FUNCTION}" for scope in scopes), ""])

    def spelt_out(self, ptx: str) -> str:
        """With the places for their numbers. Line 0 is LLVM's word for an instruction that comes from several."""
        locations = ["\t.loc\t1 0 0\n", *("".join(self._locations(place)) for place in self._numbers)]
        ptx = _LLVM_LOC.sub(lambda found: locations[int(found[1])], _LLVM_EXTRAS.sub("", ptx))
        lines = [f'\t.file\t{number} "{path}"' for path, number in self._files.items()]
        if self._functions:
            names = (
                f"$L__info_string{number}:\n.b8 {','.join(map(str, name.encode()))},0"
                for name, number in self._functions.items()
            )
            lines += ["\t.section\t.debug_str", "\t{", *names, "\t}"]
        return ptx + "\n".join([*lines, ""])

    def _locations(self, place: str) -> Iterator[str]:
        """Each call's own comes first, since `inlined_at` may only name an earlier location."""
        caller = ""
        for path, line, column, function in json.loads(place):
            own, inlining = f"{self._files.setdefault(path, len(self._files) + 1)} {line} {column}", ""
            if caller:
                name = self._functions.setdefault(function, len(self._functions))
                inlining = f", function_name $L__info_string{name}, inlined_at {caller}"
            yield f"\t.loc\t{own}{inlining}\n"
            caller = own
