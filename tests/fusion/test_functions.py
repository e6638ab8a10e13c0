"""NumPy's functions give under `fuse` what they give outside it."""

import numpy as np
import pytest

from fused_cases import laid_out
from reducegen import LaunchError, fuse

VIEWS = """
    x.T; x.mT; x.transpose(1, 0, 2).reshape(5, -1); x.reshape(6, 10, order="F"); x.T.reshape(4, 15).sum(1)
    x[1]; x[:, -1, ::-2]; x[..., None, 1:3]; x[::2, 4:0:-3] * 2; x[:, :0].sum(1); x.T.ravel()[7:40:3]
    np.moveaxis(x, 0, -1); np.swapaxes(x, 0, 2); np.squeeze(x[:1]); np.expand_dims(m, (0, 2)); np.flip(x, (0, 2))
    np.broadcast_to(v, (2, 4)); np.repeat(m, 3, 0); np.tile(m, (2, 1, 3)); np.split(x, 2, 2)[1]; np.diff(x, 2, 1)
    np.concatenate([m, v[None], m[:2] * 2]); np.stack([v, -v], 1); np.roll(x, 2, 1); np.roll(m, -3)
    np.diagonal(x, 1, 1, 2); np.tril(m); np.triu(x, 1).sum(-1); np.zeros_like(m) + np.full_like(v, 3)
"""
GATHERS = """
    np.hstack([m, m]); np.vstack([m, v]); np.column_stack([v, v]); np.atleast_2d(v); np.unstack(x, axis=1)[2]
    np.pad(m, ((1, 0), (2, 3)), constant_values=7); np.lib.stride_tricks.sliding_window_view(x, (2, 3), (1, 2))
    m[k]; m[k, k % 4]; x[:, k, 1]; x[1, :, k % 4]; m[[0, -1, 2]]; np.take(x, k, 1); np.take(m, k * 3)
    np.take_along_axis(x, x.argmax(1, keepdims=True), 1); np.take_along_axis(m.T, k[None], -1).sum(1)
    x.sum(2)[:, k]; np.where(np.arange(4) <= np.arange(5)[:, None], m, -np.inf); m * np.array([1.5, 2, 0, 4])
"""
REDUCTIONS = """
    x.sum(); x.sum(()); x.prod((0, 2)); x.mean(1, keepdims=True); x.var(0); x.std((1, 2), ddof=1); np.ptp(x, 1)
    x.max((0, 1), initial=0.5); x.min(-1, where=x > 0, initial=9); x.sum(1, where=x < 0); x.mean(0, where=x < 9)
    x.argmin(); (x > 1).any(1); (x > -1).all((0, 2)); np.count_nonzero(x > 0, axis=2); k.sum(dtype="i1"); k.mean()
    np.nansum(n, 0); np.nanmean(n, 1); np.nanmax(n); np.nanmin(n, 0); np.nanprod(n, 1); n.max(0); n.argmax(1)
    np.average(m, 1, v); np.linalg.norm(m); np.linalg.norm(x, 1, 1); np.linalg.vector_norm(x, axis=(0, 2), ord=3)
    np.add.reduce(x); np.logaddexp.reduce(x, 1); np.bitwise_xor.reduce(k); np.trace(m); (x - x.mean(0)).max(2).sum(0)
"""
PRODUCTS = """
    np.tensordot(x, m); np.tensordot(x, m, (1, 0)); np.select([m > 1, m > 0], [m, -m], 5); np.sinc(m); x.view("i8")
    np.nanvar(n, 0); np.nanstd(n, ddof=1); np.nanargmax(n, 1); np.nanargmin(n); np.allclose(m, n); np.fliplr(m)
    np.matvec(x, v); np.vecmat(m[:, 0], x); np.flipud(m); np.atleast_1d(v.sum()); np.hstack([v, v])
    m @ v; x @ m.T; v @ m.T; np.dot(x, v); np.inner(m, m); np.vecdot(x, m); np.vdot(m, m); np.outer(v, k)
    np.einsum("abc,bc->a", x, m); np.einsum("...c,dc", x, m); np.subtract.outer(v, m); np.isclose(m, m + 1e-5)
    np.clip(x, -v, 1); np.round(x, 2); np.nan_to_num(n); x.astype("i2"); np.isposinf(n); x[0] ** 3 + 2**k[:4]
"""


@pytest.mark.parametrize(
    "line", [line.strip() for line in (VIEWS + GATHERS + REDUCTIONS + PRODUCTS).split("\n") if line]
)
def test_each_function(nvidia, line):
    rng, texts = np.random.default_rng(len(line)), line.split("; ")
    x, m, v = (rng.standard_normal(shape) for shape in ((3, 5, 4), (5, 4), 4))
    arrays = x, m, v, np.array([4, 0, 2, 2, 3, 1], "i4"), np.where(np.eye(5, 4), np.nan, m)
    function = eval(f"lambda x, m, v, k, n: [{', '.join(texts)}]", {"np": np})
    actual = fuse(function, **nvidia)(*(laid_out(rng, array) for array in arrays))
    for text, ours, theirs in zip(texts, actual, function(*arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-13, 1e-14, err_msg=text, strict=True)


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 4, 0), (), (1, 1)])
def test_arrays_with_no_element_or_one(shape):
    def function(x):
        return x * 2, x.sum(), x.prod(), x.any(), x.all(), x.max(initial=-1), x.T.sum(x.ndim - 1 if x.ndim else None)

    x = np.full(shape, 3, "f4")
    for ours, theirs in zip(fuse(function, device="cpu")(x), function(x), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_sum_of_negative_zeros_keeps_their_sign(nvidia):
    x = np.full((3, 37), -0.0, "f4")
    assert all(np.signbit(y).all() for y in fuse(lambda x: (x.sum(0), x.sum(1), x.sum()), **nvidia)(x))


@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_an_index_out_of_range_is_an_error_on_the_host(index):
    with pytest.raises(LaunchError, match="index is out of range"):
        fuse(lambda x, k: x[k].sum(), device="cpu")(np.ones((5, 2)), np.array([0, index]))
