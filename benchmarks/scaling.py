"""How compile time and memory grow with the input, and how soon an input past a limit is refused.

[REDUCEGEN_ARCH=gfx942] python benchmarks/scaling.py [NAME ...]

Each figure comes from a fresh process that is capped at 2 GB, with an empty cache.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_CAP = 2 << 30


def kernel(body, before="", name="k"):
    return f"""{before}
kernel {name}(x: f32[n], y: out f32[n]) grid(ceil_div(n, 128)) block(128) {{
    let i = global_id.x;
    var v = x[i];
    {body}
    y[i] = v;
}}
"""


def lines(count, form):
    return "\n".join(form.replace("@", str(at)).replace("#", str(at + 1)) for at in range(count))


def call_chain(count, step):
    return kernel(f"v = g{count}(v);", "fn g0<T>(a: T) -> T { return a * a; }\n" + lines(count, step))


# Each has a usual size. The compiler takes ten times that.
GROWING = {
    "statements": (200, lambda n: kernel(lines(n, "v = fma(v, x[i + @], @.5);"))),
    "updates": (200, lambda n: kernel("let p = i32(v);" + lines(n, "y[thread_id.x + @ * p] += v;"))),
    "guarded updates": (100, lambda n: kernel("let p = i32(v);" + lines(n, "if i + @ * p < n { y[i + @ * p] += v; }"))),
    "integer sums": (50, lambda n: kernel(lines(n, "v += f32(i32(x[i + @]) + 1);"))),
    "branches": (50, lambda n: kernel(lines(n, "if v > @ { v = x[i + @]; }"))),
    "variables": (50, lambda n: kernel(lines(n, "var r@: f32[16]; if v > @ { r@[0] = x[i + @]; } v += r@[0];"))),
    "loops": (10, lambda n: kernel(lines(n, "for j in range(@, n, 64) { v += x[j]; }"))),
    "kernels": (10, lambda n: "".join(kernel("v = block.reduce_all_add(v);", name=f"k{at}") for at in range(n))),
    "collectives": (20, lambda n: kernel(lines(n, "v += block.reduce_all_add(v * @);"))),
    "unrolled rounds": (100, lambda n: kernel(f"let r = x.load<{n}>(i); for j in range({n}) {{ v = v * r[j] + 1; }}")),
    "math calls": (20, lambda n: kernel(lines(n, "v = exp(v - @);"))),
    "call depth": (8, lambda n: call_chain(n, "fn g#<T>(a: T) -> T { return g@(a); }")),
    "nested blocks": (12, lambda n: kernel(lines(n, "if v > @ { v = x[i + @];") + "}" * n)),
    "early exits": (20, lambda n: kernel(lines(n, "if x[i + @] > v { return; }"))),
    "nested loops": (1.6, lambda n: kernel(lines(int(n), "for j@ in range(n) { v += x[j@];") + "}" * int(n))),
}
PAST_A_LIMIT = {
    "a long file": lambda: kernel(lines(100_000, "v += @;")),
    "deep brackets": lambda: kernel("v = " + "-(" * 43_000 + "v" + ")" * 43_000 + ";"),
    "a long run of signs": lambda: kernel("v = " + "-" * 130_000 + "v;"),
    "a dense file": lambda: kernel("v+=1;" * 100_000),
    "a late syntax error": lambda: kernel("v+=1;" * 26_000 + "\nv v;" * 30),
    "deep blocks": lambda: kernel("if v > 0 {" * 10_000 + "}" * 10_000),
    "deep loops": lambda: kernel("while v > 0 {" * 100 + "}" * 100),
    "a long sum": lambda: kernel("v = v" + " + v" * 20_000 + ";"),
    "many early exits": lambda: kernel(lines(5000, "if x[@] > v { return; }")),
    "a long unrolled loop": lambda: kernel("var r: f32[4]; for j in range(1 << 60) { r[j % 4] = v; }"),
    "nested unrolled loops": lambda: kernel(
        "var r: f32[4];" + lines(3, "for j@ in range(1024) {") + "r[(j0 + j1 + j2) % 4] += v; }}}"
    ),
    "unrolled loops that emit nothing": lambda: kernel(lines(3, "for j@ in range(1024) { const c = j@;") + "}}}"),
    "doubling calls": lambda: call_chain(40, "fn g#<T>(a: T) -> T { return g@(a) + g@(a); }"),
    "doubling tuples": lambda: kernel("let t0 = (v, v);" + lines(60, "let t# = (t@, t@);")),
    "many register arrays": lambda: kernel(lines(5000, "var r@: f32[1024];")),
    "many collectives": lambda: kernel(
        "var r = x.load<1024>(i);" + "r = subgroup.inclusive_add(r);" * 20 + "v = r[0];"
    ),
    "a large register array": lambda: kernel("var r: f32[1 << 40];"),
    "a large shared array": lambda: kernel("shared s: f64[1 << 30, 1 << 30]; s[0, 0] = 1;"),
}


def measure_here(path):
    """Seconds of CPU to the IR and to the target's code, and megabytes, beyond what a kernel of one line takes."""
    resource.setrlimit(resource.RLIMIT_AS, (_CAP, _CAP))
    from reducegen import CompileError
    from reducegen.module import open_unit
    from reducegen.pipeline import emit

    emit(None, open_unit(kernel("v = exp(block.reduce_all_add(v));"), None, "cpu").kernels())
    memory, start, lowered, refusal = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time(), 0, None
    try:
        kernels = open_unit(Path(path), None, "cpu").kernels()
        lowered = time.process_time() - start
        emit(None, kernels)
    except CompileError as error:
        refusal = error.message
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory) / 1024
    print(json.dumps([lowered, time.process_time() - start, megabytes, refusal]))


def measure(source):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "input.rk")).write_text(source)
        command, environment = [sys.executable, __file__, "--here", path], {**os.environ, "REDUCEGEN_CACHE_DIR": folder}
        return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def main(names):
    print("| input | sizes | to IR, s | to code, s | memory, MB |\n|---|---|---|---|---|")
    for name, (usual, make) in GROWING.items():
        if name in (names or GROWING):
            small, large = (measure(make(size)) for size in (usual, int(usual * 10)))
            assert not large[3], large[3]
            cells = [f"{small[at]:.{digits}f}, {large[at]:.{digits}f}" for at, digits in enumerate((2, 2, 0))]
            print(f"| {name} | {int(usual)}, {int(usual * 10)} | {' | '.join(cells)} |", flush=True)
    print("\n| input | refused after, s | memory, MB | message |\n|---|---|---|---|")
    for name, make in PAST_A_LIMIT.items():
        if name in (names or PAST_A_LIMIT):
            _, seconds, megabytes, refusal = measure(make())
            print(f"| {name} | {seconds:.1f} | {megabytes:.0f} | {refusal} |", flush=True)


if __name__ == "__main__":
    measure_here(sys.argv[2]) if sys.argv[1:2] == ["--here"] else main(sys.argv[1:])
