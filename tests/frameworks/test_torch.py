"""Fused functions and kernels under autograd, autocast, and torch's tracers and transforms. torch is the oracle."""

import os
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest

import reducegen
from reducegen import LaunchError, ops

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
on_real_devices = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
Pair = namedtuple("Pair", "first second")


@pytest.fixture
def random(torch, place):
    torch.manual_seed(0)
    torch.compiler.reset()
    return lambda *shape, dtype=torch.float64: torch.randn(shape, dtype=dtype, device=place, requires_grad=True)


def assert_alike(torch, ours, theirs, *inputs, **tolerances):
    """In their results, and in the gradients of a random sum of those."""
    leaves = torch.utils._pytree.tree_leaves
    actual, expected = ours(*inputs), theirs(*inputs)
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)
    pairs = [pair for pair in zip(leaves(actual), leaves(expected), strict=True) if getattr(pair[1], "grad_fn", None)]
    grads, wanted = [torch.randn_like(y) for _, y in pairs], [x for x in inputs if getattr(x, "requires_grad", False)]
    found = (torch.autograd.grad(side, wanted, grads, materialize_grads=True) for side in zip(*pairs, strict=True))
    torch.testing.assert_close(*found, equal_nan=True, **tolerances)


def counting(backend):
    from torch._dynamo.testing import CompileCounterWithBackend

    return CompileCounterWithBackend(backend)


def as_module(torch, function):
    return type("Model", (torch.nn.Module,), {"forward": lambda _, *inputs: function(*inputs)})()


@reducegen.fuse
def gated(x, weight, scale=0.5):
    h = np.tanh(x * scale) * weight
    return h - h.mean(-1, keepdims=True), h.argmax(-1)


def gated_in_torch(x, weight, scale=0.5):
    h = (x * scale).tanh() * weight
    return h - h.mean(-1, keepdim=True), h.argmax(-1)


def test_the_operations_of_a_model(torch, random):
    f, x, w = torch.nn.functional, random(3, 4, 9), random(9)
    labels = torch.tensor([[0, 3, -100, 1, 2, 2, 0, 1, 3]] * 3, device=x.device)
    fused = reducegen.fuse(gated.__wrapped__)
    for _ in range(2):  # the second time, by the short way
        assert_alike(torch, fused, gated_in_torch, x, w)
    assert_alike(torch, ops.layer_norm, lambda x, w, b: f.layer_norm(x, [9], w, b), x, w, random(9))
    assert_alike(torch, ops.softmax, torch.softmax, x, 1)
    assert_alike(torch, ops.log_softmax, torch.log_softmax, x, -1)
    added = lambda x, r, w: (f.rms_norm(x + r, [9], w, 1e-5), x + r)  # noqa: E731
    assert_alike(torch, ops.add_rms_norm, added, x, random(3, 4, 9), w)
    for options in ({}, {"label_smoothing": 0.1, "reduction": "none"}, {"ignore_index": -100, "reduction": "sum"}):
        assert_alike(
            torch, *(lambda x, g=g, o=options: g(x, labels, **o) for g in (ops.cross_entropy, f.cross_entropy)), x
        )
    assert_alike(torch, ops.cross_entropy, f.cross_entropy, x, random(3, 4, 9))
    assert_alike(torch, ops.cross_entropy, f.cross_entropy, x, torch.full_like(labels, -100))


KINKS = {
    "abs(x), np.maximum(x, y), np.minimum(x, 1)": "x.abs(), t.maximum(x, y), t.minimum(x, y * 0 + 1)",
    "np.fmax(x, y), np.fmin(x, y), np.copysign(x, y)": "t.fmax(x, y), t.fmin(x, y), t.copysign(x, y)",
    "np.clip(x, 0, 1), np.clip(x, y, 1), abs(x) ** abs(y)": "x.clamp(0, 1), x.clamp(y, y * 0 + 1), x.abs() ** y.abs()",
    "x.max(1), x.min(), x.prod(1), x.cumprod(1)": "x.amax(1), x.amin(), x.prod(1), x.cumprod(1)",
    "ops.cummax(x, 1), ops.cummin(x, 0)": "x.cummax(1)[0], x.cummin(0)[0]",
    "x.std(1), ops.norm(x, 1), ops.norm(x, 1, np.inf)": "x.std(1, correction=0), x.norm(2, 1), x.norm(t.inf, 1)",
}


