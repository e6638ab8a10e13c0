"""NVIDIA's own assembler and disassembler, for those who want a cubin or want to read the SASS."""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from reducegen.errors import CompileError
from reducegen.targets import Target


def to_cubin(ptx: str, target: Target) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "module.ptx"), Path(folder, "module.cubin")
        source.write_text(ptx, encoding="utf-8")
        _run("ptxas", f"--gpu-name={target.name}", "-o", str(cubin), str(source))
        return cubin.read_bytes()


def to_sass(cubin: bytes, target: Target) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.cubin")
        path.write_bytes(cubin)
        return _run("nvdisasm", "--print-code", str(path))


def _run(tool: str, *arguments: str) -> str:
    wheels = importlib.util.find_spec("nvidia")
    folders = [
        str(path)
        for root in (wheels and wheels.submodule_search_locations) or ()
        for path in Path(root).glob("cu*/bin")
    ]
    program = shutil.which(tool, path=os.pathsep.join([*folders, os.environ.get("PATH", "")]))
    if program is None:
        raise CompileError(
            f"`{tool}` is not installed", hint="it comes with reducegen's `assembler` extra, or the CUDA toolkit"
        )
    finished = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
    if finished.returncode:
        hint = "the driver takes the PTX as it is: use `--emit ptx`" if "'gpu-name'" in finished.stderr else None
        raise CompileError(f"{tool} failed: {finished.stderr.strip()}", hint=hint)
    return finished.stdout
