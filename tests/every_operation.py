"""Kernels that between them hold each operation of the language on each type."""

from oracle import DTYPES, FLOATS, INTEGERS, WIDE
from support import per_thread

APPROXIMATIONS = ("exp2", "log2", "rcp", "rsqrt", "sin", "cos")
LANES = """
kernel floats(x: f32[n], wide: f64[n], y: inout f32[n], k: i8) grid(n / 96) block(8, 4, 3) {
    let i = global_id.x + grid_dim.x + thread_id.y;
    let v = x.load<4>(i)[3] + f32(k) + f32(u16(x[i])) + f32(i32(wide[i] / 3)) + sqrt(x[i]);
    let near = fast_exp2(v) + fast_log2(v) + fast_rsqrt(v) + fast_sin(v) + fast_cos(v) + fast_rcp(v);
    atomic_add(y[0], block.inclusive_add(near * v) + subgroup.shuffle_up(v, 1) + subgroup.shuffle_down(v, 1));
}
kernel integers(a: inout i32[n], b: inout u32[n], c: inout u64[1], h: out f16[n], flags: out bool[n])
grid(n / 64) block(64) {
    let i = global_id.x;
    let (s, u) = (a[i], b[i]);
    a[i] = subgroup.reduce_all_min(s) / subgroup.reduce_all_max(s) + subgroup.reduce_all_add(-s) >> s;
    b[i] = subgroup.reduce_all_min(u) % subgroup.reduce_all_max(u) + subgroup.reduce_all_and(u) + popcount(u);
    b[i] += subgroup.reduce_all_or(u) + subgroup.reduce_all_xor(u) + subgroup.shuffle_xor(u, 1);
    flags[i] = subgroup.any(s <= 1) == subgroup.all(u <= 1) || subgroup.ballot(true) == 0;
    h[i] = f16(s);
    flags[0] = false;
    atomic_min(a[0], s); atomic_max(a[0], s); atomic_min(b[0], u); atomic_max(b[0], u); atomic_and(b[0], u);
    atomic_or(b[0], u); atomic_xor(b[0], u); atomic_exchange(b[0], u); atomic_cas(c[0], 1, 2);
    atomic_store(b[1], atomic_load(b[2], order=acquire), order=release); fence();
    c[0] = grid.reduce_add(u64(u));
}"""


def scalars(type):
    """Arithmetic, comparisons and conversions."""
    own = ["subgroup.shuffle(a, 0)"]
    if type != "bool":
        own += [*(f"a {operator} b" for operator in "+-*/"), "abs(a)", "min(a, b)", "max(a, b)"]
    if type in INTEGERS:
        own += [f"a {operator} b" for operator in ("%", "&", "|", "^", "<<", ">>")]
        own += [f"{name}(a)" for name in ("popcount", "leading_zeros")]
    if type in FLOATS:
        own += [f"{name}(a)" for name in ("-", "sqrt", "floor", "ceil", "trunc", "round")]
        own += ["fma(a, b, b)", "nanmin(a, b)", "nanmax(a, b)"]
    results = dict.fromkeys(own, type) | {"a == b": "bool"}
    results |= {f"{other}(a)": other for other in (*INTEGERS, *FLOATS)}
    results |= {} if type == "bool" else {"a < b": "bool", "a <= b": "bool", "saturate(a, i8)": "i8"}
    results |= {f"fast_{name}(a)": type for name in APPROXIMATIONS if type == "f32"}
    body = "".join(f"let y{at} = {expression};" for at, expression in enumerate(results))
    outputs = {f"y{at}": result for at, result in enumerate(results.values())}
    return per_thread(body, {"a": type, "b": type}, outputs, 64).replace("kernel k(", f"kernel scalars_{type}(")


def memory(type):
    """Vectors, a shared array and a scalar argument."""
    count = 16 // DTYPES[type].itemsize
    return f"""kernel memory_{type}(x: {type}[n], fill: {type}, y: out {type}[n])
    grid(ceil_div(n, {128 * count})) block(128) {{
        shared tile: {type}[128];
        let i = global_id.x * {count};
        var vector = x.load<{count}>(i, fill=fill);
        tile[thread_id.x] = vector[0];
        block.barrier();
        vector[0] = tile[127 - thread_id.x];
        y.store(i, vector);
    }}"""


def atomics(type):
    names = ["add", "exchange"] + ([] if type in FLOATS else ["min", "max", "and", "or", "xor", "cas"])
    updates = "".join(
        f"v = atomic_{name}({array}[{at}], v{', x[0]' * (name == 'cas')});"
        for at, name in enumerate(names)
        for array in ("y", "tile")
    )
    return f"""kernel atomics_{type}(x: inout {type}[64], y: inout {type}[8]) grid(1) block(64) {{
        shared tile: {type}[64];
        var v = x[thread_id.x];
        tile[thread_id.x] = v;
        block.barrier();
        {updates}
        x[thread_id.x] = v;
    }}"""


def source():
    return "\n".join([LANES, *map(scalars, DTYPES), *map(memory, DTYPES), *map(atomics, WIDE)])
