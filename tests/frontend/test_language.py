"""Operators, conversions, control flow and functions, against plain Python."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reducegen
from oracle import DTYPES, FLOATS, INTEGERS, assert_same, hard_values
from reducegen import CompileError
from support import per_thread


def wrapped(numbers, type):
    return np.array([number % 2**64 for number in numbers], "u8").astype(DTYPES[type])


def towards_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def evaluate(runner, body, type="i32", prelude="", **inputs):
    """`body` defines y from i32 inputs."""
    source = per_thread(body, dict.fromkeys(inputs, "i32"), {"y": type}, 1, prelude)
    return runner.compile(source).k(*(np.array(values, "i4") for values in inputs.values())).tolist()


@pytest.mark.parametrize("type", INTEGERS)
def test_integer_operators(on, type):
    bits = 8 * DTYPES[type].itemsize
    a, b = hard_values(type, 512), np.random.default_rng(3).permutation(hard_values(type, 512, seed=1))
    b[::4] = np.arange(128) % (bits + 3)
    definitions = {
        "a + b": operator.add,
        "a - b": operator.sub,
        "a * b": operator.mul,
        "a / (b | 1)": lambda a, b: towards_zero(a, b | 1),
        "a % (b | 1)": lambda a, b: a - towards_zero(a, b | 1) * (b | 1),
        "ceil_div(a, b | 1)": lambda a, b: -(-a // (b | 1)),
        "a << b": lambda a, b: a << (b if 0 <= b < bits else bits),
        "a >> b": lambda a, b: a >> (b if 0 <= b < bits else bits),
        "a & b ^ ~a | b": lambda a, b: a & b ^ ~a | b,
        "abs(a) + min(a, b)": lambda a, b: abs(a) + min(a, b),
        f"{type}(a < b) + 2 * {type}(a >= b)": lambda a, b: (a < b) + 2 * (a >= b),
        "popcount(a) + leading_zeros(b)": lambda a, b: (a % 2**bits).bit_count() + bits - (b % 2**bits).bit_length(),
    }
    body = "".join(f"let y{at} = {text};" for at, text in enumerate(definitions))
    module = on.compile(per_thread(body, {"a": type, "b": type}, {f"y{at}": type for at in range(len(definitions))}))
    for result, (text, define) in zip(module.k(a, b), definitions.items(), strict=True):
        assert_same(result, wrapped(map(define, a.tolist(), b.tolist()), type), text)


@pytest.mark.parametrize("type", FLOATS)
@np.errstate(all="ignore")
def test_float_operators_round_each_step(on, type):
    a, b = hard_values(type, 1024), np.random.default_rng(3).permutation(hard_values(type, 1024, seed=1))
    body = "let (p, q, r, s) = (a * b + a, a / b - b, -sqrt(a), a < b || a != a);"
    outputs = {"p": type, "q": type, "r": type, "s": "bool"}
    results = on.compile(per_thread(body, {"a": type, "b": type}, outputs)).k(a, b)
    for result, expected in zip(results, (a * b + a, a / b - b, -np.sqrt(a), (a < b) | (a != a)), strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize("source", ["bf16", "f32", "f64"])
def test_floats_become_integers_by_saturating(on, source):
    x = np.array([0.5, 1.5, 2.5, -0.9, -1.5, 127.5, 300, -300, 2**31, 2**63, -1e30, np.inf, -np.inf, np.nan])
    x = x.astype(DTYPES[source])
    body = "".join(f"let cut_{type} = {type}(x); let near_{type} = saturate(x, {type});" for type in INTEGERS)
    outputs = {f"{way}_{type}": type for type in INTEGERS for way in ("cut", "near")}
    results = iter(on.compile(per_thread(body, {"x": source}, outputs, 1)).k(x))
    for limits in (np.iinfo(DTYPES[type]) for type in INTEGERS):
        held = [0 if math.isnan(v) else min(max(v, limits.min), limits.max) for v in x.astype("f8").tolist()]
        assert next(results).tolist() == [math.trunc(v) for v in held]
        assert next(results).tolist() == [round(v) for v in held]


def test_other_conversions(on):
    x = hard_values("i64", 512)
    body = "let (a, b, c, d, e) = (u8(x), saturate(x, i16), f32(x), bool(x), bitcast(i32(x), f32));"
    outputs = {"a": "u8", "b": "i16", "c": "f32", "d": "bool", "e": "f32"}
    expected = x.astype("u1"), x.clip(-32768, 32767).astype("i2"), x.astype("f4"), x != 0, x.astype("i4").view("f4")
    for result, wanted in zip(on.compile(per_thread(body, {"x": "i64"}, outputs)).k(x), expected, strict=True):
        assert_same(result, wanted)


@pytest.mark.parametrize(
    "text, type, value",
    [
        ("1 + 2 * 3 << 1", "i32", 14),
        ("6 & 3 == 2", "bool", True),  # as in Rust, and not as in C
        ("1 | 2 ^ 3 & 5", "i32", 3),
        ("-7 / 2 * 10 + -7 % 2", "i32", -31),
        ("0xFFFF_FFFF", "u32", 2**32 - 1),
        ("-9223372036854775808", "i64", -(2**63)),
        ("0.1", "f64", 0.1),
        ("-inf", "f16", -math.inf),
        ("/* a comment */ (1, (2, 3)).1.0", "u8", 2),
        ("if x > 0 { 1 } else if x < 0 { 2 } else { 3 }", "i64", 3),
        ("x != 0 && 1 / x == 1", "bool", False),
        ("if x == 0 { 5 } else { x_in[9] / x }", "i32", 5),
    ],
)
def test_expressions(on, text, type, value):
    assert evaluate(on, f"let y: {type} = {text};", type, x=[0]) == [value]


def test_loops_with_every_kind_of_exit(on):
    prelude = """fn walk(x: i32) -> i32 {
        var (n, steps) = (x, 0);
        while n != 1 {
            steps += 1;
            if n % 2 == 0 { n /= 2; continue; }
            for d in range(3, n, 2) {
                if d * d > n { break; }
                if n % d == 0 && n > 200 { return -steps; }
            }
            n = 3 * n + 1;
        }
        return steps;
    }"""

    def walk(n):
        steps = 0
        while n != 1:
            steps += 1
            if n % 2 and n > 200 and any(n % d == 0 for d in range(3, math.isqrt(n) + 1, 2)):
                return -steps
            n = 3 * n + 1 if n % 2 else n // 2
        return steps

    x = np.arange(1, 65, dtype="i4")
    module = on.compile(per_thread("let y = walk(x);", {"x": "i32"}, {"y": "i32"}, 32, prelude))
    assert module.k(x).tolist() == [walk(n) for n in x.tolist()]


@pytest.fixture(scope="module")
def count_and_sum():
    body = "var (count, sum) = (0, 0); for i in range(a, b, c) { count += 1; sum += i; }"
    source = per_thread(body, dict.fromkeys("abc", "i8"), {"count": "i32", "sum": "i32"}, 1)
    return reducegen.compile(source).k


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(-128, 127), st.integers(-128, 127), st.integers(-128, 127).filter(bool))
def test_range_is_pythons_and_never_wraps(count_and_sum, start, stop, step):
    count, total = count_and_sum(*(np.array([bound], "i1") for bound in (start, stop, step)))
    assert (count[0], total[0]) == (len(range(start, stop, step)), sum(range(start, stop, step)))


def test_generic_functions_tuples_and_register_arrays(on):
    prelude = """
        const BASE = 10;
        fn digits<const N: i32>(x: i32) -> i32[N] {
            var (d, rest): (i32[N], i32) = (0, x);
            for k in range(N) { (d[k], rest) = (rest % BASE, rest / BASE); }
            return d;
        }
        fn ends<T, const N: i32>(v: T[N]) -> (T, T) { return (v[0], v[N - 1]); }"""
    body = """var (low, high) = ends(digits<3>(x));
              (low, high) = (high, low);
              let out = [low, high];
              let y = out[1] * 10 + out[0];"""
    assert evaluate(on, body, prelude=prelude, x=[123, 905]) == [31, 59]


def test_ids_rank_threads_x_first(on):
    module = on.compile("""kernel k(y: out i64[4, 6, 20, 3]) grid(4, 2, 2) block(5, 3, 2) {
        let block = block_id.x + grid_dim.x * (block_id.y + grid_dim.y * block_id.z);
        let ids = [i64(block), subgroup.id * subgroup.size + subgroup.lane, thread_id.y * block_dim.x];
        y.store(global_id.z, global_id.y, global_id.x, 0, ids);
    }""")
    z, y, x = np.indices((4, 6, 20))
    expected = [x // 5 + 4 * (y // 3 + 2 * (z // 2)), x % 5 + 5 * (y % 3 + 3 * (z % 2)), y % 3 * 5]
    assert_same(module.k(), np.stack(expected, -1))


def test_a_million_threads(on):
    x = np.arange(2**20, dtype="u4")
    module = on.compile(per_thread("let y = subgroup.reduce_all_add(x);", {"x": "u32"}, {"y": "u32"}, 256))
    assert_same(module.k(x), x.reshape(-1, 32).sum(axis=1, dtype="u4").repeat(32))


@pytest.mark.parametrize("type, count", [("u8", 16), ("bf16", 8), ("f16", 6), ("f32", 8), ("f64", 3), ("i16", 40)])
def test_runs_fill_and_drop_what_is_outside_the_row(on, type, count):
    module = on.compile(f"""
        kernel k(x: {type}[rows, cols], y: inout {type}[rows, cols], seen: out {type}[rows, 32, {count}], first: i32)
        grid(rows) block(32) {{
            let run = x.load<{count}>(block_id.x, first + {count} * thread_id.x, fill=7);
            seen.store(block_id.x, thread_id.x, 0, run);
            y.store(block_id.x, first + {count} * thread_id.x, run);
        }}""")
    for cols, first in [(4 * count, 0), (4 * count + 3, 0), (5 * count, -3), (50, count), (1, 0)]:
        x = hard_values(type, 3 * cols).reshape(3, cols)
        y, columns = np.ones_like(x), first + np.arange(32 * count)
        seen = module.k(x, y, first).reshape(3, -1)
        assert_same(seen, np.where((columns >= 0) & (columns < cols), x[:, columns % cols], x.dtype.type(7)))
        assert_same(y, np.where(np.arange(cols) >= first, x, x.dtype.type(1)))


def test_a_transpose_through_shared_memory(on):
    module = on.compile("""kernel k(x: i16[n, 8, 12], y: out i16[n, 12, 8]) grid(n) block(12, 8) {
        shared tile: i16[8, 12];
        tile[thread_id.y, thread_id.x] = x[block_id.x, thread_id.y, thread_id.x];
        block.barrier();
        let rank = thread_id.y * 12 + thread_id.x;
        y[block_id.x, rank / 8, rank % 8] = tile[rank % 8, rank / 8];
    }""")
    x = np.arange(3 * 96, dtype="i2").reshape(3, 8, 12)
    assert_same(module.k(x), x.transpose(0, 2, 1))


@pytest.mark.parametrize("type", ["i32", "u32", "i64", "u64"])
def test_atomics(on, type):
    names = {"add": np.add, "min": np.minimum, "max": np.maximum, "and": np.bitwise_and, "xor": np.bitwise_xor}
    updates = "".join(f"atomic_{name}(totals[{at}], v);" for at, name in enumerate(names))
    module = on.compile(f"""
        kernel k(x: {type}[n], totals: inout {type}[5], state: inout {type}[3], seen: out {type}[3, n])
        grid(n / 64) block(64) {{
            let (i, v) = (global_id.x, x[global_id.x]);
            {updates}
            seen[0, i] = atomic_add(state[0], 1);
            seen[1, i] = atomic_exchange(state[1], {type}(i) + 1);
            seen[2, i] = atomic_cas(state[2], 0, {type}(i) + 1);
        }}""")
    x = hard_values(type, 320) | 0x10
    totals, state = np.full(5, x[0]), np.zeros(3, x.dtype)
    tickets, replaced, claims = module.k(x, totals, state).tolist()
    assert totals.tolist() == [ufunc.reduce(x, initial=x[0], dtype=x.dtype) for ufunc in names.values()]
    assert sorted(tickets) == list(range(320))
    assert sorted([*replaced, state[1]]) == list(range(321))
    assert sorted(claims) == [0] + [claims.index(0) + 1] * 319


def test_functions_come_from_another_file(on, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "base.rk").write_text("const STEP = 3;")
    (tmp_path / "parts" / "sums.rk").write_text(
        'import "base.rk"; fn total(v: i32) -> i32 { return subgroup.reduce_all_add(v) * STEP; }'
    )
    main = tmp_path / "main.rk"
    main.write_text(per_thread("let y = total(x);", {"x": "i32"}, {"y": "i32"}, 32, 'import "parts/sums.rk";'))
    assert on.compile(main).k(np.arange(32, dtype="i4")).tolist() == [3 * 496] * 32
    (tmp_path / "parts" / "base.rk").write_text('import "sums.rk"; const STEP = 3;')
    with pytest.raises(CompileError, match="import"):
        on.compile(main)


@pytest.mark.parametrize(
    "body, message",
    [
        ("let y: u8 = 256;", "256 does not fit in u8"),
        ("let y: i32 = 1.5;", "i32"),
        ("let y: i32 = i64(x);", "i64"),
        ("let y = f32(x) + x;", "f32 and i32"),
        ("let y = u64(x) + i64(x);", "u64 and i64"),
        ("let y = 1; y = 2;", "`y`"),
        ("x_in[0] = 1;", "`x_in` is read-only"),
        ("let y = x_in[0, 0];", "takes 1 index"),
        ("if x { }", "bool"),
        ("break;", "outside any loop"),
        ("let y = f(x);", "recurs"),
        ("var v: i32[4]; let y = v[x];", "compile time"),
        ("var v: i32[4]; let y = v[4];", "4"),
        ("let y = 1", "expected `;`"),
        ("let y = subgroup.reduce_add(x, 6);", "wider than the subgroup"),
        ("let y = subgroup.reduce_add(x, x);", "compile time"),
        ("let y = subgroup.reduce_xor(f32(x));", "does not take f32"),
    ],
)
def test_a_wrong_program_is_refused_at_its_line(body, message):
    function = "fn f(v: i32) -> i32 { return f(v); }" if "f(x)" in body else ""
    with pytest.raises(CompileError, match=message) as raised:
        reducegen.compile(f"kernel k(x_in: i32[n], x: i32) grid(1) block(32) {{\n{body} }} {function}")
    assert str(raised.value).startswith("<source>:2:")
    assert "^" in str(raised.value)
