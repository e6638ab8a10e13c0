"""Says what a file is, once it has turned out not to be the source or the PTX that a command wanted."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reducegen.errors import CompileError

_HEAD = 1 << 16  # bytes
_EXTRACT = "`cuobjdump -ptx` prints any PTX that it holds"
_BY_SOURCE = "give the .rk file that it was made from, with `--arch`"
_PTX = "PTX"
_SOURCE = "reducegen source"
# How each kind starts, or a line that only it has; what it is; and what to do.
_KINDS = (
    (rb"\A\x7fELF.{14}\xbe\0", "a cubin, which holds machine code", "give the PTX that it was made from: `nvcc -ptx`"),
    (rb"\A\x7fELF.{14}\xe0\0", "an AMD code object", _BY_SOURCE),
    (rb"\A(\x7fELF|!<arch>\n)", "a compiled program or library", _EXTRACT),
    (rb"\A\x50\xed\x55\xba", "a fat binary", _EXTRACT),
    (rb"\A(\x03\x02\x23\x07|; SPIR-V)|^\s*OpCapability ", "SPIR-V", _BY_SOURCE),
    (rb"\A(BC\xc0\xde|\xde\xc0\x17\x0b)", "LLVM bitcode", "compile it to PTX first"),
    (rb"\A\x93NUMPY", "a NumPy array", "an array is given as `NAME=FILE.npy`, after the .rk file"),
    (rb"\A(\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d|PK\x03\x04)", "a compressed file", "unpack it first"),
    (rb"^Fatbin (ptx|elf) code:", "a listing from cuobjdump", "`cuobjdump -xptx all` writes each module to a file"),
    (rb'^target triple = "', "LLVM IR", "compile it to PTX first"),
    (rb"^\s*\.amdgcn_target ", "AMD assembly", _BY_SOURCE),
    (rb"^\s*/\*0000\*/\s+[A-Z]", "SASS, which is machine code", "give the PTX that it was made from: `nvcc -ptx`"),
    (rb"^\s*\.version \d+\.\d+\s", _PTX, "only `prove` reads PTX, from a file named `.ptx` or with `--ptx`"),
    (rb"^kernel \w+[<(]", _SOURCE, "give it as FILE, under a name that does not end in `.ptx`"),
    (rb"^[^/\n]*\b__global__\s", "CUDA C++", "`nvcc -ptx` makes PTX of it, which `prove` reads"),
)


@contextmanager
def naming_its_kind(path: Path, *, is_ptx: bool) -> Iterator[None]:
    """Around the reading of a file: an error about its bytes or its syntax gives way to the true cause."""
    try:
        yield
    except CompileError as error:
        wanted, head = _PTX if is_ptx else _SOURCE, _head(path)
        found = ((kind, hint) for pattern, kind, hint in _KINDS if re.search(b"(?ms)" + pattern, head))
        kind, hint = next(found, (wanted, None))
        if kind == wanted:
            raise
        raise CompileError(f"{path} is not {wanted}: it is {kind}", hint=hint) from error


def _head(path: Path) -> bytes:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # a pipe cannot be read again
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD)
