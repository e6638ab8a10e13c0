import gc
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import reducegen

HERE = Path(__file__).parent


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def build(device):
    """Compiles text, or one of the files here."""

    def compile(source, arch="sm_80", **options):
        return reducegen.compile(HERE / source if source.endswith(".rk") else source, arch, device=device, **options)

    return compile


@pytest.fixture
def command(capsysbinary, monkeypatch, tmp_path):
    """Runs `python -m reducegen` in this process, in a fresh folder that has the examples."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REDUCEGEN_ARCH", "sm_80")
    for example in (HERE / "examples").iterdir():
        Path(example.name).write_bytes(example.read_bytes())

    def run(line):
        monkeypatch.setattr(sys, "argv", ["reducegen", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            runpy.run_module("reducegen", run_name="__main__")
        code, (out, err) = stopped.value.code, capsysbinary.readouterr()
        status, message = (1, code) if isinstance(code, str) else (code or 0, "")
        return SimpleNamespace(status=status, data=out, out=out.decode(errors="replace"), err=err.decode() + message)

    thresholds = gc.get_threshold()
    yield run
    gc.set_threshold(*thresholds)
    gc.unfreeze()
