"""Every schedule, forced on random shapes and layouts, gives the bits of the contract's tree."""

import numpy as np
import pytest

from fused_cases import SCALE, laid_out, random_axes, random_schedules, random_shape, tree_over
from oracle import DTYPES, assert_same
from random_functions import for_fuse, for_numpy, random_function
from reducegen import fuse, ops


def compose(f, g):
    """Of maps x -> a * x + b. It does not commute, and with floats its identity is not exact."""
    return g[0] * f[0], g[0] * f[1] + g[1]


def compose_stacked(f, g):
    return np.stack(compose(f, g))


def sums(x, axes):
    return x.sum(axes), x.argmax(axes[0]), x.min(axes)


def centred(x, axes):
    """Three passes."""
    rest = x - x.max(axes, keepdims=True)
    return rest * (rest * rest).sum(axes, keepdims=True), rest.sum(axes)


def composed(x, axes):
    return ops.reduce(compose, (x * 0.01 + 1, x), (1, 0), axes)


def expected_of(function, x, axes):
    wide = x.astype("f4") if x.itemsize == 2 else x
    if function is sums:
        return tree_over(wide, axes).astype(x.dtype), wide.argmax(axes[0]), wide.min(axes).astype(x.dtype)
    if function is centred:
        rest = wide - wide.max(axes, keepdims=True)
        return (rest * tree_over(rest * rest, axes, True)).astype(x.dtype), tree_over(rest, axes).astype(x.dtype)
    shifted = tuple(axis + 1 for axis in axes)
    return tuple(tree_over(np.stack([wide * 0.01 + 1, wide]), shifted, combine=compose_stacked).astype(x.dtype))


def check_a_forced_case(seed, options):
    rng = np.random.default_rng(seed)
    function, shape = (sums, centred, composed)[seed % 3], random_shape(rng, 4000)
    x = (rng.standard_normal(shape) * np.exp(rng.standard_normal(shape))).astype(
        DTYPES[rng.choice(["f32", "f32", "bf16", "f64"])]
    )
    axes = random_axes(rng, len(shape))
    with random_schedules(rng):
        results = fuse(function, **options)(laid_out(rng, x), axes)
    for result, expected in zip(results, expected_of(function, x, axes), strict=True):
        assert_same(result, np.asarray(expected), f"{function.__name__} of {x.dtype}{shape} over {axes}")


def check_a_random_function(seed, options):
    rng = np.random.default_rng(seed)
    text, arrays = random_function(rng)
    function, given = fuse(for_fuse(text), **options), [laid_out(rng, array) for array in arrays]
    if seed % 2:
        results = function(*given, 0.3)
    else:
        with random_schedules(rng):
            results = function(*given, 0.3)
    for result, expected in zip(results, for_numpy(text)(*arrays, 0.3), strict=True):
        assert_same(result, np.asarray(expected), text)


@pytest.mark.parametrize("seed", range(36 * SCALE))
def test_forced_schedules(nvidia, seed):
    check_a_forced_case(seed, nvidia)


@pytest.mark.parametrize("seed", range(24 * SCALE))
def test_random_functions(nvidia, seed):
    check_a_random_function(seed, nvidia)


@pytest.mark.parametrize("seed", range(10**6, 10**6 + 6 * SCALE))
def test_other_vendors(other_vendor, seed):
    check_a_forced_case(seed, other_vendor)
    check_a_random_function(seed, other_vendor)
