"""`vjp` beside central differences of the same function in NumPy, and the bits of what it sums."""

import ml_dtypes
import numpy as np
import pytest

import reducegen
from fused_cases import compose, laid_out, tree
from reducegen import CompileError, LaunchError, fuse, ops

UNARY = """negative floor absolute square reciprocal sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh
    tanh arcsin arccos arctan arcsinh arctanh deg2rad rad2deg sinc"""
BINARY = "divide maximum minimum fmax fmin copysign fmod remainder hypot arctan2 logaddexp logaddexp2"
# Where `ops` stands, NumPy follows after an arrow.
LINES = [
    "; ".join(f"np.{name}(abs(v) / 4)" for name in UNARY.split()) + "; np.arccosh(1 + v * v); 2.0**v; np.modf(v)[0]",
    "; ".join(f"np.{name}(m, v)" for name in BINARY.split())
    + "; abs(m) ** v; m**-2; np.clip(m, -v, 1); np.divmod(m, v)[1]",
    "x.T.reshape(4, 15); x[1, ::-2, None]; x[:, 1::3]; np.tile(m, (2, 1, 3)); np.concatenate([m, v[None]])",
    "x[:, k, 1]; m[k, k % 4]; np.take_along_axis(x, x.argmax(1, keepdims=True), 1); np.roll(x, 2, 1)",
    "np.take_along_axis(m.T, k[None], 1); np.logaddexp.reduce(x, 1); np.logaddexp.accumulate(m)",
    "x.sum((0, 2)); x.prod(1); x.max(0, initial=0.5); x.var(0); x.std((1, 2), ddof=1); x @ m.T",
    "np.linalg.norm(m); np.linalg.norm(m, 3, 1); x.cumsum(); x.cumprod(1); np.minimum.accumulate(m)",
    "ops.cumsum(x, (0, 1), True, True) -> (x.reshape(15, 4)[::-1].cumsum(0)[::-1].reshape(x.shape) - x)"
    "; ops.cumprod(m, 1, True) -> m.cumprod(1) / m; ops.sum(x, 1, exact=True) -> x.sum(1)",
    "ops.scan(compose, (m, v), (1, 0), 1, True)[1] -> recurrence(m[:, ::-1], v[::-1])[:, ::-1]"
    "; ops.reduce(compose, (m, v), (1, 0), 1)[1] -> recurrence(m, v)[:, -1]",
    "ops.topk(x, 2, 1)[0] -> -np.sort(-x, 1)[:, :2]"
    "; ops.topk(x.ravel(), 11, largest=False)[0] -> np.sort(x, None)[:11]",
    "ops.segment_reduce(m, ends, 'max') -> np.stack([m[1:3].max(0), m[3:].max(0)])"
    "; ops.segment_softmax(m, ends)[1:3] -> np.exp(m[1:3]) / np.exp(m[1:3]).sum(0)"
    "; ops.scatter_reduce(m, k[:5] % 2, 3, 'mean')[:2] -> np.stack([m[:4].mean(0), m[4]])"
    "; ops.segment_reduce(m, ends, 'prod') -> np.stack([m[1:3].prod(0), m[3:].prod(0)])",
]


def recurrence(decay, inputs):
    states = [np.zeros(len(decay))]
    for a, b in zip(decay.T, inputs, strict=True):
        states.append(a * states[-1] + b)
    return np.stack(states[1:], 1)


@pytest.mark.parametrize("line", LINES, ids=lambda line: line[:30])
def test_each_rule(nvidia, line):
    rng, texts = np.random.default_rng(len(line)), [text.split(" -> ") for text in line.split("; ")]
    arrays, k = [rng.standard_normal(shape) for shape in ((3, 5, 4), (5, 4), 4)], np.array([4, 0, 2, 2, 3, 1], "i4")
    names = {"np": np, "ops": ops, "compose": compose, "recurrence": recurrence, "ends": np.array([1, 3, 5])}
    ours, theirs = (eval(f"lambda x, m, v, k: [{', '.join(t[side] for t in texts)}]", names) for side in (0, -1))
    grads = [rng.standard_normal(np.shape(y)) * np.ones(()) for y in theirs(*arrays, k)]
    *found, of_integers = fuse(ours, **nvidia).vjp([*map(np.asarray, grads)], *(laid_out(rng, a) for a in arrays), k)
    assert of_integers is None

    def loss(array, index, step):
        array[index] += step
        total = sum((y * grad).sum() for y, grad in zip(theirs(*arrays, k), grads, strict=True))
        array[index] -= step
        return total

    for array, gradient in zip(arrays, found, strict=True):
        slopes = [(loss(array, at, 1e-6) - loss(array, at, -1e-6)) / 2e-6 for at in np.ndindex(array.shape)]
        np.testing.assert_allclose(0 if gradient is None else gradient.ravel(), slopes, 1e-5, 1e-5)


