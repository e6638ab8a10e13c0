"""Every schedule, forced on random shapes and layouts, gives the bits of the contract's tree."""

import numpy as np
import pytest

from fused_cases import SCALE, check_a_case, laid_out, random_schedules, tree
from oracle import assert_same
from random_functions import for_fuse, for_numpy, random_function
from reducegen import fuse
from reducegen.fusion.choose import crossing
from reducegen.fusion.schedules.schedule import Schedule


def check_a_forced_case(seed, options):
    with random_schedules(rng := np.random.default_rng(seed)):
        check_a_case(rng, 4000, options)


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


def normalised_backwards(x, grad, w):
    along = (grad * x).sum(-1, keepdims=True)
    return grad * w - x * along, (grad * along).sum(0), grad.max(0), along


@pytest.mark.parametrize("seed", range(6 * SCALE))
def test_rows_and_columns_in_one_read(nvidia, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    shape = int(rng.integers(2, 40)), int(rng.integers(1, 50)) * int(rng.choice([3, 4, 8]))
    x, grad = (rng.standard_normal(shape).astype(("f4", "f2", "f8")[seed % 3]) for _ in range(2))

    def forced(nest, machine):
        vector, (depth, height, turns) = (
            nest.longest_vector(nest.reduced),
            (1 << int(n) for n in rng.integers(3, size=3)),
        )
        shares = -(-shape[1] // (32 * depth * vector))
        return Schedule("rows", 32 * max(shares, 2), 32, depth, vector, height, shares, turns=turns, reason="forced")

    monkeypatch.setattr(crossing, "choose", forced)
    fused = fuse(normalised_backwards, **nvidia)
    assert [launch["reason"] for launch in fused.explain(x, grad, x[0])][:-1] == ["forced"]
    wide, wide_grad = (each.astype(np.promote_types(x.dtype, "f4")) for each in (x, grad))
    along = tree(wide_grad * wide)[:, None]
    expected = wide_grad * wide[0] - wide * along, tree((wide_grad * along).T), grad.max(0), along
    for ours, theirs in zip(fused(x, grad, x[0]), expected, strict=True):
        assert ours.tobytes() == theirs.astype(x.dtype).tobytes()
