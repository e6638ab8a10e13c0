"""Exact sums against `fractions`."""

import re
from fractions import Fraction
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import reducegen
from exact_oracle import FLOATS, any_finite, assert_bits, cancelling, true_sum, true_sums
from reducegen import LaunchError, ops
from vendors import ON_VULKAN, runner

F16, BF16, F32, F64 = FLOATS
each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
each_format = pytest.mark.parametrize("dtype", [F32, F64], ids=str)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def exact(device):
    return partial(ops.sum, exact=True, device=device)


def edge_rows(random, dtype):
    """Every triple of special values, then sums on and beside ties at random magnitudes, then any values."""
    info = ml_dtypes.finfo(dtype)
    most, least = float(info.max), float(info.smallest_subnormal)
    last_half = 2.0 ** (info.maxexp - info.nmant - 2)
    special = [0, least, float(info.smallest_normal), 1, last_half, most, np.inf]
    special = np.array([*special, *(-float(value) for value in special), np.nan]).astype(dtype)
    triples = np.stack(np.meshgrid(special, special, special), -1).reshape(-1, 3)
    triples = triples[(np.diff(triples.view(f"u{dtype.itemsize}").argsort(1, stable=True)) == 1).all(1)]
    values = any_finite(random, dtype, (400,)).astype("f8")
    halves = np.ldexp(random.choice([-1.0, 1.0], 400), np.frexp(values)[1] - info.nmant - 2)
    nudges = np.ldexp(halves, -random.integers(1, 130, 400)) * random.integers(-1, 2, 400)
    ties = np.stack([values, halves, nudges], -1).astype(dtype)
    return np.concatenate([triples, ties, any_finite(random, dtype, (100, 3))])


def test_the_oracle_rounds_as_the_hardware_does(random):
    for dtype in F16, F32, F64:
        a, b, _ = edge_rows(random, dtype).T
        with np.errstate(all="ignore"):
            assert_bits(true_sums(np.stack([a, b]), 0), a + b)


@each_float
def test_ties_subnormals_overflow_zeros_and_what_is_not_finite(exact, random, dtype):
    x = edge_rows(random, dtype)
    assert_bits(exact(x, 1), true_sums(x, 1))


@each_format
def test_a_sum_is_rounded_once_to_any_type(exact, device, random, dtype):
    """The last addend breaks a tie, and would be lost by rounding to a wider type first."""
    for narrow in FLOATS:
        x = edge_rows(random, narrow if narrow.itemsize <= dtype.itemsize else dtype)[::5].astype(dtype)
        x = np.concatenate([x, np.full((len(x), 1), np.finfo(dtype).smallest_subnormal)], 1)
        expected = true_sums(x, 1, narrow)
        assert_bits(ops.exact_total(ops.exact_parts(x, 1, device=device), narrow, device=device), expected)
        if narrow == BF16:
            assert_bits(exact(x, 1, dtype=narrow), expected)


@each_float
def test_a_long_row_is_split_over_blocks(exact, random, dtype):
    x = cancelling(random, dtype, 9001 if dtype == F64 else 33001)
    assert [launch["schedule"] for launch in ops.sum.explain(x, exact=True)] == ["map", "exact_rows", "exact_totals"]
    assert_bits(exact(x), true_sums(x))


@each_format
def test_one_element_decides_the_kind_of_a_split_sum(exact, random, dtype):
    x = np.full((6, 9001 if dtype == F64 else 33001), -0.0, dtype)
    x[[1, 2, 3, 4, 4, 5], [-1, 0, 5000, 1, -2, 7000]] = 0.0, np.nan, -np.inf, np.inf, -np.inf, np.inf
    assert_bits(exact(x, 1), np.array([-0.0, 0, np.nan, -np.inf, np.nan, np.inf], dtype))


LAYOUTS = {
    "rows that start anywhere": ((9, 203), np.s_[:], 1),
    "a misaligned array": ((1300,), np.s_[1:], None),
    "backwards": ((3, 77), np.s_[::-1, ::-1], 1),
    "columns": ((90, 37), np.s_[:], 0),
    "narrow columns, split": ((8300, 3), np.s_[:], 0),
    "separate axes, in vectors": ((5, 3, 32), np.s_[:], (0, 2)),
    "four factors of each kind": ((2, 3, 2, 3, 2, 2, 3, 2), np.s_[:], (0, 2, 4, 6)),
    "more factors than that": ((3,) * 6, np.s_[:, ::2, ::2, ::2, ::2, ::2], (1, 2, 3, 4, 5)),
    "no axis": ((4, 5), np.s_[:, ::2], ()),
}


