import gc
import importlib
import os
import tempfile

import pytest

from reducegen.runtime.cuda import driver, open_gpu
from stand_in_cuda import Driver
from support import Runner

GPU = pytest.mark.gpu
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers share a GPU


def pytest_configure(config):
    """A fresh cache for each run, shared by its workers."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["REDUCEGEN_CACHE_DIR"] = folder.name


def pytest_collection_finish():
    gc.set_threshold(100_000)  # as the command sets it: a full collection walks torch and every collected test


def pytest_collection_modifyitems(items):
    if not driver.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(autouse=True)
def no_floor_from_the_environment(monkeypatch):
    monkeypatch.delenv("REDUCEGEN_ARCH", raising=False)


@pytest.fixture(autouse=True)
def no_stored_programs(request, monkeypatch):
    """Their keys hold the compiler's files, and so would miss a fault that a test plants in memory."""
    if not request.node.get_closest_marker("disk_cache"):
        monkeypatch.setattr("reducegen.stored.is_kept", lambda _: False)


@pytest.fixture(params=["reference", "cpu", pytest.param("cuda", marks=GPU)])
def on(request):
    """Each device, at the default floor."""
    return Runner(request.param, "sm_80")


@pytest.fixture(
    params=[
        "reference:sm_80",
        *(f"cpu:{arch}" for arch in ("sm_75", "sm_80", "sm_90")),
        *(pytest.param(f"cuda:{arch}", marks=GPU) for arch in ("sm_75", "sm_80", "sm_90")),
    ]
)
def on_each_floor(request):
    return Runner(*request.param.split(":"))


@pytest.fixture
def install(monkeypatch):
    """Puts a stand-in in the place of NVIDIA's driver."""
    drivers = []
    gc.freeze()  # or each collection in the test would walk all that earlier tests have left
    yield lambda **options: drivers.append(Driver(monkeypatch, **options)) or drivers[-1]
    gc.unfreeze()
    if drivers:
        open_gpu.cache_clear()


@pytest.fixture
def gpu(install):
    return install()


def optional(name):
    """CI installs it, so there its tests fail without it, and do not skip."""
    return importlib.import_module(name) if os.environ.get("CI") == "true" else pytest.importorskip(name)


@pytest.fixture
def torch():
    return optional("torch")


@pytest.fixture
def jax():
    return optional("jax")


@pytest.fixture
def transformers():
    return optional("transformers")


@pytest.fixture
def pyarrow():
    return optional("pyarrow")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")
