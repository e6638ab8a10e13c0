"""The cache on disk: what a hit spares, and what must be a miss."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import reducegen
from reducegen import CompileWarning, cache
from reducegen.cache import cached
from support import EXAMPLES, ROOT

pytestmark = pytest.mark.disk_cache

SOURCE = """kernel k<T>(x: T[n], by: T, y: out T[n]) grid(n / 32) block(32) {
    y[global_id.x] = subgroup.reduce_all_max(x[global_id.x]) * by;
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("REDUCEGEN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("driver", ["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def test_a_warm_first_call_loads_neither_the_front_end_nor_llvm(driver, request):
    start = "import cupy; wrap = cupy.asarray"
    if driver == "stand-in":
        request.getfixturevalue("gpu")  # skips where there can be none
        start = "import pytest, stand_in_cuda; gpu = stand_in_cuda.Driver(pytest.MonkeyPatch()); wrap = gpu.cupy.wrap"
        start += "; gpu.runs_kernels = False"  # which would take the IR
    script = f"""if True:
        import sys, numpy, reducegen
        sys.path.append({str(ROOT / "tests")!r})
        {start}
        reducegen.compile({SOURCE!r}).k(wrap(numpy.ones(64, "f4")), 2)
        reducegen.ops.softmax(wrap(numpy.ones((4, 64), "f4")))
        print(*(name for name in ("lark", "reducegen.frontend", "llvmlite.binding") if name in sys.modules))"""
    cold, warm = (subprocess.check_output([sys.executable, "-c", script], text=True).split() for _ in range(2))
    assert (len(cold), warm) == (3, [])


def test_code_is_found_again_only_when_nothing_changed(monkeypatch):
    emit, emitted = reducegen.pipeline.emit, []
    monkeypatch.setattr("reducegen.pipeline.emit", lambda *arguments: emitted.append(1) or emit(*arguments))

    def misses_after(source=SOURCE, arch="sm_80", type="f32", **options):
        assert reducegen.compile(source, arch, params={"T": type}, **options).ptx
        return len(emitted)

    assert [misses_after(), misses_after()] == [1, 1]
    changes = [{"source": SOURCE.replace("* by", "+ by")}, {"arch": "sm_86"}, {"type": "f64"}, {"tune": "latency"}]
    changes += [{"fast_math": True}, {"strategy": "shuffle"}]
    assert [misses_after(**change) for change in [*changes, {}]] == [2, 3, 4, 5, 6, 7, 7]
    monkeypatch.setattr(cache, "compiler_digest", lambda: "another compiler's")
    assert misses_after() == 8


def test_an_edit_to_the_compiler_changes_its_digest(tmp_path, monkeypatch):
    package = shutil.copytree(ROOT / "reducegen/grammar", tmp_path / "package")
    monkeypatch.setattr(cache, "__file__", str(package / "cache.py"))
    before = cache.compiler_digest.__wrapped__()
    (package / "rk.lark").write_text("start: NAME")
    assert cache.compiler_digest.__wrapped__() != before


def test_an_edit_to_an_imported_file_is_a_miss(tmp_path):
    (main := tmp_path / "main.rk").write_text('import "lib.rk"; kernel k(y: out i32[1]) grid(1) block(1) { y[0] = V; }')
    for value in (1, 2, 1):
        (tmp_path / "lib.rk").write_text(f"const V = {value};")
        assert reducegen.compile(main, device="cpu").k() == value


def test_a_hit_gives_the_warnings_again():
    for _ in range(2):
        with pytest.warns(CompileWarning):
            module = reducegen.compile("kernel k(y: out f32[1]) grid(1) block(1) { y[0] = max(7, 1) / 2; }")
        assert np.isfinite(module.k())


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"HOME": str(tmp_path / "home"), "REDUCEGEN_CACHE_DIR": "~/kept"}.items():
        monkeypatch.setenv(name, value)
    cached("kind", 1, lambda: b"entry")
    assert [path.parent for path in Path().glob("**/kind")] == [Path("home/kept")]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?", lambda b: b + b"\0"])
def test_a_damaged_entry_is_only_a_miss(folder, damage):
    assert [cached("kind", 1, lambda: b"first"), cached("kind", 1, lambda: b"second")] == [b"first", b"first"]
    (entry,) = folder.glob("kind/*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [cached("kind", 1, lambda: b"third"), cached("kind", 1, lambda: b"fourth")] == [b"third", b"third"]


def test_processes_share_it(folder):
    script = """if True:
        from reducegen.cache import cached
        for key in range(150):
            assert cached("kind", key, lambda: bytes([key]) * 50_000) == bytes([key]) * 50_000"""
    processes = [subprocess.Popen([sys.executable, "-W", "error", "-c", script]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len(list(folder.glob("kind/*"))) == 150


def test_compiling_goes_on_when_it_cannot_be_written(folder):
    folder.write_text("a file in its place")
    with pytest.warns(UserWarning, match="cannot write to the cache"):
        assert "redux" in reducegen.compile(EXAMPLES / "warp_sum.rk", "sm_80").ptx
