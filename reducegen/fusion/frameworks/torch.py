"""Takes a call through autograd, autocast and torch's transforms. A call that needs none of them never comes here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NoReturn

from reducegen.fusion.flat import FlatCall
from reducegen.fusion.form import Detour
from reducegen.fusion.frameworks.names import call_named
from reducegen.fusion.frameworks.route import Route
from reducegen.fusion.frameworks.torch_operator import OPERATOR, outline_of, through_operator
from reducegen.runtime.interop.torch import Torch, forward_mode_refusal
from reducegen.runtime.interop.torch_graphs import ADAPTER, LIBRARY
from reducegen.tracing import untraced

torch: Any = import_module("torch")
_functorch, _is_grad_enabled = torch._C._functorch, torch.is_grad_enabled
_in_functorch = torch._C._are_functorch_transforms_active


def detour(route: Route) -> Detour:
    operator, others = route.form.definition.autocast, route.form.frameworks.values()
    is_mixed = any(not isinstance(framework, Torch) for framework in others)

    def call(*values: Any) -> Any:
        flat, tensors, floats = route.split(values)
        if is_mixed:
            tensors = [t if isinstance(t, torch.Tensor) else ADAPTER.from_numpy(t.copy()) for t in tensors]
        if operator and torch._C._is_any_autocast_enabled():
            flat = _under_autocast(flat, operator, tensors[0].device.type)
        note, *results = apply(flat, tensors, floats)
        return note.filled(results)

    def is_needed(*arrays: Any) -> bool:
        tensors = [array for array in arrays if isinstance(array, torch.Tensor)] if is_mixed else arrays
        return _needs_gradient(tensors) or ADAPTER.is_recorded(tensors)

    return Detour(call, is_needed, torch._C._is_any_autocast_enabled if operator else None)


def _under_autocast(call: FlatCall, operator: str, device: str) -> FlatCall:
    """torch's own table says whether the operator is cast on this device."""
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return call
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{operator}", f"Autocast{device.upper()}"):
        return call
    dtype = torch.get_autocast_dtype(device) if operator == "linalg_vecdot" else torch.float32
    return call.then("cast", ADAPTER.element_of("autocast", torch.empty(0, dtype=dtype, device="meta")).name)


def apply(call: FlatCall, tensors: Sequence[Any], floats: Sequence[Any]) -> Sequence[Any]:
    """Gives what `FlatCall.run` does, in the way that whatever is watching needs."""
    if ADAPTER.is_recorded(tensors):
        ADAPTER.refuse_foreign(call.body.names, tensors)
        return (_under_functorch if _in_functorch() else through_operator)(call, tensors, floats)
    if _needs_gradient(tensors):
        return _differentiable(call, floats, _run, *tensors)  # type: ignore[no-any-return]
    return call.run(*tensors, *floats)


def _needs_gradient(tensors: Sequence[Any]) -> bool:
    for tensor in tensors:
        if tensor.requires_grad is True:  # a proxy's is another proxy
            return bool(_is_grad_enabled())
    return False


def _run(call: FlatCall, tensors: Sequence[Any], floats: Sequence[Any]) -> list[Any]:
    return call.run(*tensors, *floats)


def _save(ctx: Any, call: FlatCall, floats: Any, wanted: Any, tensors: Sequence[Any], note: Any, results: Any) -> None:
    saved = note.saved
    ctx.call, ctx.floats, ctx.wanted, ctx.saved = call, floats, wanted, saved
    arguments = [
        t if is_read else t.new_empty((0, *t.shape)) for t, is_read in zip(tensors, saved.arguments, strict=True)
    ]
    ctx.save_for_backward(*arguments, *[results[at] for _, at in saved.totals])


@untraced  # by compiled autograd
def _gradients(ctx: Any, saved: Sequence[Any], grads: Sequence[Any]) -> list[Any]:
    has_grad = tuple([grad is not None for grad in grads])
    if not any(has_grad):
        return [None] * len(ctx.wanted)
    call = ctx.call.then("backward", ctx.wanted, tuple(ctx.saved), has_grad)
    note, *results = apply(call, [*saved, *[grad for grad in grads if grad is not None]], ctx.floats)
    return [slot and results[slot.index] for slot in note.structure]


