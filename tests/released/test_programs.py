"""Programs of the first release give the same values. The expected ones come from NumPy and plain Python."""

import math
from functools import reduce
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reducegen

HERE = Path(__file__).parent


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def whole(*shape, dtype=np.int32, low=-1000, high=1000):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def tree(x):
    x = list(x)
    while len(x) > 1:
        x = [x[i] + x[i + 1] if i + 1 < len(x) else x[i] for i in range(0, len(x), 2)]
    return x[0]


def in_groups(x, size, function):
    """For each thread, `function` of its group and its rank in that."""
    return [function(x[i - i % size :][:size], i % size) for i in range(len(x))]


def total(x, _):
    return tree(x)


def inclusive(x, rank):
    return tree(x[: rank + 1])


def exclusive(x, rank):
    return tree(x[:rank]) if rank else 0


def segment(x, heads, i):
    return x[max(j for j in range(i + 1) if heads[j] or j % 32 == 0) : i + 1]


def softmax(x):
    e = np.exp(x.astype(np.float64))
    return e / e.sum(-1, keepdims=True)


def test_subgroup_examples(build):
    x = whole(70, dtype=np.uint32, low=0)
    assert_array_equal(build("examples/warp_sum.rk").warp_sum(x), np.add.reduceat(x, [0, 32, 64]))
    assert_array_equal(build("manual/sums.rk", "sm_75").sums(x), np.add.reduceat(x, [0, 32, 64]))
    x = whole(70)
    for y in build("examples/both_paths.rk").both_paths(x):
        assert_array_equal(y, in_groups(x, 32, lambda group, _: max(group)))
    assert_array_equal(build("examples/partial_sum.rk").partial_sum(x), np.add.reduceat(x, range(0, 70, 8)))
    x = normal(70)
    assert_array_equal(build("examples/normalise.rk").normalise(x), x / in_groups(x, 32, total))


def test_row_examples(build):
    x = normal(3, 200)
    assert_array_equal(build("examples/row_sum.rk").row_sum(x), [tree(row) for row in x])
    for file in ("examples/softmax.rk", "manual/plain.rk", "manual/fast.rk"):
        assert_allclose(build(file).softmax(x), softmax(x), rtol=1e-5)
    labels = np.array([0, 199, 7])
    loss = build("examples/cross_entropy.rk").cross_entropy(x, labels)
    assert_allclose(loss, -np.log(softmax(x)[range(3), labels]), rtol=1e-5)
    y = build("examples/layer_norm.rk").layer_norm(x, x[0], x[1], eps=1e-5)
    assert_allclose(y, (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5) * x[0] + x[1], atol=1e-5)
    q, scale = build("examples/quantise.rk").quantise(x)
    assert_array_equal(scale, abs(x).max(1) / np.float32(127))
    assert_array_equal(q, np.rint(x / scale[:, None]))
    chosen, weights = build("examples/top_k_gating.rk").top_k_gating(x[:, :64])
    assert_array_equal(chosen, np.argsort(-x[:, :64])[:, :2])
    assert_allclose(weights, softmax(np.take_along_axis(x, chosen, 1)), rtol=1e-5)


def test_irregular_examples(build):
    x, counts = whole(5000, dtype=np.uint8), np.ones(256, np.uint32)
    assert build("examples/histogram.rk").histogram(x, counts) is None
    assert_array_equal(counts, np.bincount(x, minlength=256) + 1)
    x, compact = normal(600), build("examples/compact.rk")
    starts = compact.offsets(compact.count(x, 0.5))
    assert_array_equal(compact.scatter(x, 0.5, starts, kept=int(starts[-1])), x[x > 0.5])
    y = build("examples/spmv.rk").spmv(np.int32([0, 2, 2, 3]), np.int32([0, 2, 1]), np.float32([1, 2, 3]), x[:3])
    assert_array_equal(y, [x[0] + 2 * x[2], 0, 3 * x[1]])
    b = whole(1, 256, dtype=np.float32)
    assert_array_equal(build("examples/recurrence.rk").recurrence(np.ones_like(b), b), b.cumsum(1))


def test_the_manual(build, device, capsys):
    x = normal(2, 130)
    assert_array_equal(build("manual/scale.rk").scale(x, by=3), 3 * x)
    assert build("manual/statements.rk").statements(np.int32([5, 500, 90, -4, 80])).tolist() == [85]
    x = normal(64)
    assert_array_equal(build("manual/helpers.rk").centre(x), x - tree(x) / 64)
    assert build("manual/registers.rk").registers(x[:4])[0] == x[0] * np.float32(0.1) + x[3] * np.float32(0.4)
    x, counts = whole(256, dtype=np.uint32), np.zeros(10, np.uint32)
    build("manual/count_digits.rk").count_digits(x, counts)
    assert_array_equal(counts, np.bincount(x % 10))
    y = build("manual/recurrence.rk").recurrence(np.ones(64, np.uint32), x[:64])
    assert_array_equal(y, x[:64].cumsum(dtype=np.uint32))
    x = normal(1200)
    assert build("manual/total.rk").total(x)[0] == tree(x)
    build("manual/peek.rk").peek()
    if device == "cpu":
        assert "block 0, thread 0: sum 496" in capsys.readouterr().out
        with pytest.raises(reducegen.LaunchError, match="race"):
            build("manual/reverse.rk").reverse()


