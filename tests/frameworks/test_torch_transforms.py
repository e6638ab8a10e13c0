"""Under any of torch's transforms, a call gives the right value or an error that names the transform."""

import subprocess
import sys
import warnings

import pytest

import reducegen
from reducegen import LaunchError, ops

SOURCE = """
kernel row_sum(x: f32[rows, 8], y: out f32[rows]) grid(rows) block(1) {
    var sum: f32 = 0;
    for c in range(8) { sum += x[block_id.x, c]; }
    y[block_id.x] = sum;
}
kernel bump(a: inout f32[n]) grid(n) block(1) { a[block_id.x] += 1; }
"""
on_real_devices = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture
def module(place):
    return reducegen.compile(SOURCE)


@pytest.fixture
def x(torch, place):
    return torch.arange(32.0, device=place).reshape(4, 8)


@pytest.fixture(params=["kernel", "ops", "fuse"])
def row_sum(request, x):
    """Called twice already, so that no check is only on the way of a first call, or a second."""
    if request.param == "kernel":
        callee, more = reducegen.compile(SOURCE).row_sum, ()
    else:
        callee, more = ops.sum if request.param == "ops" else reducegen.fuse(lambda x, axis: x.sum(axis)), (1,)
    for _ in range(2):
        callee(x, *more)
    return lambda x: callee(x, *more)


@on_real_devices
def test_torch_compile_as_the_first_call_of_a_process(torch, place):
    script = f"""if True:
        import torch, reducegen
        from reducegen import ops
        x, F = torch.randn(8, 256, device={place!r}), torch.nn.functional
        pairs = [
            (lambda x: ops.rms_norm(x * 2, eps=1e-5) + 1, F.rms_norm(x * 2, [256], eps=1e-5) + 1),
            (lambda x: ops.softmax(x), x.softmax(-1)),
            (lambda x: ops.layer_norm(x), F.layer_norm(x, [256])),
            (reducegen.fuse(lambda x: x - x.max(1, keepdims=True)), x - x.amax(1, True)),
            (lambda x: reducegen.fuse(lambda y: y / y.max())(x), x / x.max()),
            (lambda x: reducegen.compile({SOURCE!r}).row_sum(x[:, :8]), x[:, :8].sum(1)),
        ]
        for function, expected in pairs:
            for call in (torch.compile(function, backend="aot_eager"), function):
                torch.testing.assert_close(call(x), expected)"""
    subprocess.run([sys.executable, "-c", script], check=True)


@on_real_devices
def test_a_compiled_function_sees_new_data_and_sizes(torch, row_sum, x):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: row_sum(x * 2) + 1, backend="aot_eager")
    for each in (x, x + 1, x[:3], x[:2]):
        assert torch.equal(compiled(each), each.sum(1) * 2 + 1)
    assert torch.equal(torch.compile(row_sum, backend="eager")(x), x.sum(1))


def as_module(torch, function):
    return type("Model", (torch.nn.Module,), {"forward": lambda _, x: function(x)})()


def make_fx(function, **options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, **options)


def with_tangent(torch, function, x):
    with torch.autograd.forward_ad.dual_level():
        function(torch.autograd.forward_ad.make_dual(x, x))


def compiled_whole(torch, function, x):
    torch.compiler.reset()
    return torch.compile(function, backend="eager", fullgraph=True)


TRACERS = {
    "make_fx": lambda t, f, x: make_fx(f)(x),
    "symbolic make_fx": lambda t, f, x: make_fx(f, tracing_mode="symbolic")(x),
    "make_fx before dispatch": lambda t, f, x: make_fx(f, pre_dispatch=True)(x),
    "export": lambda t, f, x: t.export.export(as_module(t, f), (x,), strict=False).module(),
    "strict export": lambda t, f, x: t.export.export(as_module(t, f), (x,), strict=True).module(),
    "compile": compiled_whole,
}
# With the name that a refusal gives, and whether only a kernel is refused.
TRANSFORMS = {
    "symbolic_trace": ("symbolic_trace", False, lambda t, f, x: t.fx.symbolic_trace(f)),
    "jit.trace": ("torch.jit.trace", False, lambda t, f, x: t.jit.trace(f, x)),
    "jvp": ("torch.func.jvp", False, lambda t, f, x: t.func.jvp(f, (x,), (x,))),
    "forward_ad": ("forward-mode AD", False, with_tangent),
    "vmap": ("torch.vmap", True, lambda t, f, x: t.vmap(f)(x[None])),
    "grad": ("torch.func.grad", True, lambda t, f, x: t.func.grad(lambda x: f(x).sum())(x)),
    "functionalize": ("functionalize", True, lambda t, f, x: t.func.functionalize(f)(x)),
}


