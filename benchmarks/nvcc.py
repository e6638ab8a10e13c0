"""Builds the peers' CUDA source, and keeps the result in build/.

CUB comes from the `nvidia-cuda-cccl` wheel if that is installed, and else is nvcc's own. A folder that is given with
`-I` in NVCC_PREPEND_FLAGS goes before both.
"""

import hashlib
import os
import re
import subprocess
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).parent
BUILD = HERE.parent / "build"


def build(source, arch, suffix="cubin"):
    """The path of a cubin, or with the suffix `so` of a shared library."""
    kind = ["-cubin"] if suffix == "cubin" else ["-shared", "-Xcompiler", "-fPIC"]
    flags = ["-O3", f"-arch={arch}", *kind, *_common_flags()]
    added = [os.environ.get(name, "") for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")]
    key = source, flags, added, _nvcc("--version"), cub_version()
    output = BUILD / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.{suffix}"
    if not output.exists():
        BUILD.mkdir(exist_ok=True)
        output.with_suffix(".cu").write_text(source, encoding="utf-8")
        _nvcc(*flags, "-o", output, output.with_suffix(".cu"))
    return output


def version():
    return _nvcc("--version").split("release ")[1].split(",")[0]


def cub_version():
    """Of the CUB that a build gets, as the preprocessor itself finds it."""
    macros = _nvcc(*_common_flags(), "-E", "-Xcompiler", "-dM", "-include", "cub/version.cuh", "-x", "cu", os.devnull)
    number = int(re.search(r"#define CUB_VERSION (\d+)", macros)[1])
    return f"{number // 100_000}.{number // 100 % 1000}.{number % 100}"


def _common_flags():
    try:
        files = metadata.files("nvidia-cuda-cccl")
    except metadata.PackageNotFoundError:
        files = ()
    headers = [Path(file.locate()) for file in files if file.parts[-2:] == ("cub", "version.cuh")]
    return ["-std=c++17", *(f"-I{header.parent.parent}" for header in headers)]


def _nvcc(*arguments):
    return subprocess.run(["nvcc", *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout
