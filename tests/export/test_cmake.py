"""The CMake example, built as its user would build it."""

import os
import shutil
import subprocess
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest

from conftest import optional
from reducegen.runtime.cuda import driver
from support import EXAMPLES
from vendors import missing


def said_by(*command):
    # The example looks for `reducegen` on the path, and this environment need not be an active one.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout + finished.stderr


def build(folder, *options):
    """All that CMake and the compilers said."""
    cmake = Path(optional("cmake").CMAKE_BIN_DIR, "cmake")
    flags = "-DCMAKE_CUDA_FLAGS=-Xcompiler=-Wall,-Wextra"
    configuring = said_by(cmake, "-S", EXAMPLES / "cuda", "-B", folder, flags, *options)
    return configuring + said_by(cmake, "--build", folder)


def wheels_nvcc():
    try:
        return next(file.locate() for file in metadata.files("nvidia-cuda-nvcc") if file.name == "nvcc")
    except metadata.PackageNotFoundError:
        return missing("`nvidia-cuda-nvcc` is not installed")


def test_it_builds_with_no_warning(tmp_path):
    said = build(tmp_path, f"-DCMAKE_CUDA_COMPILER={wheels_nvcc()}", "-DCMAKE_CUDA_ARCHITECTURES=75;90")
    assert not [line for line in said.replace(str(tmp_path), "").splitlines() if "warning" in line.lower()], said
    assert {"reducegen.cuh", "rows.cuh", "example"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.gpu
def test_it_agrees_with_plain_cpp(tmp_path):
    compiler = shutil.which("nvcc") or wheels_nvcc()
    build(tmp_path, f"-DCMAKE_CUDA_COMPILER={compiler}", f"-DCMAKE_CUDA_ARCHITECTURES={driver.capability(0)}-real")
    assert said_by(tmp_path / "example").startswith("0 of ")
