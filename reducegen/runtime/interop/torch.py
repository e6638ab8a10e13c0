"""torch's tensors, through their own fields, which is quicker than DLPack and does not mind `requires_grad`.

torch cannot see a launch. A call that it must see goes through an operator, or else is refused here.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

from reducegen.errors import LaunchError
from reducegen.ir.types import Scalar
from reducegen.runtime.binding.overlap import is_nested
from reducegen.runtime.binding.prologue import PythonFunction
from reducegen.runtime.interop.framework import (
    Framework,
    Inlined,
    InlinedArray,
    alignment_conditions,
    checked,
    elsewhere,
    no_memory,
    require_version,
)
from reducegen.runtime.interop.torch_guard import TensorGuard, fixed_row
from reducegen.runtime.views import (
    ELEMENTS,
    HOST,
    NUMPY_DTYPES,
    Element,
    Fields,
    Shape,
    View,
    no_such_element,
    row_major,
)
from reducegen.sim.scalars import Data

_CUSTOM_OP = "leave out `out=` and `stream=`, or wrap the call in a `torch.library.custom_op` that has the rule for it"
_FUNCTORCH = {
    "Vmap": "torch.vmap",
    "Grad": "torch.func.grad, vjp or jacrev",
    "Jvp": "forward-mode AD (torch.func.jvp or jacfwd)",
    "Functionalize": "torch.func.functionalize",
}
_TRACING_MODES = {
    "ProxyTorchDispatchMode": "make_fx",
    "FakeTensorMode": "FakeTensorMode",
    "FunctionalTensorMode": "functionalization (FunctionalTensorMode)",
}
_PAST_ANY_OFFSET = 1 << 40  # a tensor whose storage was freed has its offset for an address


class Torch(Framework):
    has_slices = True

    def __init__(self) -> None:
        self._torch = torch = import_module("torch")
        require_version("torch", torch.__version__, (2, 6))
        self.dtypes = {element: getattr(torch, dtype.name) for element, dtype in NUMPY_DTYPES.items()}
        self._elements = {dtype: (element, element.bytes) for element, dtype in self.dtypes.items()}
        self._plain = frozenset({torch.Tensor, torch.nn.Parameter})
        self._forward_ad, self._is_grad_enabled = torch.autograd.forward_ad, torch.is_grad_enabled
        # What torch's own generated code calls. The public forms take up to 50 times as long.
        core = torch._C
        self._in_functorch, self._in_jit_trace = core._are_functorch_transforms_active, core._is_tracing
        self._dispatch_modes = core._len_torch_dispatch_stack
        self._has_function_mode = core._is_torch_function_mode_enabled
        self._bump_versions, self._empty = core._increment_version, core._dynamo.guards._empty_strided_cuda
        self._current_stream: Any = getattr(core, "_cuda_getCurrentRawStream", None)  # a CPU build has neither
        self._current_device: Any = getattr(core, "_cuda_getDevice", None)

    def locate(self, name: str, array: Any) -> tuple[int, int]:
        if self._is_transforming():
            self._refuse_transforms()
        if type(array) not in self._plain:
            self._refuse_wrapper(name, array)
        if array.is_cuda:
            device = array.get_device()
            return device, self._current_stream(device)
        return self._place(name, array), 0

    def read(self, name: str, array: Any, device: int, stream: int, is_written: bool = False) -> Fields:
        if type(array) not in self._plain:
            self._refuse_wrapper(name, array)
        if (array.requires_grad and self._is_grad_enabled()) or self._forward_ad._current_level >= 0:
            self.report_derivatives(name, array)
        try:
            (element, size), address = self._elements[array.dtype], array.data_ptr()
            if (
                array.is_cuda
                and array.get_device() == device
                and address > array.storage_offset() * size
                and not (address % size or array.is_neg() or (size > 4 and array.is_conj()))
            ):
                strides = None if array.is_contiguous() else array.stride()
                if not (strides and is_written) or is_nested(array.shape, strides):
                    return address, element, array.shape, strides, array
        except (KeyError, RuntimeError):
            pass
        return checked(name, self._view(name, array, device), is_written)

    def inline(self, f: PythonFunction, arrays: Sequence[InlinedArray], gpu: int) -> Inlined | None:
        if not all(array.kind in self._plain and isinstance(array.element, Scalar) for array in arrays):
            return None
        dtypes = [self.dtypes[array.element] for array in arrays]
        guard = f.bind(TensorGuard(self._torch, arrays, dtypes, gpu, self._is_transforming))
        conditions = [f"not {f.bind(self._dispatch_modes)}() and {f.bind(self._forward_ad)}._current_level < 0"]
        for name, kind, element, shape, address, _ in arrays:
            offset = f"{name}.storage_offset() * {element.bytes}"
            conditions += [
                f"type({name}) is {f.bind(kind)} and ({name}_shape := {name}.shape) is not None",
                f"(({address} := {name}.data_ptr()) > {_PAST_ANY_OFFSET} or {address} > {offset})",
                *[f"{name}.is_contiguous()"] * (not fixed_row(shape)),
            ]
        names = ", ".join(array.name for array in arrays)
        conditions += [
            *alignment_conditions(arrays),
            f"({guard}.check({names}) and not ({guard}.has_gradients and {f.bind(self._is_grad_enabled)}())"
            f" or {guard}.check_slowly({names}))",
        ]
        assignments = [
            f"{size} = {array.name}_shape[{axis}]"
            for array in arrays
            for axis, size in enumerate(array.shape)
            if isinstance(size, str)
        ]
        stream = f"{f.bind(self._current_stream)}({gpu})"
        return Inlined(conditions, assignments, stream, f.bind(self._bump_versions) + "(({},))")

    def allocate(self, like: Any, element: Element, shape: Shape, device: int, stream: int) -> tuple[Any, int]:
        if type(like) in self._plain and self._current_device() == device:
            rank = len(shape)
            strides = (shape[1], 1) if rank == 2 else (1,) if rank == 1 else row_major(shape)
            tensor = self._empty(tuple(shape), strides, self.dtypes[element])
        else:
            tensor = like.new_empty(shape, dtype=self.dtypes[element])
        return tensor, tensor.data_ptr()

    def mark_written(self, array: Any) -> None:
        """Autograd then refuses to use a value that it saved before."""
        self._bump_versions((array,))

    def on_stream(self, stream: int, device: int) -> AbstractContextManager[object]:
        cuda = self._torch.cuda
        context: AbstractContextManager[object] = cuda.stream(
            cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)
        )
        return context

    def from_numpy(self, data: Data) -> Any:
        if data.dtype.isbuiltin == 2:  # from ml_dtypes, which torch does not read
            return self._torch.from_numpy(data.view(f"i{data.itemsize}")).view(self.dtypes[ELEMENTS[data.dtype]])
        return self._torch.from_numpy(data)

    def is_recorded(self, tensors: Sequence[Any]) -> bool:
        """Whether a call on these must be an operator of torch's: they have no memory, or something is watching."""
        if self._in_functorch() or self._dispatch_modes() or self._in_jit_trace() or self._pre_dispatch_modes():
            return True
        for tensor in tensors:  # noqa: SIM110 (a generator takes twice as long)
            if tensor.is_meta if type(tensor) in self._plain else self._is_stand_in(tensor):
                return True
        return False

    def element_of(self, name: str, tensor: Any) -> Element:
        if tensor.dtype not in self._elements:
            raise no_such_element(name, tensor.dtype)
        return self._elements[tensor.dtype][0]

    def refuse_foreign(self, names: Iterable[str], tensors: Sequence[Any]) -> None:
        """What not even an operator can take."""
        if self._in_jit_trace():
            raise _unseen("torch.jit.trace")
        for name, tensor in zip(names, tensors, strict=True):
            if type(tensor) not in self._plain and not self._is_stand_in(tensor):
                self._refuse_wrapper(name, tensor)

    def refuse_functorch(self) -> None:
        if self._in_functorch():
            kind = self._torch._C._functorch.peek_interpreter_stack().key().name
            raise _unseen(_FUNCTORCH.get(kind, f"torch.func ({kind})"))

    def refuse_tangents(self, tensors: Sequence[Any]) -> None:
        if any(self._forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
            raise forward_mode_refusal()

    def _is_stand_in(self, tensor: object) -> bool:
        return type(tensor).__name__ in ("FakeTensor", "FunctionalTensor")

    def _pre_dispatch_modes(self) -> bool:
        return bool(self._has_function_mode() and self._torch._ops._len_torch_dispatch_stack_pre_dispatch())

    def _is_transforming(self) -> bool:
        return bool(self._in_functorch() or self._dispatch_modes() or self._in_jit_trace() or self._has_function_mode())

    def _place(self, name: str, array: Any) -> int:
        if array.is_meta:
            raise LaunchError(f"argument `{name}` is a meta tensor, which has no data", hint=_CUSTOM_OP)
        if not (array.is_cuda or array.is_cpu):
            raise LaunchError(f"argument `{name}` is on {array.device}, which is neither the host nor a CUDA GPU")
        return int(array.get_device()) if array.is_cuda else HOST

    def _view(self, name: str, array: Any, device: int) -> View:
        """The careful way, which says what is wrong."""
        torch = self._torch
        if (place := self._place(name, array)) != device:
            raise elsewhere(name, place, device)
        if torch._is_functional_tensor(array):
            raise _unseen("functionalization")
        if torch._C._functorch.is_legacy_batchedtensor(array):
            raise _unseen("torch.vmap (of a batched gradient)")
        if torch._C._functorch.is_functorch_wrapped_tensor(array):
            raise LaunchError(f"argument `{name}` has escaped from torch.vmap or another transform of torch.func")
        if array.is_nested or array.layout != torch.strided:
            kind = "nested" if array.is_nested else array.layout
            raise LaunchError(f"argument `{name}` is a {kind} tensor, but a kernel takes dense ones")
        element = self.element_of(name, array)
        for is_lazy, what, method in ((array.is_neg(), "negated", "neg"), (array.is_conj(), "conjugated", "conj")):
            if is_lazy:
                raise LaunchError(f"argument `{name}` is {what} lazily", hint=f"call `.resolve_{method}()` on it")
        try:
            address = array.data_ptr()
        except RuntimeError:
            raise no_memory(name) from None
        if array.numel() and address <= array.storage_offset() * element.bytes:
            raise no_memory(name)
        return View(address, element, array.shape, None if array.is_contiguous() else array.stride(), array)

    def _refuse_wrapper(self, name: str, array: Any) -> None:
        """A subclass that only adds methods has its own memory. One that takes over dispatch stands for other data."""
        torch, kind = self._torch, type(array)
        if not isinstance(array, torch.Tensor):
            raise _unseen("torch.fx.symbolic_trace")
        if torch.nn.parameter.is_lazy(array):
            raise no_memory(name)
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            message = f"argument `{name}` is a {kind.__name__}, a tensor subclass whose data a kernel cannot reach"
            raise LaunchError(message, hint="pass a plain tensor, such as a DTensor's `to_local()`; or " + _CUSTOM_OP)

    def _refuse_transforms(self) -> None:
        torch = self._torch
        self.refuse_functorch()
        if self._in_jit_trace():
            raise _unseen("torch.jit.trace")
        modes = [type(torch._C._get_dispatch_stack_at(at)) for at in range(self._dispatch_modes())]
        names = {base.__name__ for mode in modes for base in mode.__mro__}
        tracers = [tracer for mode, tracer in _TRACING_MODES.items() if mode in names]
        if torch._ops._len_torch_dispatch_stack_pre_dispatch():
            tracers.insert(0, "make_fx")
        if tracers:
            raise _unseen("torch.export or torch.compile" if torch.compiler.is_compiling() else tracers[0])
        for mode in modes:  # these only watch or count, as a rule
            _warn(f"the dispatch mode {mode.__name__} does not see reducegen's kernels; {_CUSTOM_OP}")

    def report_derivatives(self, name: str, array: Any) -> None:
        self.refuse_tangents([array])
        if array.requires_grad and self._is_grad_enabled():
            _warn(
                f"argument `{name}` requires a gradient, but no gradient flows through a hand-written kernel, or a "
                "call with `out=` or `stream=`: detach it, use `torch.no_grad()`, or write a `torch.autograd.Function`"
            )


def forward_mode_refusal() -> LaunchError:
    message = "reducegen has no derivatives in forward-mode AD (torch.func.jvp or jacfwd)"
    return LaunchError(message, hint="use reverse mode")


def _unseen(transform: str) -> LaunchError:
    return LaunchError(f"a kernel cannot be called under {transform}, which would not see it", hint=_CUSTOM_OP)


def _warn(message: str) -> None:
    """At the caller's own line, however many frames of this package lie between."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "reducegen").startswith(("reducegen", "torch._dynamo")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