def test_a_weights_gradient_is_the_tree_in_any_layout(nvidia):
    rng = np.random.default_rng(0)
    x, grad, w = (rng.standard_normal(shape, "f4") for shape in ((3, 43, 10), (3, 43, 10), 10))
    scaled, rows = fuse(lambda x, w: x * w, **nvidia), rng.integers(3, size=129)
    for _ in range(2):
        found = scaled.vjp(laid_out(rng, grad), laid_out(rng, x), w)[1]
        assert found.tobytes() == tree((grad * x).reshape(-1, 10).T).tobytes()
    found, _ = fuse(lambda table, rows: table[rows], **nvidia).vjp(grad := grad.reshape(-1, 10), x[0, :3], rows)
    assert found.tobytes() == np.stack([tree(grad[rows == row].T) for row in range(3)]).tobytes()


def test_a_rows_gradient_does_not_depend_on_its_batch(nvidia):
    rng, norm = np.random.default_rng(1), fuse(ops.layer_norm, **nvidia)
    x, grad = (rng.standard_normal((40, 77)).astype(ml_dtypes.bfloat16) for _ in range(2))
    (whole,), (alone,) = norm.vjp(grad, np.asfortranarray(x)), norm.vjp(grad[7], x[7])
    assert (whole.dtype, whole[7].tobytes()) == (x.dtype, alone.tobytes())


def test_masked_logits_give_no_nan(nvidia):
    x = np.array([[1, -np.inf, 1], [-np.inf] * 3], "f4")
    functions = ops.softmax, ops.log_softmax, ops.logsumexp, ops.logcumsumexp
    (found,) = fuse(lambda xs: [f(x, 1) for f, x in zip(functions, xs, strict=True)], **nvidia).vjp([1.0] * 4, [x] * 4)
    expected = [[0, 0, 0], [0, 0, 0]], [[-0.5, 1, -0.5], [1, 1, 1]], [[0.5, 0, 0.5], [0] * 3], [[2.5, 0, 0.5], [0] * 3]
    np.testing.assert_allclose(found, expected, 1e-6)


def test_a_norms_gradient_neither_overflows_nor_cancels(nvidia):
    x, grad = np.array([[3, 4], [1, -1]], "f4") * np.float32([[1e30], [1e-30]]), np.array([[1, 0]] * 2, "f4")
    (found,) = fuse(lambda x: ops.rms_norm(x, eps=0), **nvidia).vjp(grad, x)
    np.testing.assert_allclose(found, [np.array([16, -12]) / 25 / 12.5**0.5 / 1e30, [0.5e30, 0.5e30]], 1e-6)


def test_the_gradients_are_shaped_like_the_arguments():
    def function(pair, mask, scale=2.0, *, bias, unused=None):
        total = pair["a"] * scale
        total += bias
        return {"sum": total.sum(), "rest": (np.where(mask, pair["b"][0], 0), mask.sum())}

    x, fused = np.ones((2, 3), "f2"), fuse(function, device="cpu")
    grads = {"sum": 3.0, "rest": (x * 5, None)}
    pair, mask, bias, unused = fused.vjp(grads, {"a": x, "b": [x, 7]}, x > 0, bias=x[0], unused=x, device="cpu")
    assert (mask, unused, pair["b"][1]) == (None, None, None)
    for found, expected in ((pair["a"], x * 6), (pair["b"][0], x * 5), (bias, x[0] * 6)):
        np.testing.assert_array_equal(found, expected, strict=True)
    assert ops.softmax.vjp(x[:0], x[:0])[0].shape == (0, 3)


def test_what_is_wrong_is_named():
    x = np.ones((2, 3))
    for grads, message in ((x[0], r"has shape \(3,\), but"), ((x,), "must be an array"), (x * 1j, "is complex")):
        with pytest.raises(LaunchError, match=f"`grads` {message}"):
            ops.softmax.vjp(grads, x)
    with pytest.raises(LaunchError, match="`grads` must be a tuple of 2"):
        ops.topk.vjp(x, x, 3)
    with pytest.raises(LaunchError, match="no second derivatives"):
        fuse(lambda x: ops.softmax.vjp(x, x)[0]).vjp(x, x)


def test_a_step_with_no_rule_is_an_error_and_not_a_zero():
    bare = reducegen.fusion.trace.array.Traced
    with pytest.raises(CompileError, match="no gradient can be derived"):
        fuse(lambda x: bare(x.node, x.sizes)).vjp(1.0, np.ones(3))