@on_real_devices
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_records_the_call(torch, row_sum, x, tracer):
    assert torch.equal(TRACERS[tracer](torch, row_sum, x)(x + 1), x.sum(1) + 8)


def test_a_call_that_the_short_way_would_serve_is_recorded_too(torch, row_sum, x):
    graph = make_fx(lambda y: row_sum(x) + y)(x[:, 0])
    assert "ops.reducegen" in graph.code


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_that_would_not_see_the_kernel_is_named(torch, row_sum, x, transform, request):
    name, takes_fused, apply = TRANSFORMS[transform]
    if takes_fused and request.node.callspec.params["row_sum"] != "kernel":
        assert torch.equal(apply(torch, row_sum, x), apply(torch, lambda x: x.sum(1), x))
        return
    with pytest.raises(LaunchError, match=name):
        apply(torch, row_sum, x)
    assert torch.equal(row_sum(x), x.sum(1))


@on_real_devices
def test_what_a_whole_graph_cannot_hold_is_refused_with_the_reason(torch, x):
    reason = "can trace only calls" if torch.__version__ >= "2.8" else "disable"  # an older one takes no reason
    for function in (lambda x: ops.compress(x > 3, x), lambda x: ops.sum(x, out=x.new_empty(()))):
        with pytest.raises(Exception, match=reason):
            compiled_whole(torch, function, x)(x)
        assert torch.equal(torch.compile(function, backend="aot_eager")(x), function(x))


def test_a_custom_op_takes_a_kernel_through_the_tracers(torch, row_sum, x):
    wrapped = torch.library.custom_op("demo::wrapped", row_sum, mutates_args=(), schema="(Tensor x) -> Tensor")
    wrapped.register_fake(lambda x: x.new_empty(x.shape[0]))
    torch.compiler.reset()
    compiled = torch.compile(lambda x: wrapped(x), backend="aot_eager", fullgraph=True)
    for traced in (make_fx(lambda x: wrapped(x))(x), torch.jit.trace(lambda x: wrapped(x), x), compiled):
        assert torch.equal(traced(x + 1), x.sum(1) + 8)
    assert torch.equal(torch.vmap(wrapped)(x[None]), x.sum(1)[None])


def test_a_dropped_gradient_is_warned_of_at_the_callers_line(torch, module, x):
    row_sum = module.row_sum
    for tracked in (x.clone().requires_grad_(), torch.nn.Parameter(x), torch.nn.Parameter(x) * 1):
        with pytest.warns(UserWarning, match="no gradient flows") as caught:
            assert torch.equal(row_sum(tracked), x.sum(1))
        assert {warning.filename for warning in caught} == {__file__}
        with warnings.catch_warnings(action="error"):
            row_sum(tracked.detach())
            for mode in (torch.no_grad, torch.inference_mode):
                with mode():
                    row_sum(tracked)


def test_a_parameter_that_was_served_without_gradients_is_still_warned_of(torch, module, x):
    weight = torch.nn.Parameter(x)
    with torch.no_grad():
        assert all(torch.equal(module.row_sum(weight), x.sum(1)) for _ in range(3))
    with pytest.warns(UserWarning, match="no gradient flows"):
        module.row_sum(weight)


def test_a_gradient_that_out_drops_is_warned_of_too(torch, x):
    with pytest.warns(UserWarning, match="`weight` requires a gradient"):
        ops.rms_norm(x, torch.nn.Parameter(x[0]), out=torch.empty_like(x))


def test_rms_norm_takes_the_defaults_of_torchs_layer(torch, x):
    layer, tiny = torch.nn.RMSNorm(8, device=x.device).requires_grad_(False), x * 1e-5
    torch.testing.assert_close(ops.rms_norm(tiny, layer.weight, layer.eps), layer(tiny))


