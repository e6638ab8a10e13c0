import pytest


@pytest.fixture(
    params=[
        "cpu:sm_90",
        pytest.param("cuda:sm_75", marks=pytest.mark.gpu),
        pytest.param("cuda:", marks=pytest.mark.gpu),
    ]
)
def device(request, monkeypatch):
    name, arch = request.param.split(":")
    monkeypatch.setenv("REDUCEGEN_ARCH", arch)
    return name
