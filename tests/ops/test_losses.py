"""`cross_entropy` and `add_rms_norm` beside NumPy."""

import ml_dtypes
import numpy as np
import pytest

from reducegen import LaunchError, ops

X = np.random.default_rng(0).standard_normal((5, 37)).astype("f4") * 9
LABELS = np.array([3, 36, -100, 0, 7])
LOGS = X - np.logaddexp.reduce(X.astype("f8"), 1, keepdims=True)


def test_the_loss_and_its_gradient(device):
    shares = (np.eye(37)[LABELS % 37] * 0.75 + 0.25 / 37) * (LABELS >= 0)[:, None]
    options = {"label_smoothing": 0.25, "device": device}
    losses = ops.cross_entropy(X, LABELS, reduction="none", **options)
    np.testing.assert_allclose(losses, -(shares * LOGS).sum(1), 1e-6)
    assert ops.cross_entropy(X[1], LABELS[1:2].reshape(()), **options) == losses[1]
    gradient, *_ = ops.cross_entropy.vjp(1.0, X, LABELS, **options)
    np.testing.assert_allclose(gradient, (np.exp(LOGS) * shares.sum(1, keepdims=True) - shares) / 4, 1e-5, 1e-7)


@pytest.mark.parametrize("classes", [999, 32_769])
def test_narrow_logits_that_are_masked_or_not_finite(device, classes):
    x, labels = np.random.default_rng(1).standard_normal((4, classes)).astype(ml_dtypes.bfloat16), np.full(4, 5)
    x[0, 6::2], x[1], x[2, 9], x[3, 9] = -np.inf, -np.inf, np.inf, np.nan
    logs = x[0].astype("f8") - np.logaddexp.reduce(x[0].astype("f8"))
    losses = ops.cross_entropy(x, labels, reduction="none", device=device).astype("f8")
    np.testing.assert_allclose(losses, [-logs[5], np.nan, np.nan, np.nan], 2**-8)
    gradient = ops.cross_entropy.vjp(1.0, x[:1], labels[:1], device=device)[0].astype("f8")
    np.testing.assert_allclose(gradient[0], np.exp(logs) - (np.arange(classes) == 5), 2**-7)


def test_with_every_label_ignored_the_mean_is_nan_and_the_gradient_is_zero(device):
    x, labels = np.full((2, 3), -np.inf, "f4"), np.full(2, 255, "u1")
    assert np.isnan(ops.cross_entropy(x, labels, 255, device=device))
    assert not ops.cross_entropy.vjp(1.0, x, labels, 255, device=device)[0].any()


@pytest.mark.parametrize("place", ["stand-in", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_on_a_gpu_a_label_out_of_range_makes_its_row_nan(place, request):
    gpu = request.getfixturevalue("gpu" if place == "stand-in" else "cupy")
    there, back = (gpu.array, gpu.fetch) if place == "stand-in" else (gpu.asarray, gpu.asnumpy)
    x, labels, is_wrong = there(X), there(np.array([3, 37, -1, 2**40, -100])), [False, True, True, True, False]
    assert np.isnan(back(ops.cross_entropy(x, labels, reduction="none"))).tolist() == is_wrong
    gradient = back(ops.cross_entropy.vjp(1.0, x, labels)[0])
    assert np.isnan(gradient).all(1).tolist() == np.isnan(gradient).any(1).tolist() == is_wrong


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.cross_entropy(X, LABELS + 1), "must hold classes"),
        (lambda: ops.cross_entropy(X[None], LABELS[None]), "pass `axis=-1`"),
        (lambda: ops.cross_entropy(X, LABELS, label_smoothing=1.5), "from 0 to 1"),
        (lambda: ops.cross_entropy(X, LABELS, reduction="max"), "`reduction` must be one of"),
        (lambda: ops.cross_entropy(X[:, :0], LABELS), "no classes"),
        (lambda: ops.add_rms_norm(X, X[0]), "`residual` has shape"),
    ],
)
def test_what_is_wrong_is_named(call, message):
    with pytest.raises(LaunchError, match=message):
        call()


def test_add_rms_norm_normalises_the_sum_that_it_returns(device):
    x, residual, weight = (each.astype(ml_dtypes.bfloat16) for each in (X, X[::-1] / 7, X[0]))
    y, total = ops.add_rms_norm(x, residual, weight, device=device)
    np.testing.assert_array_equal(total, x + residual, strict=True)
    wide = total.astype("f8")
    np.testing.assert_allclose(y.astype("f8"), wide / np.sqrt((wide**2).mean(1, keepdims=True)) * weight, 2**-8)
    assert len(ops.add_rms_norm.explain(x, residual, weight)) == 1