@on_real_devices
@pytest.mark.parametrize("ours", KINKS)
def test_ties_and_kinks_are_torchs(torch, random, ours):
    if torch.__version__ >= "2.14" and ("clip" in ours or "fmax" in ours):
        pytest.skip("torch has changed its own rule here")
    x = random(4, 4).detach().new_tensor([[0, 0, 0, 0], [1, 0, 1, -1], [2, 0, 0, 2], [-1, -1, 1, 1]]).requires_grad_()
    fused = reducegen.fuse(eval(f"lambda x, y: ({ours})"))
    assert_alike(torch, fused, eval(f"lambda x, y: ({KINKS[ours]})", {"t": torch}), x, x.detach().T.requires_grad_())


@on_real_devices
def test_complex_gradients_are_torchs(torch, random):
    z, w = (random(3, 5, dtype=torch.complex128) for _ in range(2))
    ours = reducegen.fuse(lambda z, w: (np.vecdot(z, w), ops.norm(z, 1), abs(w), ops.sum(z, 0, exact=True)))
    assert_alike(torch, ours, lambda z, w: (torch.linalg.vecdot(z, w), z.norm(2, 1), w.abs(), z.sum(0)), z, w)


@on_real_devices
def test_gradcheck_and_opcheck(torch, random):
    x, w = random(2, 3), random(3)
    assert torch.autograd.gradcheck(ops.rms_norm, (x, w))
    graph = torch.export.export(as_module(torch, gated), (x, w)).graph
    (call,) = graph.find_nodes(op="call_function", target=torch.ops.reducegen.call.default)
    torch.library.opcheck(call.target, (*call.args[:3], [x, w], call.args[4]))


def test_only_what_the_gradient_needs_is_saved(torch, random):
    def saved(function, *inputs):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            function(*inputs)
        return sorted(size for size in sizes if size)

    x, w = random(5, 64, dtype=torch.bfloat16), random(64, dtype=torch.bfloat16)
    assert saved(ops.sum, x, 1) == []
    assert saved(ops.softmax, x) == [5, 5, 320]
    assert saved(ops.rms_norm, x, w) == saved(ops.add_rms_norm, x, x * 2, w) == [5, 5, 64, 320]
    assert saved(ops.layer_norm, x, w, w) == [5, 5, 5, 5, 64, 320]
    assert saved(ops.cross_entropy, x, x.argmax(1)) == [1, 5, 5, 5, 320]


def test_autograd_gives_the_bits_of_vjp(torch, random):
    x, w, grad = (random(*shape, dtype=torch.bfloat16) for shape in ((7, 33), (33,), (7, 33)))
    expected = ops.layer_norm.vjp(grad, x, w)
    assert all(map(torch.equal, torch.autograd.grad(ops.layer_norm(x, w), (x, w), grad), expected))


@on_real_devices
def test_a_second_derivative_is_refused(torch, random):
    (slope,) = torch.autograd.grad(ops.logsumexp(x := random(5)), x, create_graph=True)
    torch.testing.assert_close(slope, x.softmax(0))
    with pytest.raises(LaunchError, match="no second derivatives"):
        slope[0].backward()


@on_real_devices
def test_compress_has_a_gradient(torch, random):
    mask = (x := random(4, 6)) > 0
    assert_alike(torch, ops.compress, lambda mask, x: x[mask], mask, x)
    assert_alike(torch, lambda x: ops.compress(mask[0], x, 1), lambda x: x[:, mask[0]], x)


@on_real_devices
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_graph_serves_every_size(torch, random, backend):
    def model(norm, gated, x, w):
        y, best = gated(norm(x * 2, w) + 1, w, scale=0.25)
        return y.sin(), best

    counter = counting(backend)
    compiled = torch.compile(
        lambda x, w: model(ops.rms_norm, gated, x, w), backend=counter, fullgraph=True, dynamic=True
    )
    norm = lambda x, w: torch.nn.functional.rms_norm(x, w.shape, w, 1e-5)  # noqa: E731
    for rows, length in ((3, 10), (8, 8), (2, 300)):
        assert_alike(
            torch, compiled, lambda x, w: model(norm, gated_in_torch, x, w), random(rows, length), random(length)
        )
    assert counter.frame_count == 1


