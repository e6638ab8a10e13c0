import pytest

from support import Runner
from vendors import ON_VULKAN, runner

GPU = pytest.mark.gpu


@pytest.fixture(params=["cpu:sm_90", pytest.param("cuda:sm_90", marks=GPU), pytest.param("cuda:sm_75", marks=GPU)])
def nvidia(request):
    """The options of `fuse`."""
    on = Runner(*request.param.split(":"))
    return {"device": on.device, "arch": on.arch}


@pytest.fixture(params=["gfx942", *ON_VULKAN])
def other_vendor(request):
    on = runner(request.param)
    return {"device": on.device, "arch": on.arch}
