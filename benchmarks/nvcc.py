"""Builds the peers' CUDA source, and keeps the result in build/."""

import hashlib
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
BUILD = HERE.parent / "build"


def build(source, arch, suffix="cubin"):
    """The path of a cubin, or with the suffix `so` of a shared library."""
    output = BUILD / f"{hashlib.sha256((source + arch).encode()).hexdigest()[:16]}.{suffix}"
    if not output.exists():
        BUILD.mkdir(exist_ok=True)
        output.with_suffix(".cu").write_text(source, encoding="utf-8")
        kind = ["-cubin"] if suffix == "cubin" else ["-shared", "-Xcompiler", "-fPIC"]
        subprocess.run(
            ["nvcc", "-O3", "-std=c++17", f"-arch={arch}", *kind, "-o", output, output.with_suffix(".cu")], check=True
        )
    return output


def version():
    return (
        subprocess.run(["nvcc", "--version"], capture_output=True, text=True, check=True)
        .stdout.split("release ")[1]
        .split(",")[0]
    )