def test_statements_and_expressions(build):
    module = build("programs/syntax.rk")
    y = module.forms(np.int32([-17, 4, -3, 10, 21, 6, 33, 8]), flag=True)
    expected = [-3, -2, 6, -1, 4, 120, ((42 << 3 >> 1 | 0x101) & 0x1F7) ^ 0x11, 21, 8061004, 8, 33, 1, 50807]
    expected += [(13 << 2 & 0xFC ^ 5) | 64, -2, 2, 239, 72, 5000000001, 1, 4000, -32513, 0x40800000, 126]
    assert y.tolist() == expected
    for (z, y, x, rank), found in zip(np.ndindex(2, 2, 3, 48), module.ids().reshape(-1, 17).tolist(), strict=True):
        i, j, k = rank % 8, rank // 8 % 3, rank // 24
        assert found == [i, j, k, 8, 3, 2, 3, 2, 2, 8 * x + i, 3 * y + j, 2 * z + k, rank % 32, rank // 32, 32, x, y]
    assert module.settings(np.ones((1, 4), np.float32), rows=2).tolist() == [[0.5] * 4, [0] * 4]
    assert module.settings(np.int8([[5, 7]]), rows=3, TWICE=True, GAIN=2).tolist() == [[20, 28], [0, 0], [0, 0]]
    single, double, integers = module.literals()
    assert_array_equal(single, np.float32([0.1, 1 / 3, 3.5, 3]))
    assert double.tolist() == [0.1, 1e300, 0.1 + 0.2]
    assert integers.tolist() == [9, -23, 1 << 40, -3]


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integer_operations(build, dtype):
    info = np.iinfo(dtype)
    numbers = [0, 3, 7, 100, info.max, *([info.min, -7] if info.min else [])]
    pairs = [(p, q) for p in numbers for q in numbers]

    def results(p, q):
        d, bits, count = q or 1, p % 2**info.bits, q if 0 <= q < info.bits else info.bits
        quotient = abs(p) // abs(d) * (1 if (p < 0) == (d < 0) else -1)
        exact = [p + q, p - q, p * q, quotient, p - quotient * d, p & q, p | q, p ^ q, ~p, p << count, p >> count]
        exact += [abs(p), min(p, q), max(p, q, 3), min(max(p, 2), 100), bits.bit_count(), info.bits - bits.bit_length()]
        exact += [(p & -p).bit_length() - 1 if p else info.bits, p < q, p <= q, p > q, p >= q, p == q, p != q]
        return [(number - info.min) % 2**info.bits + info.min for number in exact]

    y = build("programs/scalars.rk").integers(*np.array(pairs, dtype).T)
    assert y.tolist() == [results(p, q) for p, q in pairs]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_float_operations(build, dtype):
    numbers = np.array([0.1, -2.5, 3.5, 300, np.inf, np.nan]).astype(dtype)
    p, q = np.repeat(numbers, 6), np.tile(numbers, 6)
    with np.errstate(all="ignore"):
        expected = [p + q, p - q, p * q, p / q, -p, abs(p), np.minimum(p, q), np.maximum(p, q), np.fmin(p, q)]
        expected += [np.fmax(p, q), np.sqrt(p), np.floor(p), np.ceil(p), np.trunc(p), np.rint(p), np.copysign(p, q)]
        expected += [p * q + p, p < q, np.isnan(p), np.nan_to_num(np.trunc(p.astype(float)).clip(-128, 127))]
    assert_array_equal(build("programs/scalars.rk").floats(p, q).astype(float).T, np.array(expected, float))


def test_elementary_functions(build):
    module, x = build("programs/scalars.rk"), np.arange(1, 9) * 0.375
    expected = [np.exp(x), np.exp2(x), np.expm1(x), np.tanh(x), np.log(x), np.log2(x), np.log10(x), np.log1p(x)]
    expected += [x**1.5, np.sin(x), np.cos(x), np.tan(x), [math.erf(p) for p in x], x**-0.5, x * x + 1]
    assert_allclose(module.elementary(x).T, expected, rtol=1e-15)
    assert_allclose(module.elementary(x.astype(np.float32)).T, expected, rtol=3e-7)
    expected = [np.exp2(x), np.exp(x), np.log2(x), np.log(x), 1 / x, 3 / x, x**-0.5, np.sin(x), np.cos(x)]
    assert_allclose(module.approximate(x.astype(np.float32)).T, expected, rtol=2e-6, atol=1e-6)


def test_memory(build):
    module = build("programs/memory.rk")
    x, y = whole(2, 27, dtype=np.int16), np.zeros((2, 27), np.int16)
    module.vectors(x, y)
    assert_array_equal(y, np.pad(x, [(0, 0), (1, 0)], constant_values=-5)[:, :-1] + 1)
    assert_array_equal(module.transpose(normal(8, 4)), normal(8, 4).T)
    for dtype in (np.int32, np.uint64):
        x, own, real = whole(64, dtype=dtype, low=1), np.arange(64, dtype=dtype), np.float32([1])
        totals = np.array([0, 5000, 0, 0xFFF, 0, 0, 0], dtype)
        assert module.atomics(x, totals, own, real=real).tolist() == list(range(64))
        bitwise = [np.bitwise_and.reduce(x | 0xF0), np.bitwise_or.reduce(x), np.bitwise_xor.reduce(x)]
        assert totals.tolist() == [x.sum(), x.min(), x.max(), *bitwise, x.sum()]
        assert (own.tolist(), real[0]) == (x.tolist(), 33)


@pytest.mark.parametrize(
    ("arch", "dtype", "threads"), [("sm_80", np.float32, 200), ("sm_75", np.float64, 45), ("sm_80", np.float16, 64)]
)
def test_float_sums_keep_their_order(build, arch, dtype, threads):
    x, heads = normal(threads, dtype=dtype) * 9, whole(threads) > 600
    y, first = build("programs/collectives.rk", arch).sums(x, heads)
    x = x.astype(np.promote_types(dtype, np.float32))
    groups = [(32, total), (4, total), (threads, total), (32, inclusive), (8, exclusive)]
    groups += [(threads, inclusive), (threads, exclusive), (32, total)]
    expected = [in_groups(x, *group) for group in groups]
    expected.append([sum(segment(np.trunc(x), heads, i)) for i in range(threads)])
    assert_array_equal(y.T, np.array(expected).astype(dtype))
    assert_array_equal(first, np.array([tree(x[:32]), tree(x)], dtype))


def test_the_other_collectives(build):
    module, x, f = build("programs/collectives.rk"), whole(40), normal(40)
    f[[5, 9]] = np.nan
    y, g = module.operators(x, f)
    rests = np.fmod(x, 4)
    everywhere = [np.prod(x | 1, dtype=np.int32), x.min(), x.max(), np.bitwise_and.reduce(x | 0xFF0)]
    everywhere += [np.bitwise_or.reduce(x), np.bitwise_xor.reduce(x), rests.min(), rests.argmin()]
    assert y.tolist() == [[*everywhere, 5 if t < 32 else 32 + f[32:].argmax(), 1] for t in range(40)]

    def extremes(w, _):
        return [w.min(), w.max(), np.nanmax(w), -np.nanmin(w), np.nanmin(w), -np.nanmax(w), w.max()]

    assert_array_equal(g, in_groups(f, 32, extremes))

    def applied(maps):
        return reduce(lambda value, map: (map[0] * value + map[1]) % 2**32, maps, 0)

    maps, heads = whole(64, 2, dtype=np.uint32), whole(64) > 600
    y, first = module.combiners(*maps.T, heads)
    maps = maps.tolist()
    for t in range(64):
        parts = [maps[t - t % 8 :][:8], maps, maps[t - t % 32 : t + 1], maps[:t], segment(maps, heads, t)]
        assert y[t].tolist() == list(map(applied, parts))
    assert first[0] == sum(b for _, b in maps) % 2**32

    x = whole(32, dtype=np.int64) << 30
    votes = [sum(1 << t for t in range(32) if x[t] > 0), 1, 0]
    sources = [(3 * t % 32, t ^ 5, t + 2 if t < 30 else t, t - 3 if t >= 3 else t) for t in range(32)]
    assert module.raw(x).tolist() == [[*x[list(lanes)], *votes] for lanes in sources]

    state = np.int32([0])
    y = module.uniform(x.astype(np.int32), np.int32([1, 3]), state, 1)
    halves = np.array([32 * (3 + 5), 32 * (4 + 6 + 8)]) + 64 * np.array([[1 + 7], [1 + 2 + 21 + 9]])
    assert (y.tolist(), state[0]) == (halves.repeat(32, 1).tolist(), 5)


def test_clusters(build, device):
    if device == "cuda" and ".target sm_9" not in reducegen.compile(HERE / "examples/warp_sum.rk").ptx:
        pytest.skip("needs a GPU of the sm_90 family")
    x = normal(256)
    y, first = build("programs/clusters.rk", "sm_90").clusters(x)
    assert_array_equal(y, in_groups(x, 128, total))
    assert first.tolist() == [x[:128].argmax(), 128 + x[128:].argmax()]


@pytest.mark.parametrize("arch", ["sm_50", "sm_100a", "gfx942", "gfx1100", "vulkan-8", "vulkan-32"])
def test_other_targets_give_the_same_bits(arch):
    x = normal(3, 200)
    for device in ("cpu", "reference"):
        y = reducegen.compile(HERE / "examples/row_sum.rk", arch, device=device).row_sum(x)
        assert_array_equal(y, [tree(row) for row in x])