def _refuse_forward_mode(*_: object) -> NoReturn:
    raise forward_mode_refusal()


class _Differentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: FlatCall, floats: Any, run: Callable[..., list[Any]], *tensors: Any) -> Any:
        wanted = ctx.needs_input_grad[3:]
        note, *results = run(call.then("forward", wanted, 64), tensors, floats)
        _save(ctx, call, floats, wanted, tensors, note, results)
        ctx.set_materialize_grads(False)
        differentiable = note.saved.differentiable
        if not all(differentiable):
            ctx.mark_non_differentiable(*[r for r, has in zip(results, differentiable, strict=False) if not has])
        return note, *results[: len(differentiable)]

    @staticmethod
    def backward(ctx: Any, _: None, *grads: Any) -> Any:
        return None, None, None, *_gradients(ctx, ctx.saved_tensors, grads)

    jvp = staticmethod(_refuse_forward_mode)


# `Function.apply` without its Python wrapper, which is there for `torch.func`.
_differentiable = super(torch.autograd.Function, _Differentiable).apply


class _Transformable(torch.autograd.Function):  # type: ignore[misc]
    """The form that `torch.func` needs, which takes longer to call. It must give all that it saves as results."""

    generate_vmap_rule = True

    @staticmethod
    def forward(known: Any, *tensors: Any) -> Any:
        call, floats, wanted, _ = known()
        return tuple(through_operator(call.then("forward", wanted, 64), tensors, floats)[1:])

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        call, floats, wanted, note = inputs[0]()
        _save(ctx, call, floats, wanted, inputs[1:], note, output)
        differentiable = [*note.saved.differentiable, *[False] * len(output)]
        ctx.mark_non_differentiable(*[r for r, has in zip(output, differentiable, strict=False) if not has])

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        saved = [*map(_functorch.unwrap_if_dead, ctx.saved_tensors)]  # `torch.func.vjp` has returned by now
        own = [grad if has else None for grad, has in zip(grads, ctx.saved.differentiable, strict=False)]
        return None, *_gradients(ctx, saved, own)

    jvp = staticmethod(_refuse_forward_mode)


def _under_functorch(call: FlatCall, tensors: Sequence[Any], floats: Sequence[Any]) -> Sequence[Any]:
    transforms = {interpreter.key().name for interpreter in _functorch.get_interpreter_stack()}
    if "Jvp" in transforms:
        _refuse_forward_mode()
    wanted = tuple(map(_requires_grad_at_any_level, tensors))
    if "Functionalize" in transforms or not (any(wanted) and _is_grad_enabled()):
        return through_operator(call, tensors, floats)
    note, _ = outline_of(call.then("forward", wanted, 64), tensors)
    # In a function, which `torch.func` does not take apart.
    return note, *_Transformable.apply(lambda: (call, floats, wanted, note), *tensors)[: len(note.saved.differentiable)]  # type: ignore[union-attr]


def _requires_grad_at_any_level(tensor: Any) -> bool:
    while not tensor.requires_grad and _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return bool(tensor.requires_grad)


def _with_autograd(keys: Any, function: str, steps: str, summary: str, arrays: list[Any], floats: list[float]) -> Any:
    if torch.autograd.forward_ad._current_level >= 0:
        ADAPTER.refuse_tangents(arrays)
    if _needs_gradient(arrays):
        return list(_Differentiable.apply(call_named(function, steps), floats, through_operator, *arrays)[1:])
    with torch._C._AutoDispatchBelowAutograd():
        return OPERATOR.redispatch(keys & torch._C._after_autograd_keyset, function, steps, summary, arrays, floats)


LIBRARY.impl("call", untraced(_with_autograd), "Autograd", with_keyset=True)
