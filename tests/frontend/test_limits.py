"""Each limit admits what is at it, and refuses what is past it. benchmarks/scaling.py has the times."""

from pathlib import Path

import numpy as np
import pytest

import reducegen
from reducegen import CompileError, LaunchError, limits
from reducegen.errors import Source
from reducegen.targets import find_target


def kernel(body, before=""):
    return f"{before} kernel k(x: i32, y: out i32[1]) grid(1) block(1) {{ var v = x; {body} y[0] = v; }}"


def repeated(count, form):
    return "\n".join(form.replace("@", str(at)).replace("#", str(at + 1)) for at in range(count))


def compiled(source):
    return reducegen.compile(source, "sm_80", device="cpu")


def padded(size):
    return kernel("").ljust(size)


def with_parameters(count):
    return f"kernel k({repeated(count - 1, 'p@: i32,')} y: out i32[1]) grid(1) block(1) {{ y[0] = p0; }}"


def with_axes(count):
    return f"kernel k(y: out i32[{', '.join('1' * count)}]) grid(1) block(1) {{ }}"


def call_chain(count, step):
    first = "fn g0<T>(a: T) -> T { return a * a; }"
    return kernel(f"v = g{count}(v);", first + repeated(count, f"fn g#<T>(a: T) -> T {{ return {step}; }}"))


@pytest.mark.parametrize(
    ("limit", "source"),
    [
        (limits.SOURCE_CHARACTERS, padded),
        (limits.NAME_CHARACTERS, lambda size: kernel(f"let {'a' * size} = 1;")),
        (limits.PARAMETERS, with_parameters),
        (limits.AXES, with_axes),
        (limits.REGISTERS, lambda size: kernel(f"var r: i32[{size}];")),
        (limits.UNROLLED_ROUNDS, lambda size: kernel(f"for j in range({size}) {{ const c = j; }}")),
        (limits.LOOP_NESTING, lambda size: kernel("while v > 0 { v -= 1;" * size + "}" * size)),
        (limits.TUPLE_PARTS, lambda size: kernel(f"let t = ({'1,' * size});")),
        (find_target("sm_80").shared_bytes, lambda size: kernel(f"shared s: u8[{size}]; s[0] = 1;")),
    ],
    ids=["source", "name", "parameters", "axes", "registers", "rounds", "loops", "tuple", "shared"],
)
def test_the_limit_is_admitted_and_one_more_is_refused(limit, source):
    assert ".entry k(" in compiled(source(limit)).ptx
    with pytest.raises(CompileError, match=f"{limit}|{limit:,}"):
        compiled(source(limit + 1))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (lambda depth: kernel("v = v" + " + x" * depth + ";"), lambda depth: 3 + 3 * depth),
        (lambda depth: kernel("v = " + "~(" * depth + "v" + ")" * depth + ";"), lambda depth: 3),
        (lambda depth: kernel("if v > 0 { v += 1;" * depth + "}" * depth), lambda depth: 3 + depth),
        (lambda depth: kernel(repeated(depth, "if x == @ + 4 { return; }")), lambda depth: 3),
        (lambda depth: kernel(repeated(depth, "if x == 100 - @ { v = @; } else") + "{ }"), lambda depth: 97),
        (lambda depth: call_chain(depth // 2, "g@(a)"), lambda depth: 9),
    ],
    ids=["sum", "brackets", "blocks", "early exits", "else if", "calls"],
)
def test_deep_nesting_runs_and_deeper_is_refused(source, expected):
    depth = limits.NESTING - 8
    module = compiled(source(depth))
    assert module.k(3)[0] == expected(depth)
    assert ".entry k(" in module.ptx
    with pytest.raises(CompileError, match=f"more than {limits.NESTING} levels"):
        compiled(source(4 * depth))


@pytest.mark.parametrize(
    ("limit", "source"),
    [
        ("STEPS", kernel(repeated(3, "for j@ in range(1024) { const c = j@;") + "}}}")),
        ("STEPS", call_chain(40, "g@(a) + g@(a)")),
        ("OPERATIONS", call_chain(40, "g@(a) + g@(a)")),
        (
            "OPERATIONS",
            kernel("var r: i32[1024]; for j in range(1024) { r[j] = x + j; } r = subgroup.inclusive_add(r);"),
        ),
    ],
    ids=["loops that emit nothing", "calls", "calls that emit", "collectives"],
)
def test_work_that_multiplies_is_stopped(limit, source, monkeypatch):
    monkeypatch.setattr(limits, limit, 5000)  # the real limits take seconds to reach
    with pytest.raises(CompileError, match="5,000 " + {"STEPS": "expressions", "OPERATIONS": "operations"}[limit]):
        compiled(source.replace("block(1)", "block(32)"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("let t0 = (v, v);" + repeated(60, "let t# = (t@, t@);"), "a tuple holds at most"),
        ("var r: i32[4]; for j in range(1 << 60) { r[j % 4] = v; }", "a loop unrolls to"),
        ("var r: i32[1 << 40];", "a register array holds"),
        ("shared s: f64[1 << 30, 1 << 30];", "bytes of shared memory"),
        ("let c = 1 << (1 << 60);", "too large for any integer type"),
        (f"let c = {'9' * 4000};", "too large for any integer type"),
    ],
    ids=["tuples", "rounds", "registers", "shared", "shift", "digits"],
)
def test_what_no_memory_could_hold_is_refused(body, message):
    with pytest.raises(CompileError, match=message):
        compiled(kernel(body))


def test_imports_nest_to_their_limit_and_each_file_is_read_once(tmp_path):
    """Each file imports the next twice, so reading them again at each `import` would never end."""
    last = limits.IMPORT_DEPTH + 1
    for at in range(last):
        (tmp_path / f"{at}.rk").write_text(f'import "{at + 1}.rk"; import "{at + 1}.rk"; {kernel("")}')
    (tmp_path / f"{last}.rk").write_text("const C = 1;")
    assert compiled(tmp_path / "1.rk").k(3)[0] == 3
    with pytest.raises(CompileError, match=f"imports nest at most {limits.IMPORT_DEPTH} deep"):
        compiled(tmp_path / "0.rk")


def test_words_and_symbols_are_limited_but_not_those_of_comments():
    noise = "-" * limits.SOURCE_TOKENS
    assert compiled(kernel(f"/* {noise} */ // {noise}\n")).k(3)[0] == 3
    with pytest.raises(CompileError, match=f"more than {limits.SOURCE_TOKENS:,} words and symbols"):
        compiled(kernel(f"v = {noise}v;"))


def test_a_file_with_no_end_is_refused():
    with pytest.raises(CompileError, match=f"longer than {limits.FILE_CHARACTERS:,} characters"):
        Source.read(Path("/dev/zero"))


@pytest.mark.parametrize(("grid", "largest"), [("n", 2**31 - 1), ("1, n", 65535), ("1, 1, n", 65535)])
def test_a_grid_past_the_largest_is_refused(grid, largest):
    module = compiled(f"kernel k(n: i64) grid({grid}) block(1) {{ }}")
    with pytest.raises(LaunchError, match=f"is {largest + 1}, but it must be 0 to {largest}"):
        module.k(np.int64(largest + 1))
