"""Calls of the first release's library keep working."""

import inspect
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reducegen
from reducegen import ops

EXAMPLES = Path(__file__).parent / "examples"
REDUCTION = "x, axis=None, *, keepdims=False, device='auto', stream=None"
SIGNATURES = {
    "compile": "source, arch=None, *, device='auto', params=None, strategy='auto', tune='throughput', fast_math=False",
    "Module.explain": "self",
    "Module.prove": "self, *, strict=False, results=True",
    **{f"ops.{name}": REDUCTION for name in ("sum", "min", "max", "argmin", "argmax")},
    "ops.softmax": "x, *, device='auto', stream=None",
    "ops.rms_norm": "x, weight=None, eps=1e-5, *, device='auto', stream=None",
    "ops.layer_norm": "x, weight=None, bias=None, eps=1e-5, *, device='auto', stream=None",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_parameters_keep_their_names_places_and_defaults(name):
    released = inspect.signature(eval(f"lambda {SIGNATURES[name]}: None")).parameters
    today = dict(inspect.signature(eval(f"reducegen.{name}")).parameters)
    positional = [key for key, parameter in today.items() if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    for place, (key, parameter) in enumerate(released.items()):
        assert today.pop(key).default == parameter.default
        assert parameter.kind is parameter.KEYWORD_ONLY or positional[place] == key
    assert all(new.default is not new.empty or new.kind is new.VAR_KEYWORD for new in today.values())


def test_exports():
    assert {"CompileError", "Error", "LaunchError", "Module", "compile"} <= set(reducegen.__all__)
    assert {name.removeprefix("ops.") for name in SIGNATURES if name.startswith("ops.")} <= set(ops.__all__)


def test_a_module():
    module = reducegen.compile(EXAMPLES / "warp_sum.rk", arch="sm_75")
    assert isinstance(module, reducegen.Module)
    assert "warp_sum" in module and "other" not in module and not hasattr(module, "other")
    assert "shfl.sync" in module.ptx and "@warp_sum" in module.llvm_ir
    assert [(entry["line"], entry["path"]) for entry in module.explain()] == [(5, "shuffle")]
    report = module.prove(strict=True)
    assert report.ok and report and report.all_problems == []
    assert [(r.call, r.line, r.verdict) for r in report.results] == [("subgroup.reduce_all_add", 5, "proved")]
    assert module.prove(results=False).results == []
    with pytest.raises(KeyError):
        module["other"]


def test_options():
    def ptx(file="warp_sum.rk", arch="sm_80", **options):
        return reducegen.compile((EXAMPLES / file).read_text(), arch, **options).ptx

    assert "redux.sync" in ptx() and "redux.sync" in ptx(strategy="redux", tune="latency")
    assert "redux.sync" not in ptx(strategy="shuffle")
    assert "redux.sync" in ptx("row_sum.rk", params={"T": "u32"})
    assert "fma" in ptx("recurrence.rk", fast_math=True) and "fma" not in ptx("recurrence.rk")
    assert all(".target sm_86" in ptx(arch=arch) for arch in ("SM_86", "sm86", "compute_86", "8.6", "86"))


def test_calls(build):
    module, x = build("examples/row_sum.rk"), np.arange(12, dtype=np.float32).reshape(3, 4)
    total = module.row_sum(x)
    assert (type(total), total.dtype, total.tolist()) == (np.ndarray, np.float32, [6, 22, 38])
    module["row_sum"](2 * x, total)
    assert total.tolist() == [12, 44, 76]
    module.row_sum(total=total[::-1], x=x, T="f32")
    assert total.tolist() == [38, 22, 6]
    assert module.row_sum(x, None).tolist() == [6, 22, 38]
    assert module.row_sum(x.T[::2]).tolist() == [12, 18]
    assert module.row_sum(x[:0]).shape == (0,)
    for dtype in (np.int64, ml_dtypes.bfloat16):
        assert module.row_sum(x.astype(dtype)).dtype == dtype
    assert isinstance(build("examples/quantise.rk").quantise(x), tuple)


def test_torch_tensors_give_torch_tensors(build, device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of torch")
    x = torch.arange(12.0, device=device).reshape(3, 4)
    stream = torch.cuda.current_stream() if device == "cuda" else None
    for total in (build("examples/row_sum.rk").row_sum(x, stream=stream), ops.sum(x, 1, device=device, stream=stream)):
        assert (type(total), total.device, total.tolist()) == (torch.Tensor, x.device, [6, 22, 38])


def test_errors():
    assert issubclass(reducegen.CompileError, reducegen.Error) and issubclass(reducegen.LaunchError, reducegen.Error)
    assert issubclass(reducegen.Error, Exception)
    with pytest.raises(reducegen.CompileError) as raised:
        reducegen.compile("kernel k(y: out f32[1]) grid(1) block(1) {\n  y[0] = sqtr(1.0);\n  y[0] = z;\n}", "sm_80")
    error = raised.value
    assert "sqtr" in error.message and "sqrt" in error.hint and len(error.others) == 1
    assert (error.span.line, error.span.column, str(error.span)) == (2, 10, "<source>:2:10")
    assert error.others[0].message in str(error)
    for options in ({"arch": "sm_1"}, {"strategy": "other"}, {"arch": "sm_75", "strategy": "redux"}):
        with pytest.raises(reducegen.CompileError):
            reducegen.compile(EXAMPLES / "warp_sum.rk", **options)
    kernel, x = reducegen.compile(EXAMPLES / "warp_sum.rk", "sm_80", device="cpu").warp_sum, np.ones(64, np.uint32)
    for arguments in ([], [x.astype(np.float32)], [x[None]], [x, x[:3].copy()], [x, x[:2]]):
        with pytest.raises(reducegen.LaunchError):
            kernel(*arguments)


@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (0, True), (-1, False)])
def test_reductions(device, axis, keepdims):
    x = np.random.default_rng(0).normal(size=(5, 70)).astype(np.float32)
    for name in ("sum", "min", "max", "argmin", "argmax"):
        found = getattr(ops, name)(x, axis, keepdims=keepdims, device=device)
        expected = getattr(np, name)(x, axis, keepdims=keepdims)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert_allclose(found, expected, rtol=0, atol=1e-5 if name == "sum" else 0)


def test_the_types_of_sums(device):
    for given, returned in [("i1", "i8"), ("u4", "u8"), ("?", "i8"), ("f2", "f2"), ("f8", "f8")]:
        x = np.full(300, 100, given)
        assert_array_equal(ops.sum(x, device=device), x.sum(dtype=returned), strict=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 4e-3)])
def test_normalisations(device, dtype, tolerance):
    given = np.random.default_rng(0).normal(size=(2, 3, 40)).astype(dtype)
    x, weight, bias = given.astype(float), given[0, 0], given[0, 1]
    centred = x - x.mean(-1, keepdims=True)

    def scaled(x, eps):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)

    for found, expected in [
        (ops.softmax(given, device=device), np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
        (ops.rms_norm(given, device=device), scaled(x, 1e-5)),
        (ops.rms_norm(given, weight, 0.5, device=device), scaled(x, 0.5) * weight),
        (ops.layer_norm(given, weight, bias, eps=0.5, device=device), scaled(centred, 0.5) * weight + bias),
    ]:
        assert found.dtype == dtype
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
