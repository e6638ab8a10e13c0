"""Shifts and divisions have a value for every input, and the executor stops on one that no guard has made safe."""

import itertools

import numpy as np
import pytest

import reducegen
from oracle import DTYPES, INTEGERS
from reducegen import LaunchError
from reducegen.ir.builder import Builder
from reducegen.passes import guards
from support import Runner, per_thread

_fresh = itertools.count()


def truncated(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


MEANINGS = {  # on Python's integers; a negative count is a huge one
    "<<": lambda a, b: a << b if 0 <= b < 64 else 0,
    ">>": lambda a, b: a >> (b if 0 <= b < 64 else 64),
    "/": truncated,
    "%": lambda a, b: a - b * truncated(a, b),
}


def edges(type):
    limits = np.iinfo(DTYPES[type])
    numbers = {
        limits.min,
        limits.min + 1,
        -2,
        -1,
        0,
        1,
        2,
        7,
        limits.bits - 1,
        limits.bits,
        limits.bits + 1,
        limits.max,
    }
    return sorted(number for number in numbers if number >= limits.min)


def check(runner, type, operator):
    pairs = [(a, b) for a, b in itertools.product(edges(type), repeat=2) if b or operator in ("<<", ">>")]
    source = per_thread(f"let y = a {operator} b;", {"a": type, "b": type}, {"y": type}, len(pairs))
    found = runner.compile(f"{source} // {next(_fresh)}").k(*np.array(pairs, DTYPES[type]).T.copy())
    expected = np.array([MEANINGS[operator](a, b) % 2**64 for a, b in pairs], "u8").astype(DTYPES[type])
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("type", INTEGERS)
def test_every_edge_has_its_value(on, type):
    for operator in MEANINGS:
        check(on, type, operator)


def test_constant_counts_and_divisors_at_the_edges(on):
    forms = [("<<", 31), ("<<", 32), (">>", 31), (">>", 32), ("/", -1), ("%", -1), ("/", -2)]
    body = "".join(f"var b{at}: i32 = {b}; let y{at} = a {operator} b{at};" for at, (operator, b) in enumerate(forms))
    numbers = edges("i32")
    source = per_thread(body, {"a": "i32"}, {f"y{at}": "i32" for at in range(len(forms))}, len(numbers))
    expected = np.array([[MEANINGS[operator](a, b) for a in numbers] for operator, b in forms]).astype("i4")
    np.testing.assert_array_equal(on.compile(source).k(np.array(numbers, "i4")), expected)


@pytest.mark.parametrize("operator", "/%")
def test_the_guarded_program_still_reports_a_division_by_zero(operator):
    source = per_thread(f"let y = 6 {operator} b;", {"b": "i32"}, {"y": "i32"}, 2)
    with pytest.raises(LaunchError, match="divides an integer by zero"):
        reducegen.compile(source, "sm_80", device="cpu").k(np.array([3, 0], "i4"))


def guard_with(method, wrong):
    """The guards' builder, with one method replaced."""
    return "Builder", type("Faulty", (Builder,), {method: wrong})


FAULTS = {
    "no guard on a shift": ("<<", "_has_edge_cases", lambda op: False),
    "no guard on a division": ("/", "_has_edge_cases", lambda op: False),
    "a count that is not masked": ("<<", *guard_with("and_", lambda b, count, mask: count)),
    "a count one too high": (">>", *guard_with("lt", Builder.le)),
    "a count taken as signed": (">>", *guard_with("bitcast", lambda b, count, type: count)),
    "no test for -1": ("%", *guard_with("or_", lambda b, is_zero, is_minus_one: is_zero)),
    "a quotient by -1 that is not negated": ("/", *guard_with("mul", lambda b, dividend, divisor: dividend)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught_on_the_cpu(fault, monkeypatch):
    operator, name, wrong = FAULTS[fault]
    monkeypatch.setattr(guards, name, wrong)
    with pytest.raises((AssertionError, LaunchError), match=r"Arrays are not equal|a fault in reducegen"):
        check(Runner("cpu", "sm_80"), "i32", operator)
