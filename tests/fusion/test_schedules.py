"""Every schedule, forced on random shapes and layouts, gives the bits of the contract's tree."""

import numpy as np
import pytest

from fused_cases import SCALE, check_a_case, laid_out, random_schedules
from oracle import assert_same
from random_functions import for_fuse, for_numpy, random_function
from reducegen import fuse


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
