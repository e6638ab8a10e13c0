"""The types of literals in each place where one can stand, against plain Python."""

import math
import re

import numpy as np
import pytest

import reducegen
from reducegen import CompileError
from reducegen.errors import Source
from reducegen.frontend.program import Program
from reducegen.ir.ops import Collective, Loop, walk
from reducegen.targets import find_target

ROOT_2 = math.sqrt(2)
PRELUDE = """
    const W = sqrt(2.0);
    const TABLE = [0.1, 0.2];
    const PAIR = (0.1, max(0.2, 0));
    const THREE: i32 = 3;
    fn id<T>(v: T) -> T { return v; }
    fn twice<T>(v: T) -> T { return id(v) + id(v); }
    fn plus<T>(a: T, b: T) -> T { return a + b; }
    fn swap<T, U>(p: (T, U)) -> (U, T) { return (p.1, p.0); }
    fn last<T, const N: i32>(v: T[N]) -> T { return v[N - 1]; }
    fn halved<T>(v: T, times: i32) -> T { var r = v; for _ in range(times) { r /= 2; } return r; }
    fn everywhere<T>(v: T) -> T { return block.reduce_all_max(v); }
    fn put<T>(y: out f64[1], v: T) -> T { y[0] = v; return v; }
    fn root() -> f64 { return W; }
    fn given<const C: f64 = (W)>() -> f64 { return C; }
"""


def source(body, type):
    """`body` ends with an expression for y[0], or with a statement. In thread 0, t is 0 and x is 1."""
    setup, last = re.fullmatch(r"(?s)(.*;(?: })?|)(.*)", body).groups()
    return f"""{PRELUDE} kernel k(z: f64[1], y: inout {type}[1]) grid(1) block(2) {{
        let (t, x) = (thread_id.x, z[0]); {setup}
        {f"let result: {type} = {last}; if t == 0 {{ y[0] = result; }}" if last else ""} }}"""


def run(body, type="f64"):
    y = np.zeros(1, type[0] + str(int(type[1:]) // 8))
    reducegen.compile(source(body, type), device="cpu").k(np.ones(1), y)
    return y.item()


def translate(body, type="f64"):
    program = Program(Source("k", source(body, type)), find_target("sm_80"))
    return program.translate("k", {}), [warning.message for warning in program.warnings]


IN_F64 = {
    "let w: f64[2] = [0.1, 0.2]; w[1]": 0.2,
    "[1e300, 1.0][0]": 1e300,
    "[[16777217, 0.5]][0, 0]": 16777217,
    "f64(TABLE * 3)[0]": 0.1 * 3,
    "(TABLE * x)[0]": 0.1,
    "W": ROOT_2,
    "f64(-W)": -ROOT_2,
    "W * THREE + 0.1": ROOT_2 * 3 + 0.1,
    "const V = sqrt(W); V * x": math.sqrt(ROOT_2),
    "W * 1e300": ROOT_2 * 1e300,
    "let big = sqrt(1e300); big": 1e150,
    "let e = exp2(200.0); e": 2.0**200,
    "PAIR.0 + PAIR.1": 0.1 + 0.2,
    "id(0.1)": 0.1,
    "id(1e-300)": 1e-300,
    "let a = twice(W); a": 2 * ROOT_2,
    "plus(0.1, 1)": 1.1,
    "plus(TABLE, 1)[0]": 1.1,
    "swap((0.1, f32(0.5))).1": 0.1,
    "last([0.1, 0.2])": 0.2,
    "halved(0.1, t + 3)": 0.1 / 8,
    "everywhere(0.1)": 0.1,
    "root() + given()": 2 * ROOT_2,
    "subgroup.reduce_all_add(0.1)": 0.2,
    "let s = block.reduce_all_add(block.reduce_all_add(W)); s": 4 * ROOT_2,
    "block.reduce_all_add((0.1, 1)).0": 0.2,
    "block.reduce_all_argmax(0.1, t).0": 0.1,
    "block.reduce_all(0.1, plus, 0)": 0.2,
    "block.exclusive_scan(x, max, -W)": -ROOT_2,
    "subgroup.shuffle(0.1, 1)": 0.1,
    "thread.reduce_add(TABLE)": 0.1 + 0.2,
    "y[0] = grid.reduce_add(0.1);": 0.2,
    "let a = if t == 0 { 0.1 } else { 0.2 }; a": 0.1,
    "if t == 1 { 0.3 } else if t + 1 == 1 { 0.1 } else { 2 }": 0.1,
    "(if t == 0 { (0.1, 1) } else { (2, 2) }).0": 0.1,
    "(if t == 0 { TABLE } else { [W, 1] })[1]": 0.2,
    "if t < 9 { W } else { x }": ROOT_2,
    "if block_id.x == 0 { block.reduce_all_add(0.1) } else { 0 }": 0.2,
    "let m = where(arange<2>() == t, 0.1, 0); m[0]": 0.1,
    "z.load<2>(0, fill=W)[1]": ROOT_2,
    "if t == 0 { atomic_add(y[0], W); }": ROOT_2,
    "if t == 0 { put(y, 0.1); }": 0.1,
    "var a: f64 = W; a += TABLE[0]; a": ROOT_2 + 0.1,
    "f64(x * W == sqrt(f64(2)))": 1,
    "f64(i64([16777217.0][0]) + saturate(16777217.0, i64))": 2 * 16777217,
    "bitcast(bitcast(W, u64), f64)": ROOT_2,
}


@pytest.mark.parametrize("body", IN_F64)
def test_no_literal_passes_through_f32(body):
    assert run(body) == IN_F64[body]
    assert not translate(body)[1]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("f32(0.1)", np.float32(0.1)),
        ("id<f32>(0.1)", np.float32(0.1)),
        ("W * f32(x)", np.float32(ROOT_2)),
        ("W * f16(x)", np.float32(ROOT_2)),
        ("plus(0.1, f32(0))", np.float32(0.1)),
        ("let a = W * W; f32(a) + a", np.float64(np.float32(ROOT_2) ** 2 * 2)),
        ("let w: f16[2] = TABLE; w[0]", np.float16(0.1)),
    ],
)
def test_a_float_with_a_type_keeps_it(body, expected):
    assert run(body) == float(expected)


