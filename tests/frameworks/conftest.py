import pytest


@pytest.fixture(params=["cpu", "stand-in", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request, torch, monkeypatch):
    """On the stand-in, tensors on the host go the way of a GPU's."""
    if request.param == "stand-in":
        request.getfixturevalue("gpu").take_over(torch, monkeypatch)
    return "cuda" if request.param == "cuda" else "cpu"