@each_format
@pytest.mark.parametrize(("shape", "key", "axis"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(exact, random, dtype, shape, key, axis):
    x = np.ldexp(random.normal(size=shape), random.integers(-8, 8, shape)).astype(dtype)[key]
    assert_bits(exact(x, axis), true_sums(x, axis))


def test_random_views(exact, random):
    for _ in range(14):
        x = random.normal(size=random.choice([1, 2, 3, 8, 20], 3)).astype("f4")
        x = x[tuple(slice(None, None, step) for step in random.choice([1, 1, -1, 2], 3))]
        x = np.broadcast_to(x, (random.integers(1, 3), *x.shape)).transpose(random.permutation(4))
        axis = tuple(np.flatnonzero(random.random(4) < 0.5).tolist())
        assert_bits(exact(x, axis, keepdims=True), np.expand_dims(true_sums(x, axis), axis))


def test_no_elements(exact, device):
    assert_bits(exact(np.zeros((2, 0), "f4"), 1), np.zeros(2, "f4"))
    assert exact(np.zeros((2, 0), "f4"), 0).shape == (0,)
    assert_bits(exact(np.array(-0.0)), np.array(-0.0))
    assert ops.exact_parts(np.zeros((2, 0), "c8"), 1, device=device).tolist() == [[0] * 30] * 2
    assert ops.exact_total(np.zeros((0, 72), "i8"), "f2", device=device).shape == (0,)


def test_complex_arrays_are_summed_by_parts(exact, device, random):
    x = np.stack([cancelling(random, F32, 50) for _ in range(6)], 1).view("c8")
    parts = ops.exact_parts(x, 0, device=device)
    for total in exact(x, 0), ops.exact_total(parts, np.complex64, device=device):
        assert_bits(total.view("f4"), true_sums(x.view("f4"), 0))
    assert len(ops.sum.explain(x, 0, exact=True)) == 1
    assert parts[:, 15:].tolist() == ops.exact_parts(x.imag, 0, device=device).tolist()


def test_integers_are_summed_as_ever(exact):
    assert exact(np.full(3, 100, "i1")) == 300


@pytest.mark.parametrize("fast_math", [False, True])
def test_inside_a_fused_function(device, random, fast_math):
    @reducegen.fuse(device=device, fast_math=fast_math)
    def twice_the_dot(x, y):
        return 2 * ops.sum(x * y, 1, dtype="f4", exact=True), ops.exact_total(ops.exact_parts(x[1:], 0), x.dtype)

    x, y = any_finite(random, F16, (2, 3, 40))
    dots, columns = twice_the_dot(x, y)
    assert_bits(dots, 2 * true_sums(x.astype("f4") * y, 1))
    assert_bits(columns, true_sums(x[1:], 0))


@each_format
@pytest.mark.parametrize("vendor", ["gfx942", *ON_VULKAN])
def test_on_other_vendors(random, dtype, vendor):
    on = runner(vendor)
    exact = reducegen.fuse(lambda x: ops.sum(x, -1, exact=True), device=on.device, arch=on.arch)
    for x in edge_rows(random, dtype), cancelling(random, dtype, 9001 if dtype == F64 else 33001):
        assert_bits(exact(x), true_sums(x, -1))


def test_the_stored_format(device):
    """People keep parts, so these words must never change."""
    full, none = 2**32 - 1, [0] * 5
    rows = [[1, 0.5], [-1, -0.5], [2.0**-149, 0], [2.0**127, 2.0**127], [1, -1], [-0.0, -0.0]]
    rows += [[1, np.nan], [np.inf, -np.inf], [1, np.inf], [1, -np.inf]]
    assert ops.exact_parts(np.array(rows, "f4"), 1, device=device).tolist() == [
        [0, 0, 0, 0, 2**31, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1],
        [0, 0, 0, 0, 2**31, full - 1, full, full, full, -1, 0, 0, 0, 0, 1],
        [2**11, 0, 0, 0, 0, *none, 0, 0, 0, 0, 1],
        [*none, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1],
        [*none, *none, 0, 0, 0, 0, 1],
        [*none, *none, 0, 0, 0, 1, 0],
        [*none, *none, 1, 0, 0, 0, 0],
        [*none, *none, 1, 0, 0, 0, 0],
        [*none, *none, 0, 1, 0, 0, 0],
        [*none, *none, 0, 0, 1, 0, 0],
    ]
    assert ops.exact_parts(np.array([[5e-324, 3.0, 2.0**1023, 2.0**1023]]), 1, device=device).tolist() == [
        [2**14, *[0] * 33, 3, *[0] * 31, 1, 0, 0, 0, 0, 1]
    ]


@each_float
def test_parts_hold_the_true_sum_in_one_form(device, random, dtype):
    x = any_finite(random, dtype, (9001 if dtype == F64 else 33001,))
    *digits, top = ops.exact_parts(x, device=device)[:-5].tolist()
    assert all(0 <= digit < 2**32 for digit in digits)
    total = sum(limb << 32 * at for at, limb in enumerate([*digits, top]))
    assert Fraction(total, 2 ** (1088 if dtype == F64 else 160)) == sum(map(Fraction, x.astype("f8").tolist()))


@each_format
def test_parts_add_as_integers(device, random, dtype):
    x = edge_rows(random, dtype)
    parts = sum(ops.exact_parts(shard, 1, device=device) for shard in (x[:, :0], x[:, :1], x[:, 1:]))
    assert_bits(ops.exact_total(parts, dtype, device=device), true_sums(x, 1))


@each_format
def test_as_many_parts_as_promised_may_be_added(device, dtype):
    """The least negative number has every digit at its highest."""
    least = np.finfo(dtype).smallest_subnormal
    x = np.array([[-least, 0], [1, -least], [-np.inf, 0]], dtype)
    parts = ops.exact_parts(x, 1, device=device) * 2**31
    assert_bits(ops.exact_total(parts, dtype, device=device), np.array([-least, 1, -np.inf], dtype) * dtype.type(2**31))


def test_the_top_limb_counts_past_32_bits(device):
    parts = ops.exact_parts(np.full((2, 2), 2.0**127, "f4") * np.float32([[1], [-1]]), 1, device=device) * 2**32
    assert ops.exact_total(parts, "f8", device=device).tolist() == [2.0**160, -(2.0**160)]


def test_the_limbs_of_a_block_do_not_wrap(exact):
    """This value has the largest high part that an f64 can have."""
    x = np.full(4099, 2**20 - 2.0**-33)
    assert_bits(exact(x), true_sums(x))


@each_float
def test_the_workspace_is_small_and_no_thread_adds_too_much(dtype):
    for rows, length in (1, 2**28), (2**25, 2), (2**17, 1000), (2**14, 7000), (9000, 7300), (3000, 2**15), (3, 2**24):
        memory = np.empty(rows * length, dtype)
        for x, axis in (memory.reshape(rows, length), 1), (memory.reshape(length, rows), 0):
            plan, _ = ops.sum._plan([x, axis], {"exact": True, "device": "cpu"})
            buffers = {array.buffer for launch in plan.launches for array in launch.text.arrays.values()}
            extra = buffers - {result.buffer for result in plan.results} - plan.addresses.keys()
            assert sum(int(buffer.size) * buffer.element.bytes for buffer in extra) < x.nbytes / 100
            (reason,) = (each["reason"] for each in ops.sum.explain(x, axis, exact=True) if "exactly" in each["reason"])
            lanes, chunks = map(int, re.findall(r"\d+", reason))
            assert length / (lanes * chunks) <= (2**10 if dtype == F64 else 2**13)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.exact_parts(np.ones(3, "i4")), "takes floats, not int32"),
        (lambda: ops.exact_parts(np.ones(3), 1), "axis 1 is out of range"),
        (lambda: ops.sum(np.ones(3), dtype="i4", exact=True), "float64 needs a `dtype` that is a float"),
        (lambda: ops.sum(np.ones(3, "i8"), dtype="f4", exact=True), "int64 needs a `dtype` that is an integer"),
        (lambda: ops.sum(np.ones(3, "c8"), dtype="f4", exact=True), "complex64 needs a `dtype` that is complex"),
        (lambda: ops.exact_total(np.ones(15), "f4"), "must have dtype int64, not float64"),
        (lambda: ops.exact_total(np.ones(15, "i8"), "i4"), "must be a float or complex type"),
        (lambda: ops.exact_total(np.ones(15, "i8"), None), "must be a float or complex type"),
        (lambda: ops.exact_total(np.ones((15, 2), "i8"), "f4"), "must have 15 or 72 words for a real total"),
        (lambda: ops.exact_total(np.ones(15, "i8"), "c8"), "must have 30 or 144 words for a complex total"),
        (lambda: ops.exact_total(np.array(1), "f4"), r"has shape \(\)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(LaunchError, match=message):
        call()


@pytest.mark.gpu
@each_float
def test_at_real_sizes(random, dtype):
    x = cancelling(random, dtype, 2**24 + 5)
    magnitudes, places = np.unique(np.abs(x.astype("f8")), return_inverse=True)
    counts = np.bincount(places, np.sign(x.astype("f8")))
    left = np.repeat(np.copysign(magnitudes, counts), np.abs(counts).astype(int))
    for view in x, x[::-1]:
        assert_bits(ops.sum(view, exact=True, device="cuda"), np.array(true_sum(left, dtype), dtype))
    for shape in (2**22, 3), (3001, 4099), (5, 2**21 + 1):
        x = random.integers(-128, 128, shape).astype(dtype)
        for axis in 0, 1:
            got = ops.sum(x, axis, dtype="f8", exact=True, device="cuda")
            np.testing.assert_array_equal(got, x.sum(axis, "f8"), strict=True)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "large", "small"), [(F32, 2 - 2.0**-23, 2.0**-15 + 2.0**-38), (F64, 2**20 - 2.0**-33, 1)]
)
def test_a_thread_with_its_fullest_share(dtype, large, small):
    """The ends of one bin, or the highest digits that a value can have."""
    x = np.broadcast_to(np.array([large] * 1023 + [small], dtype), (2**22, 1024))
    *limbs, _, _, _, _, _ = ops.exact_parts(x, device="cuda").tolist()
    total = Fraction(sum(limb << 32 * at for at, limb in enumerate(limbs)), 2 ** (1088 if dtype == F64 else 160))
    assert total == 2**22 * (1023 * Fraction(large) + Fraction(small))
