"""What the collectives must give, in NumPy and plain Python. It shares nothing with the compiler."""

import ml_dtypes
import numpy as np

DTYPES = {
    "bool": np.dtype(bool),
    **{f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for bits in (8, 16, 32, 64) for kind in "iu"},
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}
FP8 = {"f8e4m3fn": np.dtype(ml_dtypes.float8_e4m3fn), "f8e5m2": np.dtype(ml_dtypes.float8_e5m2)}
FLOATS = ("f16", "bf16", "f32", "f64")
INTEGERS = tuple(name for name in DTYPES if name[0] in "iu")
WIDE = ("i32", "u32", "i64", "u64", "f32", "f64")


def operators(type):
    if type in FLOATS:
        return ("add", "mul", "min", "max", "nanmin", "nanmax")
    return ("min", "max", "and", "or", "xor") + (() if type == "bool" else ("add", "mul"))


def is_float(array):
    return array.dtype.kind in "fV"


def _with_ordered_zeros(function, negative_wins):
    def combine(a, b):
        if not is_float(a):
            return function(a, b)
        return np.where((a == 0) & (b == 0), np.where(np.signbit(a) == negative_wins, a, b), function(a, b))

    return combine


def _skipping_nan(function):
    return lambda a, b: np.where(a != a, b, np.where(b != b, a, function(a, b)))


COMBINE = {
    "add": np.add,
    "mul": np.multiply,
    "min": _with_ordered_zeros(np.minimum, True),
    "max": _with_ordered_zeros(np.maximum, False),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
COMBINE |= {"nanmin": _skipping_nan(COMBINE["min"]), "nanmax": _skipping_nan(COMBINE["max"])}


def identity(operator, type):
    """As the first thread of an exclusive scan gets it."""
    dtype = DTYPES[type]
    if type in FLOATS:
        return np.array({"add": 0, "mul": 1, "min": np.inf, "max": -np.inf}.get(operator, np.nan), dtype)
    low, high = (False, True) if type == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return (
        ~np.zeros((), dtype)
        if operator == "and"
        else np.array({"mul": 1, "min": high, "max": low}.get(operator, 0), dtype)
    )


def tree(items, combine):
    """The balanced tree over neighbours, the lower on the left."""
    while len(items) > 1:
        items = [combine(*items[at : at + 2]) if at + 1 < len(items) else items[at] for at in range(0, len(items), 2)]
    return items[0]


def prefixes(items, combine):
    """Each item's tree with all those before it: the lower half's total goes to the left of each in the upper."""
    if len(items) == 1:
        return items
    half = 1 << (len(items) - 1).bit_length() - 1
    lower = prefixes(items[:half], combine)
    return lower + [combine(lower[-1], upper) for upper in prefixes(items[half:], combine)]


def by_group(function, threads, width, *arrays):
    """Applies a function to each group of each block, as arrays of shape (members, blocks)."""
    blocks = [array.reshape(-1, threads).T for array in arrays]
    with np.errstate(all="ignore"):
        groups = [function(*(array[start : start + width] for array in blocks)) for start in range(0, threads, width)]
    return np.concatenate(groups).T.reshape(-1)


def collective(kind, operator, type, x, threads, width):
    """What each thread gets from `reduce_all`, `inclusive` or `exclusive`."""

    def of_group(group):
        items = list(group.astype(np.float32) if type in ("f16", "bf16") else group)
        if kind == "reduce_all":
            results = [tree(items, COMBINE[operator])] * len(items)
        else:
            results = prefixes(items, COMBINE[operator])
            if kind == "exclusive":
                results = [np.full_like(items[0], identity(operator, type)), *results[:-1]]
        return np.array(results).astype(x.dtype)

    return by_group(of_group, threads, width, x)


def arg(operator, x, index, threads, width):
    """NumPy's own argmin or argmax, over each group in the order of its indices."""

    def winner(values, indices, part):
        order = np.argsort(indices, axis=0, kind="stable")
        values, indices = np.take_along_axis(values, order, 0), np.take_along_axis(indices, order, 0)
        best = getattr(np, operator)(values.astype(np.float64) if is_float(values) else values, axis=0)
        return np.repeat(np.take_along_axis((values, indices)[part], best[None], 0), len(values), axis=0)

    return tuple(by_group(lambda v, i, part=part: winner(v, i, part), threads, width, x, index) for part in (0, 1))


def hard_values(type, count, seed=0):
    """Runs of 32 that are in turn random, tied, extreme, zeros, and ordinary but for one or two special values."""
    random, dtype = np.random.default_rng(seed), DTYPES[type]
    if type == "bool":
        return random.random(count) < np.repeat(random.choice([0, 0.05, 0.5, 0.95, 1], count), 32)[:count]
    if type in FLOATS:
        limits, bits = ml_dtypes.finfo(dtype), f"u{dtype.itemsize}"
        infinity = np.array(np.inf, dtype).view(bits)
        nans = np.array([infinity + 1, infinity | infinity >> 1, np.iinfo(bits).max >> 1], bits).view(dtype)
        edges = np.array([0, 1, limits.max, limits.tiny, limits.smallest_subnormal, np.inf], dtype)
        edges, nans = np.concatenate([edges, -edges]), np.concatenate([nans, -nans])
        plain = random.standard_normal(count).astype(dtype)
        near = (np.array(1.5, dtype).view(bits) + random.integers(0, 4, count, bits)).view(dtype)
        styles = [abs(plain), -abs(plain), near, -near, random.choice(nans, count), np.full(count, -0.0, dtype)]
        styles += [random.choice(np.array([0.0, -0.0, sign], dtype), count) for sign in (0.0, 1, -1)]
        specials = np.concatenate([edges, nans, nans])
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        specials = edges = np.array([0, 1, low, high, high // 2, high // 2 + 1, high >> dtype.itemsize * 4], dtype)
        plain = random.integers(low, high, count, dtype, endpoint=True)
        styles = [plain | 1, np.full(count, high, dtype), np.full(count, low, dtype), ~np.zeros(count, dtype)]
        styles.append(plain[0] ^ plain & dtype.type((1 << dtype.itemsize * 4) - 1))  # the high halves tie
    styles += [plain, random.integers(0, 3, count).astype(dtype), random.choice(edges, count)]
    styles += [np.where(random.random(count) < 0.05, random.choice(specials, count), style) for style in styles[:2] * 2]
    turns = np.arange(count) // 32 % len(styles)
    return np.stack(styles)[turns, np.arange(count)]


def assert_same(actual, expected, context=""):
    """The same dtype, shape and bits; only a NaN's payload is free."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    bits = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        wrong = (actual.view(bits) != expected.view(bits)) & ~((actual != actual) & (expected != expected))
    first = tuple(np.argwhere(wrong)[0]) if wrong.any() else None
    assert first is None, (
        f"{context}: {wrong.sum()} differ; at {first}, got {actual[first]}, expected {expected[first]}"
    )
