"""Each example against NumPy."""

import numpy as np
import pytest

from oracle import DTYPES, assert_same
from support import EXAMPLES


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture
def example(on, request):
    """The file that the test is named after, up to any `__`."""
    return on.compile(EXAMPLES / f"{request.node.originalname.removeprefix('test_').partition('__')[0]}.rk")


def group_sums(x, width):
    return np.add.reduceat(x, np.arange(0, x.size, width), dtype=x.dtype)


def softmax(x):
    e = np.exp(x.astype("f8") - x.astype("f8").max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def test_every_example_has_a_test():
    assert {f"test_{path.stem}" for path in EXAMPLES.glob("*.rk")} <= globals().keys()


def test_warp_sum(example, random):
    x = random.integers(0, 2**32, 1000, "u4")
    assert_same(example.warp_sum(x), group_sums(x, 32))


def test_normalise(example, random):
    x = random.random(200, "f4")
    np.testing.assert_allclose(example.normalise(x), x / group_sums(x, 32).repeat(32)[:200], 1e-6)


def test_partial_sum(example, random):
    x = random.integers(-99, 99, 301, "i8")
    assert_same(example.partial_sum(x), group_sums(x, 8))
    assert_same(example.partial_sum(x, LOG2=1), group_sums(x, 2))


def test_both_paths(example, random):
    x = random.integers(-(2**31), 0, 160, "i4")
    for result in example.both_paths(x):
        assert_same(result, x.reshape(-1, 32).max(axis=1).repeat(32))


def test_row_sum(example, random):
    x = random.integers(-99, 99, (5, 700)).astype("f4")
    assert_same(example.row_sum(x), x.sum(axis=1))
    assert example.row_sum(np.zeros((1, 0), "f4")).tolist() == [0]
    assert example.row_sum(np.zeros((0, 5), "f4")).tolist() == []


def test_recurrence(example, random):
    a, b = random.random((2, 3, 256), "f4")
    expected = b.astype("f8")
    for step in range(1, 256):
        expected[:, step] += a[:, step] * expected[:, step - 1]
    np.testing.assert_allclose(example.recurrence(a, b), expected, 1e-6)


@pytest.mark.parametrize("type, cols, tolerance", [("f32", 1030, 5e-6), ("bf16", 1024, 5e-3)])
def test_softmax(example, random, type, cols, tolerance):
    x = (random.standard_normal((3, cols)) * 3).astype(DTYPES[type])
    np.testing.assert_allclose(example.softmax(x).astype("f8"), softmax(x), tolerance)


def test_cross_entropy(example, random):
    logits, labels = random.standard_normal((4, 2501), "f4") * 5 + 100, np.array([0, 2500, 77, 3])
    logits[3, 8:] = -np.inf
    expected = -np.log(softmax(logits)[np.arange(4), labels])
    np.testing.assert_allclose(example.cross_entropy(logits, labels), expected, 1e-6, 1e-6)


@pytest.mark.parametrize("cols", [3, 1000])
def test_layer_norm(example, random, cols):
    x, (weight, bias) = random.standard_normal((3, cols), "f4") + 100, random.random((2, cols), "f4")
    wide = x.astype("f8")
    expected = (wide - wide.mean(axis=1, keepdims=True)) / np.sqrt(wide.var(axis=1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(example.layer_norm(x, weight, bias, 1e-5), expected * weight + bias, atol=1e-4)


@pytest.mark.parametrize("experts, k", [(8, 2), (100, 4)])
def test_top_k_gating(example, random, experts, k):
    scores = random.integers(-9, 9, (11, experts)).astype("f4")
    scores[0, 1:] = -np.inf
    chosen, weights = example.top_k_gating(scores, K=k)
    assert chosen.tolist() == np.argsort(-scores, axis=1, kind="stable")[:, :k].tolist()
    np.testing.assert_allclose(weights, softmax(np.take_along_axis(scores, chosen, 1)), 1e-6)


def test_quantise(example, random):
    x = random.standard_normal((4, 1101), "f4")
    x[3] = 0
    q, scale = example.quantise(x)
    assert_same(scale, abs(x).max(axis=1) / np.float32(127))
    assert_same(q[:3], np.rint(x[:3] / scale[:3, None]).astype("i1"))
    assert not q[3].any()


def test_spmv(example, random):
    dense = (random.integers(-9, 9, (70, 50)) * (random.random((70, 50)) < random.random((70, 1)) ** 3)).astype("f4")
    x, (rows, columns) = random.integers(-9, 9, 50).astype("f4"), dense.nonzero()
    starts = np.searchsorted(rows, np.arange(71)).astype("i4")
    np.testing.assert_array_equal(example.spmv(starts, columns.astype("i4"), dense[rows, columns], x), dense @ x)


def test_histogram(example, random):
    x, counts = random.binomial(255, 0.02, 10_001).astype("u1"), np.ones(256, "u4")
    example.histogram(x, counts)
    assert counts.tolist() == (np.bincount(x, minlength=256) + 1).tolist()


def test_compact(example, random):
    x = random.standard_normal(70_001, "f4")
    starts = example.offsets(example.count(x, 0.5))
    assert_same(example.scatter(x, 0.5, starts, kept=starts[-1]), x[x > 0.5])


def test_select(example, random):
    for size in (0, 20_001):
        x, y = random.standard_normal(size, "f4"), np.zeros(size, "f4")
        (count,) = example.select(x, -0.5, y)
        assert_same(y[:count], x[x > -0.5])


# Hard inputs. The CPU devices report any access that leaves an array.


def test_top_k_gating__of_nan_and_infinities(example):
    scores = np.zeros((5, 40), "f4")
    scores[0], scores[1], scores[2], scores[3, 37], scores[4, 2:] = np.nan, -np.inf, np.inf, np.nan, np.nan
    chosen, _ = example.top_k_gating(scores, K=3)
    assert chosen.tolist() == [[0, 1, 2], [0, 1, 2], [0, 1, 2], [37, 0, 1], [2, 3, 4]]


def test_top_k_gating__with_fewer_experts_than_k(example):
    chosen, weights = example.top_k_gating(np.array([[1, 2]], "f4"), K=3)
    assert chosen.tolist() == [[1, 0]]
    np.testing.assert_allclose(weights, softmax(np.array([[2, 1]])), 1e-6)


def test_cross_entropy__of_labels_that_name_no_class(example):
    logits = np.zeros((7, 4), "f4")
    logits[5:] = np.nan
    loss = example.cross_entropy(logits, np.array([-100, -1, 4, 2**40, 3, -100, 0]))
    np.testing.assert_allclose(loss, [0, 0, 0, 0, np.log(4), 0, np.nan], 1e-6)
    assert example.cross_entropy(np.zeros((1, 0), "f4"), np.array([0])).tolist() == [0]


def test_spmv__of_indices_out_of_range(example):
    starts, columns = np.array([-1, 0, 1, 2, 3, 2, 2**31 - 1, 3], "i4"), np.array([1, -1, 2], "i4")
    y = example.spmv(starts, columns, np.ones(3, "f4"), np.array([5, 7], "f4"))
    np.testing.assert_array_equal(y, [np.nan, 7, *[np.nan] * 5])


def test_compact__with_starts_out_of_range(example):
    x = np.array([1, np.nan, 2, 3, 4], "f4")
    assert example.scatter(x, 0, np.array([-1, 0]), kept=2).tolist() == [2, 3]


def test_layer_norm__of_a_row_whose_squares_overflow(example):
    y = example.layer_norm(np.full((1, 300), 3e19, "f4"), np.ones(300, "f4"), np.zeros(300, "f4"), 1e-5)
    assert not y.any()


def test_quantise__of_rows_that_are_not_finite(example):
    q, scale = example.quantise(np.array([[1, np.nan], [1, np.inf]], "f4"))
    np.testing.assert_array_equal(scale, [np.nan, np.inf])
    assert not q.any()
