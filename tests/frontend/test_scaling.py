"""The front end's work, counted in lines of Python, is linear in the source."""

import sys

import pytest

from reducegen.errors import Source
from reducegen.frontend.program import Program
from reducegen.targets import find_target

REPEATED = {  # before the kernel, and in it; `#` counts the copies
    "updates": ("", "y[t + # * p] += a;"),
    "variables and branches": ("", "var v#: f32[32]; if t > # { v#[0] += x[#]; } y[t] += v#[0];"),
    "variables and loops": ("", "var v#: f32[32]; for j in range(p) { v#[0] += x[j]; } y[t] += v#[0];"),
    "functions and constants": ("const C# = 0.5; fn g#(v: f32) -> f32 { return v * C#; }", "y[t] += g#(a);"),
    "collectives of literals": ("", "y[t] += block.reduce_all_add(0.1) + exp(a);"),
}


def lines_run(outside, inside, copies):
    outside, inside = ("\n".join(form.replace("#", str(at)) for at in range(copies)) for form in (outside, inside))
    head = "kernel k(x: f32[n], y: inout f32[n], p: i32, a: f32) grid(1) block(32)"
    source, lines, outer = Source("k", f"{outside} {head} {{ let t = thread_id.x; {inside} }}"), 0, sys.gettrace()

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    sys.settrace(count)
    try:
        program = Program(source, find_target("sm_80"))
        program.check_functions()
        program.translate("k", {})
    finally:
        sys.settrace(outer)
    return lines


@pytest.mark.parametrize("name", REPEATED)
def test_four_times_the_source_is_four_times_the_work(name):
    _, short, long = (lines_run(*REPEATED[name], copies) for copies in (1, 15, 60))  # the first fills the caches
    assert long < 4.1 * short