@pytest.mark.parametrize(
    ("body", "types"),
    [
        ("block.reduce_all_add(0.1)", ["f64"]),
        ("f32(block.reduce_all_add(0.1))", ["f32"]),
        ("let s = block.reduce_all_add(0.1); 0", ["f32"]),
        ("let s = everywhere(everywhere(0.1)); s", ["f64", "f64"]),
        ("let s = everywhere(0.1); f64(s) + f32(s)", ["f32", "f64"]),
        ("f32(halved(0.1, t))", ["loop"]),
    ],
)
def test_only_the_precision_that_is_used_is_computed(body, types):
    ops = [op for op in walk(translate(body)[0].body) if isinstance(op, Collective | Loop)]
    assert ["loop" if isinstance(op, Loop) else op.results[0].type.name for op in ops] == types


@pytest.mark.filterwarnings("ignore::reducegen.errors.CompileWarning")
@pytest.mark.parametrize(
    ("body", "type", "value", "warning"),
    [
        ("max(7, 1) / 2", "f32", 3.5, "divided as f32"),
        ("x * ((if t == 0 { 7 } else { 1 }) / 2)", "f64", 3.5, "divided as f64"),
        ("f32(max(7, 1) / 2)", "f32", 3, None),
        ("max(8, 1) / 2", "f32", 4, None),
        ("max(7, 1) / 2.0", "f32", 3.5, None),
        ("i64(32 - leading_zeros(256))", "i64", -23, "among the 64 bits of i64"),
        ("const K = 32 - leading_zeros(256); i64(K)", "i64", 9, None),
        ("leading_zeros(256)", "u32", 23, None),
        ("popcount(-1)", "i64", 64, "among the 64 bits"),
        ("trailing_zeros(0)", "u8", 8, "among the 8 bits"),
        ("popcount(7) + trailing_zeros(8)", "i64", 6, None),
        ("max(100, 1) * 2 / 4", "i8", -14, "wraps to -56"),
        ("const B = max(1, 1) << 40; B", "i64", 0, "wraps to 0"),
        ("max(1, 1) << 40", "i64", 2**40, None),
        ("-max(1, 1)", "u8", 255, "wraps to 255"),
        ("~0 << 4", "u8", 240, None),
        ("1 << t + 40", "u64", 2**40, None),
        ("var a = 0.1; a", "f64", np.float32(0.1), "rounded to f32"),
        ("var a = 0.5; var b = 0.1; b = f32(x); f64(a) + b", "f64", 1.5, None),
        ("let a = fast_exp2(W * 0); a", "f64", 1, "rounded to f32"),
        ("var r: f64; if t == 0 { r = put(y, 0.1); } r", "f64", np.float32(0.1), "rounded to f32"),
        ("i64(floor(16777217.0))", "i64", 16777216, "in f64 it is 16777217"),
        ("i64(max(0.1, 0) == 0.10000000001)", "i64", 1, "in f64 it is 0"),
        ("i64(ceil(log2(1000.0)))", "i64", 10, None),
    ],
)
def test_a_surprising_type_gets_a_warning(body, type, value, warning):
    assert run(body, type) == float(value)
    assert [warning in message for message in translate(body, type)[1]] == [True] * bool(warning)


def test_a_warning_is_given_once_however_often_it_is_unrolled():
    assert len(translate("var v: f64[4]; for k in range(4) { v[k] = max(7, 1) / 2; } v[0]")[1]) == 1


@pytest.mark.parametrize("body", ["1e300", "[1e300, 1.0][1]", "id(1e300)", "f64(W)"])
def test_f64_still_does_not_narrow_by_itself(body):
    with pytest.raises(CompileError, match="f32"):
        reducegen.compile(source(body, "f32"))
