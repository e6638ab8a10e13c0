"""NVIDIA's own tools, for those who want a cubin or a fat binary, or want to read the SASS."""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from reducegen.errors import CompileError
from reducegen.targets import Target
from reducegen.targets.nvidia import NVIDIA_TARGETS


def to_cubin(ptx: str, target: Target) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "module.ptx"), Path(folder, "module.cubin")
        source.write_text(ptx, encoding="utf-8")
        lineinfo = ["--generate-line-info"] * ("\t.loc\t" in ptx)
        _run("ptxas", f"--gpu-name={target.name}", *lineinfo, "-o", str(cubin), str(source))
        return cubin.read_bytes()


def to_fatbin(ptx: Mapping[Target, str]) -> bytes:
    """A cubin for each target, and the PTX of the newest, which the driver compiles for later GPUs."""
    targets = sorted(ptx, key=NVIDIA_TARGETS.index)
    images = [("elf", target, to_cubin(ptx[target], target)) for target in targets]
    images.append(("ptx", targets[-1], ptx[targets[-1]].encode()))
    with tempfile.TemporaryDirectory() as folder:
        options = []
        for kind, target, image in images:
            Path(folder, name := f"{target.name}.{kind}").write_bytes(image)
            options.append(f"--image3=kind={kind},sm={target.name.removeprefix('sm_')},file={name}")
        _run("fatbinary", "--64", "--create=module.fatbin", *options, folder=folder)
        return Path(folder, "module.fatbin").read_bytes()


def to_sass(cubin: bytes, target: Target) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.cubin")
        path.write_bytes(cubin)
        return _run("nvdisasm", "--print-code", "--print-line-info-inline", str(path))


def _run(tool: str, *arguments: str, folder: str | None = None) -> str:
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
    finished = subprocess.run(
        [os.path.abspath(program), *arguments], cwd=folder, capture_output=True, text=True, check=False
    )
    if finished.returncode:
        hint = "the driver takes the PTX as it is: use `--emit ptx`" if "'gpu-name'" in finished.stderr else None
        raise CompileError(f"{tool} failed: {finished.stderr.strip()}", hint=hint)
    return finished.stdout
