"""LLVM's linker, which makes a code object that ROCm can load."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from pathlib import Path

from reducegen.errors import CompileError
from reducegen.targets import Target

_HINT = "install a recent lld, such as Debian's lld-22 or ROCm's; `--emit asm` needs none"


def to_hsaco(object_code: bytes, target: Target) -> bytes:
    linker = _newest_linker()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "module.o").write_bytes(object_code)
        command = [str(linker), "-shared", "module.o", "-o", "module.hsaco"]
        try:
            finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        except OSError as error:
            raise CompileError(f"cannot run {linker}: {error.strerror}", hint=_HINT) from None
        if finished.returncode:
            raise CompileError(f"{linker} cannot link {target.name} code: {finished.stderr.strip()}", hint=_HINT)
        return Path(folder, "module.hsaco").read_bytes()


def _newest_linker() -> Path:
    """ROCm's own, else the highest `ld.lld-N`, else `ld.lld`: Debian gives that name to an old one."""
    rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "llvm", "bin", "ld.lld")
    found = {
        path.absolute(): int(match[1] or 0)
        for folder in os.get_exec_path()
        for path in Path(folder).glob("ld.lld*")
        if (match := re.fullmatch(r"ld\.lld(?:-(\d+)|\.exe)?", path.name))
    }
    if not found and not rocm.is_file():
        raise CompileError("`--emit hsaco` needs `ld.lld`, which is not installed", hint=_HINT)
    return rocm.absolute() if rocm.is_file() else max(found, key=found.__getitem__)
