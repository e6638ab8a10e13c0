"""The drivers and tools that the tests of the other vendors need. Without one they skip, but in CI they fail."""

import os
import shutil
import subprocess

import pytest

import reducegen
from reducegen import LaunchError
from reducegen.module import open_unit
from reducegen.pipeline import emit
from reducegen.runtime.vulkan.adapters import choose_adapter, own_target
from reducegen.targets import find_target
from support import Runner

ON_VULKAN = [pytest.param("vulkan", marks=pytest.mark.vulkan), pytest.param("nvidia-vulkan", marks=pytest.mark.gpu)]


def missing(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def runner(name):
    """`vulkan` is the driver at hand, `nvidia-vulkan` is NVIDIA's, and an architecture runs on the CPU executor."""
    if not name.endswith("vulkan"):
        return Runner("cpu", name)
    try:
        adapter, target = choose_adapter(), own_target()
    except LaunchError as error:
        missing(error.message)
    if name == "nvidia-vulkan" and "NVIDIA" not in adapter.name:
        missing(f"the Vulkan device is {adapter.name}, not NVIDIA's")
    assert os.environ.get("EXPECTED_VULKAN_ARCH", target.name) == target.name
    return Runner("vulkan", target.name)


def lanes(runner):
    return find_target(runner.arch).subgroup_size


def tool(name, *arguments, given):
    if not shutil.which(name):
        missing(f"`{name}` is not installed")
    finished = subprocess.run([name, *arguments], input=given, capture_output=True, check=False, timeout=60)
    assert finished.returncode == 0, finished.stderr.decode()
    return finished.stdout


def example(path, arch):
    """Compiled with f32 for each type that has no default, and 128 for each such constant."""
    signatures = open_unit(path, arch, "cpu").signatures.values()
    required = {name for signature in signatures for name in signature.required}
    params = {name: 128 if f"const {name}:" in path.read_text() else "f32" for name in required}
    return reducegen.compile(path, arch=arch, params=params)


def emitted(module, kind):
    return emit(kind, module._unit.kernels())


def validated(module):
    """The module, once `spirv-val` has passed it."""
    tool("spirv-val", "--target-env", "vulkan1.2", "-", given=emitted(module, "spirv"))
    return module
