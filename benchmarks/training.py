"""Times a forward and a backward pass together, beside eager torch, torch.compile, and Liger and QuACK if they import.

    python benchmarks/training.py [SEED]

The share of a copy counts each array that must move once: a pass's inputs and results, and not its row statistics.
"""

import sys
import time
from importlib import import_module
from statistics import geometric_mean

import numpy as np
import torch
import torch.nn.functional as F

from figures import markdown_table
from reducegen import ops
from timing import microseconds

EPS, ELEMENTS = 1e-5, 1 << 26
HIDDEN, VOCABULARIES = (768, 2048, 4096, 5120, 8192), (32000, 50257, 128256, 262144)
SWEEPS = {"rms_norm": 5, "layer_norm": 5, "add_rms_norm": 8, "softmax": 5, "cross_entropy": 3}


def add_rms_norm(x, residual, w):
    return F.rms_norm(h := x + residual, w.shape, w, EPS), h


OURS = {name: getattr(ops, name) for name in SWEEPS}
EAGER = {
    "rms_norm": lambda x, w: F.rms_norm(x, w.shape, w, EPS),
    "layer_norm": lambda x, w, b: F.layer_norm(x, w.shape, w, b, EPS),
    "add_rms_norm": add_rms_norm,
    "softmax": lambda x: x.softmax(-1),
    "cross_entropy": F.cross_entropy,
}
LIBRARIES = {
    "liger_kernel.transformers.functional": {
        "rms_norm": lambda m, x, w: m.liger_rms_norm(x, w, EPS),
        "layer_norm": lambda m, x, w, b: m.liger_layer_norm(x, w, b, EPS),
        "add_rms_norm": lambda m, x, r, w: m.liger_fused_add_rms_norm(x, r, w, EPS),
        "softmax": lambda m, x: m.liger_softmax(x),
        "cross_entropy": lambda m, x, labels: m.liger_cross_entropy(x, labels),
    },
    "quack": {
        "rms_norm": lambda m, x, w: m.rmsnorm(x, w, eps=EPS),
        "add_rms_norm": lambda m, x, r, w: m.rmsnorm(x, w, residual=r, eps=EPS, prenorm=True),
        "softmax": lambda m, x: m.softmax(x),
        "cross_entropy": lambda m, x, labels: m.cross_entropy(x, labels),
    },
}
PEERS = ["eager", "compiled", "liger_kernel", "quack"]


def problem(name, rows, length):
    """The arguments, and the results' gradients."""

    def random(*shape):
        return torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True)

    x = random(rows, length)
    if name == "cross_entropy":
        return [x, torch.randint(length, (rows,), device="cuda")], [None]
    more = {"rms_norm": [[length]], "layer_norm": [[length]] * 2, "add_rms_norm": [x.shape, [length]]}.get(name, [])
    return [x, *(random(*shape) for shape in more)], [torch.randn_like(x) for _ in range(1 + (name == "add_rms_norm"))]


def both_passes(function):
    def run(given):
        arguments, grads = given
        return torch.autograd.grad(function(*arguments), [x for x in arguments if x.requires_grad], grads)

    return run


def arms_for(name):
    torch.compiler.reset()
    arms = {"ours": OURS[name], "eager": EAGER[name], "compiled": torch.compile(EAGER[name], dynamic=False)}
    for module, functions in LIBRARIES.items():
        try:
            library, function = import_module(module), functions[name]
        except (ImportError, KeyError):
            continue
        arms[module.partition(".")[0]] = lambda *arguments, m=library, f=function: f(m, *arguments)
    return {arm: both_passes(function) for arm, function in arms.items()}


def checked(name, rows, length):
    """The arms that take this shape and agree with torch in f32. Some write into their inputs, so each gets copies."""

    def copied(tensors, change):
        return [t if t is None or not t.is_floating_point() else change(t.detach()).requires_grad_() for t in tensors]

    given, arms = problem(name, rows, length), arms_for(name)
    expected = arms["eager"]([copied(part, torch.Tensor.float) for part in given])
    for arm in list(arms):
        try:
            for found, wanted in zip(arms[arm]([copied(part, torch.clone) for part in given]), expected, strict=True):
                assert (found - wanted).norm() < 0.03 * wanted.norm(), "its gradient is wrong"
        except Exception as error:
            if arm == "ours":
                raise
            print(f"{arm} is left out of {name} on [{rows}, {length}]: {str(error)[:100]}")
            del arms[arm]
    return arms


def extra_memory(arm, given):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    arm(given)
    return (torch.cuda.max_memory_allocated() - before) / given[0][0].nbytes


def measure(name, length):
    rows = max(ELEMENTS // length, 1024)
    arms, inputs = checked(name, rows, length), [problem(name, rows, length) for _ in range(2)]
    times = microseconds(arms | {"copy": lambda given: given[0][0].detach().clone()}, inputs, 5, 3_000_000)
    ratios = {peer: times[peer] / times["ours"] for peer in PEERS if peer in times}
    share, memory = SWEEPS[name] / 2 * times["copy"] / times["ours"], extra_memory(arms["ours"], inputs[0])
    cells = [f"{ratios[peer]:.2f}x" if peer in ratios else "" for peer in PEERS]
    return ratios, [f"{name} [{rows}, {length}]", f"{times['ours']:.0f}", f"{share:.0%}", *cells, f"{memory:.2f}x"]


def on_the_host(name, calls=300):
    given, best = problem(name, 8, 256), {}
    for arm, function in [("ours", both_passes(OURS[name])), ("eager", both_passes(EAGER[name]))] * 7:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            function(given)
        best[arm] = min(best.get(arm, np.inf), (time.perf_counter() - start) / calls * 1e6)
    return [name, f"{best['ours']:.0f}", f"{best['ours'] / best['eager']:.2f}x"]


def main(seed="0"):
    rng = np.random.default_rng(int(seed))
    print(torch.cuda.get_device_name())
    print(markdown_table(["a small forward and backward", "us on the host", "of torch's"], [*map(on_the_host, SWEEPS)]))
    for name in SWEEPS:
        known, (low, high) = (VOCABULARIES, (15, 18)) if name == "cross_entropy" else (HIDDEN, (9, 14))
        ratios, lines = zip(*(measure(name, n) for n in (*known, int(2 ** rng.uniform(low, high)) | 1)), strict=True)
        print(markdown_table(["bf16", "us", "of a copy", *(f"over {peer}" for peer in PEERS), "memory over x"], lines))
        means = {peer: geometric_mean(found) for peer in PEERS if (found := [r[peer] for r in ratios if peer in r])}
        print("geometric means:", ", ".join(f"{mean:.2f}x {peer}" for peer, mean in means.items()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