def test_an_autograd_function_may_wrap_a_kernel(torch, row_sum, x):
    class RowSum(torch.autograd.Function):
        forward = staticmethod(lambda _, x: row_sum(x))
        backward = staticmethod(lambda _, grad: grad[:, None].expand(4, 8))

    with warnings.catch_warnings(action="error"):
        RowSum.apply(x.requires_grad_()).sum().backward()
    assert x.grad.tolist() == [[1] * 8] * 4


@pytest.mark.parametrize("write", ["inout", "view", "out", "ops", "fuse"])
def test_autograd_learns_of_a_write(torch, module, x, write):
    w, a = (torch.ones(4, device=x.device, requires_grad=needed) for needed in (True, False))
    fused = reducegen.fuse(lambda x: x.max(1))
    writes = {
        "inout": lambda: module.bump(a),
        "view": lambda: module.bump(a[::2]),
        "out": lambda: module.row_sum(x, a),
        "ops": lambda: ops.sum(x, 1, out=a),
        "fuse": lambda: fused(x, out=a),
    }
    for _ in range(3):
        loss = (w * a).sum()
        writes[write]()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert x._version == 0


def test_inference_tensors_can_be_written(torch, module, place):
    with torch.inference_mode():
        module.bump(a := torch.ones(4, device=place))
    assert a.tolist() == [2] * 4


def test_an_output_that_overlaps_itself_is_refused(torch, place):
    fill = reducegen.compile("kernel k(y: out f32[m, n]) grid(m, n) block(1) { y[block_id.x, block_id.y] = 1; }").k
    b = torch.zeros(40, device=place)
    for y in (b[:10].unfold(0, 4, 1), b[:4].expand(3, 4), b.as_strided((4, 3), (2, 3))):
        for write in (fill, lambda y: ops.softmax(torch.ones_like(y), out=y)):
            with pytest.raises(LaunchError, match="overlap"):
                write(y)
    assert not b.any()
    fill(b.as_strided((3, 2), (2, 3)))  # it interleaves, but no two elements meet
    assert b.nonzero().flatten().tolist() == [0, 2, 3, 4, 5, 7]


@pytest.mark.filterwarnings("ignore::UserWarning")  # torch's own, on its rarer kinds of tensor
def test_a_tensor_with_no_plain_memory_is_refused(torch, row_sum, x):
    freed = x.clone()[1:]  # its address is then its offset, and not 0
    freed.untyped_storage().resize_(0)
    cases = {"sparse": x.to_sparse(), "no memory": freed}
    cases |= {"negated lazily": x._neg_view(), "nested": torch.nested.nested_tensor([x[0], x[1, :3]])}
    cases |= {"negated": x.T.contiguous().T._neg_view(), "functionalization": torch._to_functional_tensor(x.T).T}
    cases |= {"sparse_csr": x.to_sparse_csr(), "qint8": torch.quantize_per_tensor(x, 1.0, 0, torch.qint8)}
    cases |= {"never allocated": torch.nn.UninitializedParameter(device=x.device)}
    escaped = []
    torch.vmap(lambda each: escaped.append(each) or each)(x[None])
    cases |= {"escaped": escaped[0], "has no memory": torch._efficientzerotensor(4, 8, device=x.device)}
    for message, tensor in cases.items():
        for _ in range(2):
            row_sum(x)
        with pytest.raises(LaunchError, match=message):
            row_sum(tensor)


def test_a_dtensor_is_refused_and_its_local_part_is_not(torch, row_sum, x):
    from torch.distributed import HashStore, destroy_process_group, init_process_group
    from torch.distributed.tensor import DeviceMesh, DTensor
    from torch.testing._internal.distributed import fake_pg  # noqa: F401 (a process group that needs no network)

    init_process_group("fake", store=HashStore(), rank=0, world_size=1)
    try:
        shared = DTensor.from_local(x, DeviceMesh(x.device.type, [0]))
        with pytest.raises(LaunchError, match=r"is a DTensor(.|\n)*to_local"):
            row_sum(shared)
        assert torch.equal(row_sum(shared.to_local()), x.sum(1))
    finally:
        destroy_process_group()


def test_modes_and_subclasses_that_change_no_data(torch, row_sum, x):
    for mode in (torch.autocast(x.device.type), torch.device("meta")):
        with mode:
            result = row_sum(x)
        assert torch.equal(result, x.sum(1))
    assert row_sum(x.as_subclass(type("Tagged", (torch.Tensor,), {}))).tolist() == x.sum(1).tolist()
