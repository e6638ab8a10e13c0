"""`lineinfo`, as NVIDIA's own disassembler reads it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import reducegen
from reducegen import CompileError
from support import cli
from vendors import emitted

HELPERS = """fn grown(v: f32) -> f32 {
    return exp(v);
}
fn total(v: f32) -> f32 {
    return subgroup.reduce_all_add(grown(v));
}"""
KERNEL = """import "helpers.rk";
kernel k(x: f32[32], y: out f32[32]) grid(1) block(32) {
    let first = total(x[thread_id.x]);
    y[thread_id.x] = total(first / 64);
}"""


@pytest.fixture
def file(tmp_path):
    (folder := tmp_path / 'dé "x').mkdir()
    (folder / "helpers.rk").write_text(HELPERS)
    (folder / "k.rk").write_text(KERNEL)
    return folder / "k.rk"


def chains(sass, opcode):
    """For each such instruction, its file and line, and those of the calls that led there."""
    found, chain = set(), ()
    for comments, instruction in re.findall(r"((?:\s*//## .*\n)*).*/\*[0-9a-f]{4}\*/(.*);", sass):
        chain = tuple(re.findall(r'## File "[^"]*/(\w+)\.rk", line (\d+)', comments)) or chain
        found |= {" ".join(map(":".join, chain))} if opcode in instruction else set()
    return found


def test_instructions_point_through_inlined_functions_and_stay_the_same(file):
    plain, placed = (reducegen.compile(file, "sm_80", lineinfo=wanted) for wanted in (False, True))
    plain_sass, sass = emitted(plain, "sass"), emitted(placed, "sass")
    assert chains(sass, "STG") == {"k:4"}
    assert chains(sass, "SHFL") == {"helpers:5 k:3", "helpers:5 k:4"}
    outer = {re.sub(r"^(\w+:\d+ )*exponential:\d+ ", "", chain) for chain in chains(sass, "FFMA")}
    assert outer == {"helpers:2 helpers:5 k:3", "helpers:2 helpers:5 k:4"}
    assert re.findall(r"\*/(.*);", sass) == re.findall(r"\*/(.*);", plain_sass)
    assert placed.prove(strict=True).ok


@pytest.mark.disk_cache
def test_the_cache_keeps_options_and_folders_apart(tmp_path, monkeypatch):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        Path("k.rk").write_text("kernel k(y: out i32[1]) grid(1) block(1) { y[0] = 1; }")
        assert ".loc" not in reducegen.compile(Path("k.rk"), "sm_80").ptx
        assert f'/{name}/k.rk"' in reducegen.compile(Path("k.rk"), "sm_80", lineinfo=True).ptx
    assert '/two/k.rk"' in cli("compile", "k.rk", "--arch", "sm_80", "--lineinfo").out


def test_it_runs(on, file):
    y = on.compile(file, lineinfo=True).k(np.zeros(32, np.float32))
    np.testing.assert_allclose(y, 32 * np.exp(0.5), rtol=1e-6)


def test_the_driver_is_asked_to_keep_the_lines(gpu, file):
    reducegen.compile(file, device="cuda", lineinfo=True).k(np.zeros(32, np.float32))
    assert gpu.jit_options == {"CU_JIT_GENERATE_LINE_INFO": 1}


def test_other_vendors_refuse_it(file):
    with pytest.raises(CompileError, match="`lineinfo` is for NVIDIA"):
        reducegen.compile(file, "gfx942", lineinfo=True)


@pytest.mark.gpu
def test_compute_sanitizer_names_the_line_in_an_inlined_function(tmp_path):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    (tmp_path / "wild.rk").write_text("""fn element(x: f32[n], at: i64) -> f32 {
        return x[at];
    }
    kernel k(x: f32[1], at: i64, y: out f32[1]) grid(1) block(1) {
        y[0] = element(x, at);
    }""")
    module = "reducegen.compile(pathlib.Path('wild.rk'), device='cuda', lineinfo=True)"
    script = f"import numpy, pathlib, reducegen; {module}.k(numpy.ones(1, 'f4'), 1 << 30)"
    command = ["compute-sanitizer", sys.executable, "-c", script]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert re.search(r"Invalid __global__ read.*\n.* in wild\.rk:2\n", said), said
