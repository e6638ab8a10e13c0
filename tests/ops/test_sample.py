import numpy as np
import pytest

from oracle import DTYPES
from reducegen import LaunchError, ops


@np.errstate(all="ignore")
def drawn(logits, uniform, temperature, top_k, top_p):
    """Of one row, by a sort in f64."""
    x = np.where(np.isnan(logits), -np.inf, logits).astype(np.float64)
    order = np.argsort(-x, kind="stable")[:top_k]
    if x.max() == -np.inf or temperature == 0:
        return order[0]
    shares = np.exp(np.where(x[order] == x.max(), 0, x[order] - x.max()) / temperature)
    is_kept = np.cumsum(shares) - shares < top_p * shares.sum()
    is_kept[0] = True
    kept = np.zeros(len(x))
    kept[order[is_kept]] = shares[is_kept]
    return min(np.searchsorted(np.cumsum(kept), uniform * kept.sum(), "right"), np.flatnonzero(kept)[-1])


def hard_rows(tokens, type):
    """With a uniform, a temperature and a `top_p` for each."""
    rng = np.random.default_rng(tokens)
    x = rng.standard_normal((12, tokens)) * 2
    uniform, temperature, top_p = rng.random(12), rng.uniform(0.5, 2, 12), rng.uniform(0.2, 0.95, 12)
    x[0], x[1] = np.nan, -np.inf
    x[2], x[3], temperature[3] = x[2].round(), x[3].round().clip(None, 1), 0  # ties
    x[4, :3], x[4, 3], uniform[4] = [-np.inf, np.nan, -np.inf], 5, 0
    x[5, -3:], x[5, -4], uniform[5], top_p[5] = -np.inf, 5, 1, 1
    x[6, 5::7] = np.inf
    x[7], uniform[7] = np.where(np.arange(tokens) % 2, 0.0, -0.0), 1  # the last of those that the filters leave
    x[8], top_p[9] = x[8] - 20, 0
    return x.astype(DTYPES[type]), uniform.astype(np.float32), temperature.astype(np.float32), top_p


@pytest.mark.parametrize(
    ("tokens", "type", "top_k", "has_top_p"),
    [(61, "f32", None, False), (301, "f32", 20, True), (301, "f32", None, True), (2051, "bf16", None, True)],
)
def test_each_way_of_drawing(tokens, type, top_k, has_top_p, device):
    x, uniform, temperature, top_p = hard_rows(tokens, type)
    top_p = top_p if has_top_p else np.ones(12)
    chosen = ops.sample(x, uniform, temperature, top_k, top_p if has_top_p else None, device=device)
    rows = zip(x, uniform, temperature, top_p, strict=True)
    assert chosen.dtype == np.int64
    assert chosen.tolist() == [drawn(row, float(u), float(t), top_k, p) for row, u, t, p in rows]


def test_even_draws_give_each_token_its_share(device):
    logits = np.broadcast_to(np.log([0.25, 0.125, 0.5, 0.125]) * 2, (2, 8, 4))
    chosen = ops.sample(logits, (np.arange(16).reshape(2, 8) + 0.5) / 16, 2.0, device=device)
    assert chosen.tolist() == [[0, 0, 0, 0, 1, 1, 2, 2], [2, 2, 2, 2, 2, 2, 3, 3]]


def test_top_k_and_top_p_take_few_launches(monkeypatch):
    monkeypatch.setenv("REDUCEGEN_ARCH", "sm_90")
    assert len(ops.sample.explain(np.empty((8, 128256), DTYPES["bf16"]), np.empty(8, "f4"), 0.8, 50, 0.9)) <= 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((2, 4), np.int32), 0.5), "`logits` must hold rows of 1 to 16,777,216 floats, not int32"),
        ((np.ones((2, 0)), 0.5), "`logits` must hold rows of 1 to"),
        ((np.ones((2, 4)), np.ones(4)), r"`uniform` has shape \(4,\), but the rows of `logits` need \(2,\)"),
        ((np.ones((2, 4)), 0.5, None), "`temperature` must be a number or an array, not a NoneType"),
        ((np.ones((2, 4)), 0.5, 1.0, 0), "`top_k` must be None, or an int of at least 1"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(LaunchError, match=message):
        ops.sample(*arguments)
