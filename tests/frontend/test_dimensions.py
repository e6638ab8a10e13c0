"""Names inside an array's sizes are dimensions, and the call's arrays bind them."""

import numpy as np
import pytest

import reducegen
from reducegen import CompileError, LaunchError


def size_of_m(parameters, *lengths, **numbers):
    source = f"const C = 3; kernel k({parameters}, y: out i64[1]) grid(1) block(1) {{ y[0] = m; }}"
    return reducegen.compile(source, device="cpu").k(*(np.zeros(n, "i4") for n in lengths), **numbers).item()


@pytest.mark.parametrize(
    ("parameters", "lengths", "m"),
    [
        ("off: i32[m + 1]", [8], 7),
        ("off: i32[m + 1]", [1], 0),
        ("a: i32[1 + C * m]", [13], 4),
        ("a: i32[(m - 1) << 2]", [12], 4),
        ("a: i32[100 - m]", [30], 70),
        ("a: i32[m * n], b: i32[n]", [15, 3], 5),
        ("a: i32[m + n], b: i32[n + 1]", [9, 3], 7),
        ("a: i32[ceil_div(m, 4)], b: i32[2 * m]", [2, 10], 5),
    ],
)
def test_a_size_that_is_linear_in_a_name_binds_it(parameters, lengths, m):
    assert size_of_m(parameters, *lengths) == m


@pytest.mark.parametrize(
    ("parameters", "lengths", "message"),
    [
        ("off: i32[m + 1]", [0], "no size of `m` gives"),
        ("a: i32[2 * m]", [7], "no size of `m` gives"),
        ("a: i32[m / 2]", [4], "no argument gives the dimension `m`"),
        ("a: i32[m * m]", [4], "no argument gives the dimension `m`"),
        ("a: i32[m * n], b: i32[n]", [0, 0], "does not say what `m` is"),
        ("a: i32[m + 1], b: i32[m + 2]", [4, 4], r"the kernel needs \(5,\)"),
    ],
)
def test_a_size_with_no_answer_or_several_is_refused(parameters, lengths, message):
    with pytest.raises(LaunchError, match=message):
        size_of_m(parameters, *lengths)


def test_the_call_may_name_what_no_array_settles():
    assert size_of_m("a: i32[m / 2]", 2, m=5) == 5


def test_a_name_that_is_only_in_the_grid_is_unknown():
    with pytest.raises(CompileError, match="unknown name `m`"):
        reducegen.compile("kernel k(y: out i32[1]) grid(m + 1) block(1) {}", device="cpu")
