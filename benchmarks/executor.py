"""CPU time of a repeated call on the `cpu` device, with all its checks. It needs no GPU."""

import time
from pathlib import Path

import numpy as np

import reducegen

EXAMPLES = Path(__file__).parent.parent / "examples"
GRID_SUM = """kernel grid_sum(x: f32[n], y: out f32[1]) grid(n / 256) block(256) {
    y[0] = grid.reduce_add(x[global_id.x]);
}"""
COMPACT = """kernel compact(x: f32[n], count: inout i32[1], y: inout f32[n]) grid(n / 256) block(256) {
    let v = x[global_id.x];
    if v > 0 { y[atomic_add(count[0], 1)] = v; }
}"""


def calls(rows: int) -> dict[str, object]:
    x = np.random.default_rng(0).standard_normal((rows, 1024), "f4")
    ones, flat = np.ones(1024, "f4"), x.ravel()

    def call(name, arguments, source=None, **params):
        module = reducegen.compile(source or EXAMPLES / f"{name}.rk", "sm_80", device="cpu", params=params)
        return lambda: module[name](*arguments())

    return {
        "row_sum": call("row_sum", lambda: [x]),
        "softmax": call("softmax", lambda: [x], T="f32", COLS=1024),
        "layer_norm": call("layer_norm", lambda: [x, ones, ones, np.empty_like(x), 1e-5]),
        "histogram": call("histogram", lambda: [flat.view("u1")[: flat.size], np.zeros(256, "u4")]),
        "a grid reduction": call("grid_sum", lambda: [flat], GRID_SUM),
        "tickets": call("compact", lambda: [flat, np.zeros(1, "i4"), np.zeros_like(flat)], COMPACT),
    }


def milliseconds(call, repeats: int) -> float:
    times = []
    for _ in range(1 + repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return 1000 * min(times[1:])


if __name__ == "__main__":
    small, large = calls(4), calls(1024)
    print("| kernel | 4,096 elements | 1,048,576 elements |\n|---|---|---|")
    for name in small:
        print(f"| {name} | {milliseconds(small[name], 20):.1f} ms | {milliseconds(large[name], 3):.0f} ms |")
