"""The CuPy and Numba examples."""

import runpy
from importlib import metadata

import numpy as np
import pytest

import oracle
import reducegen
from conftest import optional
from oracle import assert_same
from support import EXAMPLES

FOLDER = EXAMPLES / "cuda"
DECAY = np.float32(0.9)
# What both examples do, as a kernel of reducegen's own.
FIND_PEAKS = """
    kernel find_peaks(x: f32[rows, 256], decay: f32, peaks: out f32[rows, 8], places: out i32[rows, 8])
    grid(rows) block(256) {
        let (row, t) = (block_id.x, thread_id.x);
        let (peak, place) = warp_argmax(decayed_sum(x[row, t], decay), t);
        if t % 32 == 0 { peaks[row, t / 32] = peak; places[row, t / 32] = place; }
    }"""


@pytest.fixture
def x():
    """With a row of ties, one of subnormals, and rows that meet an infinity and a NaN."""
    x = np.random.default_rng(3).standard_normal((300, 256), "f4")
    x[0], x[1, 70], x[2, 100] = 0, np.inf, np.nan
    x[3] *= 1e-41
    return x


def by_numpy(x):
    maps = oracle.prefixes([(DECAY, column) for column in x.T], lambda f, g: (g[0] * f[0], g[0] * f[1] + g[1]))
    smoothed, places = np.stack([offset for _, offset in maps], 1).ravel(), np.arange(x.size, dtype="i4") % 256
    return [part[::32].reshape(-1, 8) for part in oracle.arg("argmax", smoothed, places, 256, 32)]


def by_rk(x, device):
    source = (FOLDER / "rows.rk").read_text(encoding="utf-8") + FIND_PEAKS
    return reducegen.compile(source, device=device).find_peaks(x, DECAY)


def test_the_rk_kernel_has_numpys_bits(x):
    for actual, expected in zip(by_rk(x[:6], "cpu"), by_numpy(x[:6]), strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90", "sm_100"])
def test_cupys_source_compiles_with_no_warning(arch):
    optional("nvidia.cu13")
    nvrtc, example = optional("cuda.bindings.nvrtc"), runpy.run_path(FOLDER / "with_cupy.py")
    options = [option.encode() for option in (*example["OPTIONS"], "-ftz=true", f"-arch={arch}")]  # CuPy adds two
    _, program = nvrtc.nvrtcCreateProgram((example["module"].cuda + example["KERNEL"]).encode(), b"k.cu", 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log, cubin = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]), bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (failed, log.rstrip(b"\0").decode()) == (0, "")
    nvrtc.nvrtcGetCUBIN(program, cubin)
    assert b".text.find_peaks\0" in cubin


@pytest.fixture(params=["cupy", "numba"])
def script(request):
    pytest.importorskip({"cupy": "cupy", "numba": "numba_cuda"}[request.param])
    if request.param == "numba" and metadata.version("numba-cuda").startswith("0.30.") and not hasattr(np, "row_stack"):
        pytest.skip("numba-cuda 0.30 fails under NumPy 2.5")
    return FOLDER / f"with_{request.param}.py"


@pytest.mark.gpu
def test_the_script_runs(script):
    assert runpy.run_path(script, run_name="__main__")["places"].shape[1] == 8


@pytest.mark.gpu
def test_the_script_has_the_bits_of_rk_and_numpy(script, x):
    results = runpy.run_path(script)["peaks_of"](x, DECAY)
    for actual, from_rk, from_numpy in zip(results, by_rk(x, "cuda"), by_numpy(x), strict=True):
        assert_same(actual, from_rk, ".rk")
        assert_same(actual, from_numpy, "NumPy")
