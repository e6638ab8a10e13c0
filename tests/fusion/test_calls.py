"""What a fused function takes and returns, and what it says when it cannot."""

from collections import namedtuple

import numpy as np
import pytest

from reducegen import CompileError, LaunchError, fuse, ops

X = np.arange(12, dtype="f4").reshape(3, 4)
on_cpu = fuse(device="cpu", arch="sm_90")


def test_floats_are_run_time_values_and_the_rest_are_compiled_in():
    traces = []

    @on_cpu
    def function(x, scale=2.0, axis=0, bias=None, how="sum"):
        traces.append(axis)
        return getattr(x * (1 / scale) if bias is None else x + bias, how)(axis)

    for scale in (2.0, 4.0, -0.5, np.inf):
        assert function(X, scale).tolist() == (X / scale).sum(0).tolist()
    assert function(np.ones((3, 5), "f4"), 1.0).tolist() == [3] * 5
    assert traces == [0]
    assert function(X, axis=1, how="max").tolist() == (X / 2).max(1).tolist()
    assert function(X, bias=X[0]).tolist() == (X + X[0]).sum(0).tolist()
    with pytest.raises(LaunchError, match="division by zero"):
        function(X, 0.0)


def test_a_plan_is_not_reused_where_its_facts_do_not_hold():
    """Sizes that were equal, aligned, of one element or read by the function may be otherwise in the next call."""
    function = lambda x, y: ((x + y).sum(-1) / x.shape[0], (x * y).T.max(-1))  # noqa: E731
    fused, rng = on_cpu(function), np.random.default_rng(0)
    room = rng.integers(-9, 9, 300).astype("f8")
    for _ in range(40):
        (rows, columns), start = rng.choice([1, 2, 4, 5, 8], 2), rng.integers(3)
        x = room[start : start + rows * columns].reshape(rows, columns)[:: rng.choice([1, -1])]
        y = room[100 : 100 + columns][: rng.choice([1, columns])]
        for ours, theirs in zip(fused(x, y), function(x, y), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_containers_go_in_and_come_out():
    Pair = namedtuple("Pair", "low high")

    @on_cpu
    def function(arrays, *rest, **named):
        return {"range": Pair(arrays["x"][0].min(), named["y"].max()), "rest": [rest[0] * arrays["by"], None, 3]}

    result = function({"x": [X], "by": 0.5}, X[0], y=X + 1)
    assert (result["range"].low, result["range"].high) == (0, 12)
    assert [result["rest"][0].tolist(), *result["rest"][1:]] == [[0, 0.5, 1, 1.5], None, 3]


def test_a_result_is_never_the_argument_itself():
    first, second = on_cpu(lambda x: (x, x))(X)
    assert first.tolist() == second.tolist() == X.tolist()
    assert not np.shares_memory(first, X)
    assert not np.shares_memory(first, second)


def test_out_may_have_gaps_which_keep_their_values():
    room = np.full((4, 6), -1, "f4")
    out = room[:, ::2].T
    assert ops.softmax(np.zeros((3, 4), "f4"), out=out, device="cpu") is out
    assert room.tolist() == [[0.25, -1] * 3] * 4


@pytest.mark.parametrize(
    "out, message",
    [
        (np.full(3, 7, "f4"), r"`out` has shape \(3,\), but the result has shape \(4,\)"),
        (np.full(4, 7, "f8"), "`out` has dtype float64, but the result has dtype float32"),
        (np.broadcast_to(np.full(4, 7, "f4"), 4), "`out`.*read-only"),
        (np.lib.stride_tricks.as_strided(np.full(4, 7, "f4"), (4,), (0,)), "`out`.*overlap"),
        (X[1], "`out`.*`x`"),
        ([7, 7, 7, 7], "`out` must be an array, not a list"),
    ],
)
def test_a_bad_out_is_named_and_not_written(out, message):
    before = np.array(out)
    with pytest.raises(LaunchError, match=message):
        ops.sum(X, 0, out=out, device="cpu")
    assert np.array_equal(out, before)


def branches(x):
    return x if x.sum() > 0 else -x


def branches_on_a_float(x, eps=0.1):
    return x if eps > 0 else -x


def calls_math(x, eps=0.1):
    return x * float(eps)


def sorts(x):
    return np.sort(x)


def masks(x):
    return x[x > 0]


def assigns(x):
    x[0] = 1


def updates(x):
    x += 1


def mismatches(x):
    return x + x.T


def takes_a_bad_axis(x):
    return ops.softmax(x, 2)


def converts(x):
    return np.asarray(x)


def misspells(x):
    return x.summ()


@pytest.mark.parametrize(
    "function, message",
    [
        (branches, "cannot branch on an array's value"),
        (branches_on_a_float, "cannot branch on"),
        (calls_math, "`eps` is a float, so its value is known only at run time"),
        (sorts, "`np.sort` cannot be traced"),
        (masks, "an index must hold integers, not bool"),
        (assigns, "cannot assign to elements"),
        (updates, "cannot write into an argument"),
        (mismatches, r"shapes \(3, 4\) and \(4, 3\) do not broadcast"),
        (takes_a_bad_axis, "axis 2 is out of range"),
        (converts, "values are not known"),
        (misspells, "has no attribute 'summ'"),
    ],
)
def test_what_cannot_be_traced_is_an_error_at_the_users_line(function, message):
    with pytest.raises(CompileError, match=message) as raised:
        on_cpu(function)(X)
    assert f"{__file__}:{function.__code__.co_firstlineno + 1}:" in str(raised.value)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((), "missing a required argument: 'x'"),
        ((3.0,), "is given no array"),
        ((X, {1}), "argument `y` cannot be a set"),
        ((X.astype(object),), "`x`.*object"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(LaunchError, match=message):
        on_cpu(lambda x, y=None: x)(*arguments)
