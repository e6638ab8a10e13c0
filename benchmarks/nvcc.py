"""Builds the peers' CUDA source, and keeps the result in build/.

CUB is the newest that an installed wheel has, and else is nvcc's own. A folder that is given with `-I` in
NVCC_PREPEND_FLAGS goes before both.
"""

import hashlib
import os
import re
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).parent
BUILD = HERE.parent / "build"
CUB_WHEELS = ("cuda-cccl", "nvidia-cuda-cccl")  # NVIDIA's both; the first is often a release ahead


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
    number = _cub_number(macros)
    return f"{number // 100_000}.{number // 100 % 1000}.{number % 100}"


@cache
def cub_folder():
    """The include folder of the wheels' newest CUB, or None."""
    wheels = (wheel for name in CUB_WHEELS for wheel in metadata.distributions(name=name))
    headers = [Path(file.locate()) for wheel in wheels for file in wheel.files if file.match("cub/version.cuh")]
    return max(headers, key=lambda header: _cub_number(header.read_text("utf-8"))).parent.parent if headers else None


def _cub_number(text):
    return int(re.search(r"#define CUB_VERSION (\d+)", text)[1])


def _common_flags():
    return ["-std=c++17", *[f"-I{cub_folder()}"] * bool(cub_folder())]


def _nvcc(*arguments):
    return subprocess.run(["nvcc", *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout
