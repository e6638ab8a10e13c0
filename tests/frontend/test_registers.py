"""Arithmetic on register arrays, against NumPy."""

import re

import numpy as np
import pytest

import reducegen
from oracle import COMBINE, DTYPES, assert_same, operators, tree
from reducegen import CompileError
from reducegen.frontend import functions

NAMES = {dtype: name for name, dtype in DTYPES.items()}
RNG = np.random.default_rng(5)
A = RNG.normal(size=(2, 3, 4)).astype("f4")
B = RNG.normal(size=(3, 1)).astype("f4")
K = RNG.integers(-9, 9, (2, 1, 4)).astype("i4")
FUNCTIONS = """
    fn leaky(x: f32, slope: f32) -> f32 { if x > 0 { return x; } return x * slope; }
    fn ordered<T>(pair: (T, T)) -> (T, T) { return (min(pair.0, pair.1), max(pair.0, pair.1)); }
    fn first_rows<T, const N: i32, const M: i32>(v: T[2, N, M]) -> T[N, M] { return v[0]; }
    fn pick(v: f32[3, 1], at: i32) -> f32 { return v[at, 0]; }
    fn doubled(n: i32) -> i32 { var total = 1; for _ in range(n) { total *= 2; } return total; }
    fn compose(f: (u32, u32), g: (u32, u32)) -> (u32, u32) { return (g.0 * f.0, g.0 * f.1 + g.1); }
"""


def positions(shape):
    return f"reshape<{str(list(shape))[1:-1]}>(arange<{int(np.prod(shape))}>())"


def check(runner, cases, threads=1, setup="", **inputs):
    """Each case maps an expression to its value. Inputs and values have a first axis for the threads, if several."""
    inputs, cases = ({k: np.asarray(v if threads > 1 else [v]) for k, v in d.items()} for d in (inputs, cases))
    parameters, body = [], []
    for name, array in inputs.items():
        parameters.append(f"{name}_in: {NAMES[array.dtype]}[{threads}, {array[0].size}]")
        body.append(f"let {name} = {name}_in[thread_id.x, {positions(array.shape[1:])}];")
    body.append(setup)
    for at, (text, array) in enumerate(cases.items()):
        type, shape = NAMES[array.dtype], list(array.shape[1:])
        parameters.append(f"y{at}: out {type}[{threads}, {array[0].size}]")
        body.append(f"let r{at} = {text}; let s{at}: {type}{shape or ''} = r{at};")
        body.append(f"let rank{at} = r{at}{[0] * len(shape) or ''};")  # a scalar would have filled the shape
        body.append(f"y{at}[thread_id.x, {positions(shape) if shape else 0}] = s{at};")
    source = f"{FUNCTIONS} kernel k({', '.join(parameters)}) grid(1) block({threads}) {{ {' '.join(body)} }}"
    results = runner.compile(source).k(*(array.reshape(threads, -1) for array in inputs.values()))
    for result, (text, array) in zip(results if len(cases) > 1 else [results], cases.items(), strict=True):
        assert_same(result.reshape(array.shape), array, text)


def test_operators_and_functions_broadcast(on):
    cases = {
        "a * b - 1": A * B - 1,
        "2 / -a": 2 / -A,
        "(k << 2) ^ ~arange<4>()": (K << 2) ^ ~np.arange(4, dtype="i4"),
        "!(a > b) | (k == 0) & (b < 0)": ~(A > B) | (K == 0) & (B < 0),
        "f64(a) + k": A.astype("f8") + K,
        "bitcast(a, u32)": A.view("u4"),
        "clamp(a, low=b, high=0.5)": np.minimum(np.maximum(A, B), np.float32(0.5)),
        "max(a, b, 0)": np.maximum(np.maximum(A, B), 0),
        "sqrt(abs(b))": np.sqrt(abs(B)),
        "exp2(f32(k))": np.exp2(K.astype("f4")),
        "pow(2.0, f32(k))": np.exp2(K.astype("f4")),
        "where(k > 0, a, b)": np.where(K > 0, A, B),
        "where(k > 0, 0.1, 2) * f64(b)": np.where(K > 0, 0.1, 2) * B.astype("f8"),
        "where(a > 0, (a, 1), (b, k)).1": np.where(A > 0, 1, K),
        "where(b[0, 0] > 0, 3, k[0, 0, 0])": np.where(B[0, 0] > 0, 3, K[0, 0, 0]),
    }
    check(on, cases, a=A, b=B, k=K)


def test_shapes_and_slices(on):
    changed = A.copy()
    changed[:, 1] = 7
    changed[1, :, ::2] += B
    changed[0, :, 1:] = changed[0, :, :-1].copy()
    changed[1, 2, 3] = 0
    slices = ["[1]", "[1, 2]", "[1, 2, 3]", "[:, 0:2]", "[:, :, 1::2]", "[::-1, -2:, 3]", "[:, 1:99, 2:0:-1]"]
    cases = {f"a{text}": eval(f"A{text}") for text in slices} | {
        "transpose(a)": A.T,
        "reshape<4, -1, 1>(a)": A.reshape(4, -1, 1),
        "broadcast<2, 3, 2>(b)": np.broadcast_to(B, (2, 3, 2)),
        "broadcast<2, 1>(0.1)": np.full((2, 1), 0.1),
        "[[1, 2, 3], [4, 5, len(a)]]": np.array([[1, 2, 3], [4, 5, 2]], "i4"),
        "[a[0, 0], a[1, 1]]": np.stack([A[0, 0], A[1, 1]]),
        "v": changed,
    }
    setup = "var v = a; v[:, 1] = 7; v[1, :, ::2] += b; v[0, :, 1:] = v[0, :, :-1]; v[1][2, 3] = 0;"
    check(on, cases, setup=setup, a=A, b=B)


def test_a_scalar_function_takes_each_element(on):
    cases = {
        "leaky(a, 0.5)": np.where(A > 0, A, A * 0.5),
        "leaky(a, b)": np.where(A > 0, A, A * B),
        "ordered((a, b)).0": np.minimum(A, B),
        "ordered((k, 0)).1": np.maximum(K, 0),
        "first_rows(a)": A[0],
        "pick(b, 2 - arange<3>())": B[::-1, 0],
        "doubled(k)": 1 << np.maximum(K, 0),
    }
    check(on, cases, a=A, b=B, k=K)


def test_a_function_is_translated_once_for_all_the_elements(monkeypatch):
    inlined = []
    bind = functions.bind_arguments
    monkeypatch.setattr(functions, "bind_arguments", lambda *a: (inlined.append(a[1].name), bind(*a))[1])
    reducegen.compile("kernel k(x: f32[32], y: out f32[32]) grid(1) block(1) { y.store(0, log(x.load<32>(0))); }")
    assert inlined.count("log_f32") <= 1
    assert len(inlined) < 32


def along(array, axes, combine):
    moved = np.moveaxis(array, axes, range(len(axes)))
    return tree(list(moved.reshape(-1, *moved.shape[len(axes) :])), combine)


@pytest.mark.parametrize("type", ["f32", "bf16", "i8", "bool"])
def test_thread_reductions_keep_the_tree(on, type):
    x = (np.random.default_rng(1).normal(size=(2, 3, 7)) * 20).astype("f4" if type != "bool" else "i4")
    x = (x > 0 if type == "bool" else x).astype(DTYPES[type])
    carried, cases = x.astype("f4") if type == "bf16" else x, {}
    for operator in operators(type):
        for text, axes in {"": [2], ", axis=1": [1], ", axis=(1, 0)": [0, 1], ", axis=(0, 1, -1)": [0, 1, 2]}.items():
            with np.errstate(all="ignore"):
                cases[f"thread.reduce_{operator}(x{text})"] = along(carried, axes, COMBINE[operator]).astype(x.dtype)
    cases["thread.reduce_max(x, axis=(0, 1), keepdims=true)"] = carried.max((0, 1), keepdims=True).astype(x.dtype)
    cases["thread.reduce_argmin(x, arange<7>()).1"] = carried.argmin(-1).astype("i4")
    check(on, cases, x=x)


def compose(f, g):
    return np.stack([g[0] * f[0], g[0] * f[1] + g[1]])


def test_thread_reduction_with_a_combiner_keeps_the_order(on):
    pairs = np.random.default_rng(2).integers(0, 2**32, (2, 5, 3), "u4")
    cases = {
        "thread.reduce((p, q), compose, (1, 0), axis=0).1": along(pairs, [1], compose)[1],
        "thread.reduce(p, max, 0, keepdims=true)": pairs[0].max(-1, keepdims=True),
    }
    check(on, cases, p=pairs[0], q=pairs[1])


def test_collectives_take_each_element(on):
    rng = np.random.default_rng(3)
    x, pairs = rng.normal(size=(64, 2, 2)).astype("f4"), rng.integers(0, 2**32, (2, 64, 3), "u4")

    def everywhere(total):
        return np.stack([total] * 64)

    cases = {
        "block.reduce_all_add(x)": everywhere(along(x, [0], np.add)),
        "subgroup.reduce_all_max(x, 2)": x.reshape(16, 4, 2, 2).max(1).repeat(4, 0),
        "block.reduce_all_argmax(x, thread_id.x).1": everywhere(x.argmax(0).astype("i4")),
        "block.reduce_all((p, q), compose, (1, 0)).1": everywhere(along(pairs, [1], compose)[1]),
        "block.inclusive_add(p)": pairs[0].cumsum(0, "u4"),
        "subgroup.shuffle_xor(x, 1)": x[np.arange(64) ^ 1],
        "subgroup.shuffle_xor(x[0, 0], arange<3>())": x[np.arange(64)[:, None] ^ np.arange(3), 0, 0],
        "subgroup.any(x > 2)": (x > 2).reshape(2, 32, 2, 2).any(1).repeat(32, 0),
    }
    check(on, cases, threads=64, x=x, p=pairs[0], q=pairs[1])


def test_gathers_scatters_and_atomics(on):
    source = """kernel k(x: i32[4, 5], y: inout i32[4, 5], z: inout i32[n]) grid(1) block(1) {
        shared tile: i32[2, 3];
        let (rows, columns) = (reshape<2, 1>([3, 1]), arange<3>() * 2);
        tile[reshape<2, 1>(arange<2>()), arange<3>()] = x[rows, columns];
        y[rows - 1, columns] += tile[1, 2 - arange<3>()];
        let at = arange<6>() * 2 - 2;
        z.scatter(at, at * 10, where=(at >= 0) & (at < n));
        z.scatter(1, 5, where=x[0, 0] < 0);
        atomic_add(z[[3, 3, 5]], arange<3>() + 1);
    }"""
    x, y, z = np.arange(20, dtype="i4").reshape(4, 5), np.ones((4, 5), "i4"), np.full(7, -1, "i4")
    expected = y.copy()
    expected[[[2], [0]], [0, 2, 4]] += x[1, [4, 2, 0]]
    on.compile(source).k(x, y, z)
    assert (y.tolist(), z.tolist()) == (expected.tolist(), [0, -1, 20, 2, 40, 2, 60])


@pytest.mark.parametrize("columns", ["8", "columns"])
@pytest.mark.parametrize("offset", [0, 1], ids=["aligned", "not aligned"])
def test_vectors_at_several_places(on, columns, offset):
    source = f"""kernel k(x: f16[rows, {columns}], y: inout f16[rows, {columns}]) grid(1) block(2) {{
        let at = thread_id.x * 4 + reshape<2, 2>(arange<4>());
        y.store(at, 0, x.load<8>(min(at, 6), 0)[:, :, ::-1], where=(at < rows) & (at != 2));
    }}"""
    x, y = np.arange(64, dtype="f2")[offset:][:56].reshape(7, 8), np.zeros((7, 8), "f2")
    on.compile(source).k(x, y)
    assert y.tolist() == np.where(np.arange(7)[:, None] != 2, x[:, ::-1], 0).tolist()


def test_the_new_names_stay_free(on):
    source = """fn where(thread: i32) -> i32 { let (arange, reshape) = (thread, 2); return arange * reshape; }
        kernel k(broadcast: i32, transpose: out i32[1]) grid(1) block(1) { transpose[0] = where(broadcast); }"""
    assert on.compile(source).k(4).tolist() == [8]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("let r = v + arange<4>();", "the shapes [2, 3] and [4] do not broadcast"),
        ("v[0] = v;", "the shape [2, 3] does not broadcast to [3]"),
        ("y[arange<2>()] = v;", "the shape [2, 3] does not broadcast to [2]"),
        ("y[0] = v;", "expected i32, found i32[2, 3]"),
        ("let r = reshape<4, -1>(v);", "cannot reshape i32[2, 3] to [4, -1]"),
        ("let r = reshape<-2, -3>(v);", "holds 1 to 1024 elements"),
        ("let r = reshape<64, 1>(arange<64>()) + arange<64>();", "holds 1 to 1024 elements, not 64 x 64"),
        ("let r = v[0, 0, 0];", "at most 2 indices"),
        ("let r = v[:, 3:];", "takes none of 3"),
        ("let r = v[::0];", "must not be zero"),
        ("let r = v[:thread_id.x];", "must be known at compile time"),
        ("let r = y[0:2];", "only a register array can be sliced"),
        ("let r = [[1, 2], [3]];", "expected i32[2], found i32[1]"),
        ("if v > 0 { }", "expected bool, found bool[2, 3]"),
        ("let r = thread.reduce_add(v, axis=2);", "axis 2 is out of bounds"),
        ("let r = thread.reduce_add(reshape<1, 2, 3>(v), axis=(0, 2));", "neighbouring axes"),
        ("let r = thread.reduce_add(1);", "takes a register array"),
        ("let r = where(v, 1, 2);", "expected bool, found i32"),
        ("let r = arange();", "needs a shape"),
    ],
)
def test_a_wrong_shape_is_named(statement, message):
    with pytest.raises(CompileError, match=re.escape(message)):
        reducegen.compile(f"kernel k(y: out i32[n]) grid(1) block(1) {{ var v: i32[2, 3]; {statement} }}")
