"""`reducegen.ops` and the rest of the language, at 64 lanes on the CPU executor and through a Vulkan driver."""

import numpy as np
import pytest

from oracle import DTYPES, assert_same, hard_values
from reducegen import fuse, ops
from reducegen.fusion import places
from vendors import ON_VULKAN, runner


@pytest.fixture(params=["gfx942", *ON_VULKAN])
def anywhere(request, monkeypatch):
    on = runner(request.param)
    monkeypatch.setenv("REDUCEGEN_ARCH", on.arch)
    return on


@pytest.mark.parametrize("shape, axis", [((5, 1030), 1), ((70, 3), 0), ((40, 501), None)])
def test_reductions(anywhere, shape, axis):
    x = hard_values("i32", int(np.prod(shape))).reshape(shape)
    assert_same(ops.sum(x, axis, device=anywhere.device), x.sum(axis))
    assert_same(ops.argmax(x, axis, device=anywhere.device), x.argmax(axis))


def test_normalisations(anywhere):
    x = np.random.default_rng(0).standard_normal((70, 2)).astype(DTYPES["f32"])
    wide = x.astype("f8")
    softmax, rms = np.exp(wide) / np.exp(wide).sum(1, keepdims=True), np.sqrt((wide**2).mean(1, keepdims=True) + 0.5)
    np.testing.assert_allclose(ops.softmax(x, device=anywhere.device), softmax, 1e-5)
    np.testing.assert_allclose(ops.rms_norm(x, None, 0.5, device=anywhere.device), wide / rms, 1e-5)


def test_an_imported_quantiser_over_register_arrays(anywhere, tmp_path):
    (tmp_path / "scales.rk").write_text("fn quantise(v: f32, top: f32) -> i8 { return saturate(v / top * 200, i8); }")
    (path := tmp_path / "k.rk").write_text("""import "scales.rk";
        kernel k(x: bf16[rows, cols], y: out i8[rows, cols]) grid(rows) block(96) {
            let v = f32(x.load<2>(block_id.x, thread_id.x * 2, fill=0));
            let top = block.reduce_all_max(max(abs(v[0]), abs(v[1])));
            var codes: i8[2];
            for at in range(2) { codes[at] = quantise(v[at], top); }
            y.store(block_id.x, thread_id.x * 2, codes);
        }""")
    x = np.random.default_rng(0).standard_normal((3, 171)).astype(DTYPES["bf16"])
    wide = x.astype("f4")
    expected = np.rint(wide / abs(wide).max(1, keepdims=True) * 200).clip(-128, 127).astype("i1")
    assert_same(anywhere.compile(path).k(x), expected)


@pytest.mark.parametrize("name", ON_VULKAN)
def test_more_blocks_than_one_axis_of_a_grid_allows(name, monkeypatch):
    monkeypatch.setattr(places, "_VULKAN_GRID", 3)
    on, x = runner(name), hard_values("i32", 20_000).reshape(200, 100)
    function = lambda x: (x.sum(1), x.T * 2, x.cumsum())  # noqa: E731
    fused = fuse(function, device=on.device, arch=on.arch)
    assert max(launch["blocks"] for launch in fused.explain(x)) > 3
    for ours, theirs in zip(fused(x), function(x), strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize("name", ON_VULKAN)
@pytest.mark.parametrize("shape", [(37, 101), (3, 5000)])
def test_arrays_larger_than_a_buffer(name, shape, monkeypatch):
    monkeypatch.setattr(places, "_VULKAN_BUFFER", 4000)
    on, x = runner(name), hard_values("i32", int(np.prod(shape))).reshape(shape)
    function = lambda x: (x.argmax(1), x - x.max(1, keepdims=True), x[::-1].cumsum(1), x.sum(0), x[1:] * 2)  # noqa: E731
    fused = fuse(function, device=on.device, arch=on.arch)
    assert len(fused.explain(x)) > 10
    for ours, theirs in zip(fused(x), function(x), strict=True):
        assert_same(ours, theirs)
