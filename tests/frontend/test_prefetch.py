"""`prefetch` is a hint: it reaches NVIDIA's code, and changes no result anywhere."""

import numpy as np
import pytest

import reducegen
from reducegen import CompileError
from support import Runner
from vendors import emitted, validated

SOURCE = """kernel k(x: f32[rows, cols], far: i64, y: out f32[rows]) grid(rows) block(32) {
    x.prefetch(block_id.x + far, thread_id.x + 32 * arange<2>() - 1);
    let total = block.reduce_add(x[block_id.x, thread_id.x]);
    if thread_id.x == 0 { y[block_id.x] = total; }
}"""
X = np.arange(200, dtype="f4").reshape(5, 40)


@pytest.mark.parametrize("far", [1, -3, 2**40])
def test_any_index_is_harmless(on, far):
    for x in (X, X[::-1, 3:]):
        assert on.compile(SOURCE).k(x, far).tolist() == x[:, :32].sum(1).tolist()


def test_the_ptx_has_each_one_and_is_proved():
    module = Runner("cpu", "sm_75").compile(SOURCE)
    assert module.ptx.count("prefetch.global.L2") == 2
    assert module.prove(strict=True).ok


def test_the_other_back_ends_drop_it():
    assert "prefetch" not in emitted(Runner("cpu", "gfx942").compile(SOURCE), "asm")
    assert "prefetch" not in Runner("cpu", "sm_90").compile(SOURCE).cuda
    validated(Runner("cpu", "vulkan-32").compile(SOURCE))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("shared s: f32[4]; s.prefetch(0);", "in shared memory"),
        ("x.prefetch(0, 0);", "takes 1 index"),
        ("x.prefetch(0, where=true);", "only an index for each axis"),
        ("x.prefetch(0.5);", "an index"),
    ],
)
def test_what_is_refused(statement, message):
    with pytest.raises(CompileError, match=message):
        reducegen.compile(f"kernel k(x: f32[4]) grid(1) block(1) {{ {statement} }}", device="cpu")
