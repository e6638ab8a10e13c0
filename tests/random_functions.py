"""Random NumPy functions whose every step is exactly rounded, so that NumPy's result is the right one to the bit."""

import numpy as np

from fused_cases import random_axes, random_shape, tree_over

UNARY = [
    "-{}",
    "abs({})",
    "np.sqrt(abs({}))",
    "{} * 0.75",
    "{} + scale",
    "2 - {}",
    "{}.astype(np.float64)",
    "np.floor({})",
]
UNARY += ["np.clip({}, -1, 1)", "np.clip({}, -99, 99).astype(np.int32)", "{} ** 2", "{}.astype(np.float32) % 1.5"]
BINARY = [
    "{} + {}",
    "{} - {}",
    "{} * {}",
    "{} / (abs({}) + 1)",
    "np.maximum({} + 0, {} + 0)",
    "np.where({0} < {1}, {0}, 3)",
]
REDUCTIONS = ["total({}, {}, {})"] * 3 + ["({} + 0).max({}, keepdims={})", "({} > 0).any({}, keepdims={}) * scale"]
REDUCTIONS += ["np.count_nonzero({} > 0, {}, keepdims={})"]


def oracle_total(x, axis, keepdims):
    return tree_over(x, axis, keepdims) if x.dtype.kind == "f" else x.sum(axis, keepdims=keepdims)


def defined(text, total):
    names = {"np": np, "total": total}
    exec(text, names)
    return names["function"]


def for_fuse(text):
    return defined(text, lambda x, axis, keepdims: x.sum(axis, keepdims=keepdims))


def for_numpy(text):
    return defined(text, oracle_total)


def random_function(rng, elements=3000):
    """Its text, and arrays to call it on. It also takes a float, `scale`."""
    shape = random_shape(rng, elements)
    shapes = [shape] + [tuple(n if rng.random() < 0.7 else 1 for n in shape[rng.integers(2) :]) for _ in range(2)]
    arrays = [np.asarray(rng.standard_normal(each) * 3, rng.choice(["f4", "f4", "f8"])) for each in shapes]
    values = {"np": np, "total": oracle_total, "scale": 0.3, **{f"v{at}": array for at, array in enumerate(arrays)}}
    lines, names = [], ["v0", "v1", "v2", "v0"]
    while len(lines) < 9:
        expression = _random_step(rng, names, values)
        try:
            with np.errstate(all="raise", under="ignore"):
                value = np.asarray(eval(expression, values))
        except (ValueError, FloatingPointError):  # the shapes do not fit, or it overflows
            continue
        if 0 < value.size <= 8 * elements and value.ndim <= 5:
            names.append(name := f"v{len(lines) + 3}")
            values[name] = value
            lines.append(f"    {name} = {expression}")
    results = dict.fromkeys([names[-1], *rng.choice(names[4:], 2)])
    return "\n".join(["def function(v0, v1, v2, scale):", *lines, f"    return {', '.join(results)},"]), arrays


def _random_step(rng, names, values):
    a, b = (names[-min(rng.geometric(0.35), len(names))] for _ in range(2))
    shape, kind = (
        values[a].shape,
        rng.choice(["unary", "binary", "reduction", "view", "centre"], p=[0.15, 0.25, 0.2, 0.25, 0.15]),
    )
    if kind == "binary":
        return str(rng.choice(BINARY)).format(a, b)
    if kind == "unary" or not shape:
        return str(rng.choice(UNARY)).format(a)
    axes, axis = random_axes(rng, len(shape)), int(rng.integers(len(shape)))
    if kind == "reduction":
        return (
            f"{a}.argmax({axis})"
            if rng.random() < 0.15
            else str(rng.choice(REDUCTIONS)).format(a, axes, rng.random() < 0.6)
        )
    if kind == "centre":
        return f"{a} - {str(rng.choice(REDUCTIONS)).format(a, axes, True)}"
    before, size = ":, " * axis, values[a].size
    divisor = int(rng.choice([n for n in range(1, min(size, 64) + 1) if size % n == 0]))
    views = [
        f"{a}.transpose({tuple(map(int, rng.permutation(len(shape))))})",
        f"{a}.reshape({divisor}, -1)",
        f"{a}.reshape(-1, {divisor})",
        f"{a}[{before}{rng.integers(3)}::{rng.choice([1, 2, -1])}]",
        f"{a}[{before}-1]",
        f"{a}[{before}None]",
        f"np.take_along_axis({a}, ({a} * {a}).argmin({axis}, keepdims=True), {axis})",
        f"np.concatenate([{a}, {a}[{before}:2] * 2], {axis})",
    ]
    return str(rng.choice(views))