@on_real_devices
def test_a_whole_graph_takes_any_arguments_and_results(torch, random):
    @reducegen.fuse
    def odd(arrays, pair, dtype, combine):
        halves = arrays["x"].reshape(arrays["x"].shape[0] // 2, -1)
        return {
            "sum": ops.reduce(combine, halves, 0, 1).astype(dtype),
            "rest": [pair.first[1:], None, Pair(pair.second, 3)],
        }

    def add(a, b):
        return a + b

    def ours(x):
        return odd({"x": x}, Pair(x * 2, x * 3), np.float32, add), ops.topk(x, x.shape[1] - 1)[0]

    def theirs(x):
        first = {"sum": x.reshape(len(x) // 2, -1).sum(1).float(), "rest": [x[1:] * 2, None, Pair(x * 3, 3)]}
        return first, x.topk(x.shape[1] - 1)[0]

    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in (4, 6):
        assert_alike(torch, compiled, theirs, random(rows, 3))


@pytest.mark.gpu
@pytest.mark.parametrize("place", ["cuda"], indirect=True)
def test_cuda_graphs_replay_both_passes(torch, random):
    compiled = torch.compile(lambda x, w: gated(x, w), mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        assert_alike(torch, compiled, gated_in_torch, random(64, 300), random(300))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@on_real_devices
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_runs_and_trains_at_any_size(torch, random, strict):
    shapes = (({0: torch.export.Dim("rows", min=2)}, None),)
    program = torch.export.export(
        as_module(torch, gated), (random(6, 6), random(6)), dynamic_shapes=shapes, strict=strict
    )
    for module in (program.module(), program.run_decompositions().module()):
        assert_alike(torch, module, gated_in_torch, random(9, 6), random(6))


def test_a_saved_program_opens_in_another_process(torch, tmp_path):
    def model(x):
        return ops.reduce(np.maximum, ops.sum(ops.rms_norm(x, eps=0.5), (0,), dtype=np.float64), -np.inf)

    x = torch.arange(6.0).reshape(2, 3)
    torch.export.save(torch.export.export(as_module(torch, model), (x,)), tmp_path / "model.pt2")
    script = "import torch, reducegen.torch; print(float(torch.export.load('model.pt2').module()(torch.ones(2, 3))))"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert float(printed) == pytest.approx(2 / 1.5**0.5)


def test_a_stored_name_keeps_its_meaning(torch):
    import reducegen.torch  # noqa: F401

    call, x = torch.ops.reducegen.call, torch.tensor([[3.0, 4.0]])
    norm = "reducegen.ops.norm(ARRAY, (0, 1, ), builtins.float('inf'), device='cpu')"
    assert call(norm, "()", "float32[0]", [x], [])[0] == 4
    most = "reducegen.ops.max(ARRAY, initial=NUMBER(builtins.float)) #2"
    assert call(most, "(('cast', 'bf16'),)", "bfloat16[0]", [x], [257.0])[0] == 256
    with pytest.raises(LaunchError, match=r"was made when it gave float64\[0\]"):
        call(norm, "()", "float64[0]", [x], [])
    for name in ("absent.f(ARRAY)", "tests.<lambda>(ARRAY)", "os.getcwd()", "reducegen.ops.sum(os.getcwd())"):
        with pytest.raises(LaunchError, match="no fused function here"):
            call(name, "()", "float32[0]", [x], [])


@on_real_devices
def test_vmap_and_its_compositions(torch, random):
    def check(transform, ours, theirs, *inputs):
        assert_alike(torch, transform(ours), transform(theirs), *inputs)

    func, x, w = torch.func, random(3, 4, 5), random(5)
    check(lambda f: torch.vmap(f, (1, None)), gated, gated_in_torch, x, w)
    check(lambda f: torch.vmap(torch.vmap(f, (None, 0)), (0, None)), gated, gated_in_torch, x, random(2, 5))
    picked = reducegen.fuse(lambda x: np.take_along_axis(x.cumsum(0), x.argmax(1, keepdims=True), 1))
    check(torch.vmap, picked, lambda x: x.cumsum(0).gather(1, x.argmax(1, True)), x)
    check(torch.vmap, lambda x: ops.topk(x, 2)[0], lambda x: x.topk(2)[0], x)
    for transform in (
        lambda f: torch.vmap(func.grad(lambda w, x: f(x, w)[0].square().sum()), (None, 0))(w, x),
        lambda f: func.jacrev(lambda w: f(x[0], w)[0])(w),
        lambda f: func.vjp(lambda x: f(x, w.detach())[0], x.detach())[1](x.detach()),
        lambda f: func.functionalize(f)(x.detach(), w.detach()),
    ):
        torch.testing.assert_close(transform(gated), transform(gated_in_torch))


@on_real_devices
def test_vmap_of_no_examples(torch, random):
    assert torch.vmap(lambda x: ops.topk(x, 2)[0])(random(0, 3)).shape == (0, 2)


@on_real_devices
def test_numpys_own_objects_are_constants_in_a_graph(torch, random):
    dtype, x = np.dtype("f4"), random(3, 4)
    ours = lambda x: ops.sum(ops.reduce(np.maximum, x, -np.inf, 1), dtype=dtype)  # noqa: E731
    assert_alike(torch, torch.compile(ours, backend="aot_eager", fullgraph=True), lambda x: x.amax(1).float().sum(), x)


def test_training_does_not_import_torchs_compiler(torch):
    script = """if True:
        import sys, torch
        from reducegen import ops
        ops.softmax(torch.ones(3, requires_grad=True))[0].backward()
        assert "torch._dynamo" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_tensor_with_no_data_gets_a_shape(torch):
    with torch._subclasses.FakeTensorMode():
        fake = torch.empty(7, 5, dtype=torch.bfloat16, device="cuda")
        results = [(ops.topk(fake, 2), "cuda")]
    results.append((ops.topk(torch.empty(7, 5, dtype=torch.bfloat16, device="meta"), 2), "meta"))
    for (values, indices), device in results:
        assert (values.shape, values.dtype, indices.dtype) == ((7, 2), torch.bfloat16, torch.int64)
        assert values.device.type == device
    with pytest.raises(LaunchError, match="axis 2 is out of range"):
        ops.sum(torch.empty(7, 5, device="meta"), 2)


def autocast_pairs(torch, x, labels):
    f = torch.nn.functional
    for name in ("softmax", "log_softmax", "sum", "prod", "mean", "cumsum", "cumprod", "logsumexp"):
        yield getattr(ops, name)(x, 1), getattr(torch, name)(x, 1)
    yield ops.layer_norm(x), f.layer_norm(x, [8])
    yield ops.rms_norm(x), f.rms_norm(x, [8], eps=1e-5)
    yield ops.norm(x), torch.linalg.vector_norm(x)
    yield ops.cross_entropy(x, labels), f.cross_entropy(x, labels)
    yield ops.vecdot(x.float(), x.float()), torch.linalg.vecdot(x.float(), x.float())


@on_real_devices
def test_autocast_gives_torchs_types(torch, random, place):
    x = random(4, 8, dtype=torch.bfloat16).detach()
    for is_enabled in (False, True, False):
        with torch.autocast(place, torch.bfloat16, is_enabled):
            for ours, theirs in autocast_pairs(torch, x, x.argmax(1)):
                torch.testing.assert_close(ours, theirs, rtol=0.03, atol=0.03)


def test_autocast_gives_the_types_of_torch_on_a_gpu_that_is_not_there(torch):
    torch.set_autocast_enabled("cuda", True)
    try:
        with torch._subclasses.FakeTensorMode():
            x = torch.empty(4, 8, dtype=torch.float16, device="cuda")
            types = [(a.dtype, b.dtype) for a, b in autocast_pairs(torch, x, x.new_empty(4, dtype=torch.int64))]
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert all(ours == theirs for ours, theirs in types)
    assert {ours for ours, _ in types} == {torch.float16, torch.float32}


KERNELS = """
kernel square<T>(x: T[n], by: T, y: out T[n], pairs: out T[ceil_div(n, 2), 2]) grid(n) block(1) {
    y[block_id.x] = x[block_id.x] * x[block_id.x] * by;
    if block_id.x % 2 == 0 { for at in range(2) { pairs[block_id.x / 2, at] = by; } }
}
kernel square_backward<T>(grad: T[n], x: T[n], dx: out T[n]) grid(n) block(1) {
    dx[block_id.x] = 6 * x[block_id.x] * grad[block_id.x];
}
kernel bump(a: inout f64[n], count: i32) grid(n) block(1) { a[block_id.x] += f64(count); }
"""


@on_real_devices
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_kernel_compiles_whole_with_its_backward_kernel(torch, random, backend):
    module = reducegen.compile(KERNELS)

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return module.square(x, 3.0)[0]

        @staticmethod
        def backward(ctx, grad):
            return module.square_backward(grad, *ctx.saved_tensors)

    def ours(x):
        module.bump(counts := module.square(x.detach(), by=2.0)[1].flatten(), len(x))
        return Square.apply(x + 1), counts

    counter = counting(backend)
    compiled = torch.compile(ours, backend=counter, fullgraph=True, dynamic=True)
    for n in (5, 8):
        assert_alike(torch, compiled, lambda x, n=n: (3 * (x + 1) ** 2, x.new_full([n + n % 2], 2 + n)), random(n))
    assert counter.frame_count == 1
