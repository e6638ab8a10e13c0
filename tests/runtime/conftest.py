import gc

import pytest

from reducegen.runtime.cuda import open_gpu
from stand_in_cuda import Driver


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
