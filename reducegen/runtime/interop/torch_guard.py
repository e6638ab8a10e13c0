"""Tests all the tensors of a call at once, with the guard that `torch.compile` puts before its own kernels.

That guard holds tensors to those it was made from: their type, dtype, device, rank, need of a gradient, and dispatch
keys together with the thread's, which tell of transforms and lazy views. It does not see a dispatch mode. Asking for
each of these from Python takes several times as long.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from reducegen.runtime.interop.framework import InlinedArray
from reducegen.runtime.views import Shape, row_major

_CHECKS_PER_GUARD = 64  # so that calls which alternate between two modes do not make one each


def fixed_row(shape: Sequence[int | str]) -> Shape | None:
    """The shape with 1 for its first axis, if no other is open or empty. The row-major strides are then known."""
    row = tuple(size for size in shape[1:] if isinstance(size, int) and size)
    return (1, *row) if len(row) == len(shape) - 1 else None


class TensorGuard:
    """Both checks hold the fixed sizes, and that a tensor with a `fixed_row` is row-major.

    Read each tensor's `shape` and `data_ptr` first: where those raise, as on a nested one, `check` ends the process.
    """

    def __init__(
        self,
        torch: Any,
        arrays: Sequence[InlinedArray],
        dtypes: Sequence[object],
        gpu: int,
        is_transforming: Callable[[], bool],
    ) -> None:
        self._torch, self._arrays, self._dtypes, self._gpu = torch, arrays, dtypes, gpu
        self._is_transforming, self._slow_checks = is_transforming, 0
        self._sizes = [[size if isinstance(size, int) else None for size in array.shape] for array in arrays]
        self._strides: list[list[Any]] = [
            list(row_major(row)) if (row := fixed_row(array.shape)) else [None] * len(array.shape) for array in arrays
        ]
        self.check: Callable[..., bool] = lambda *tensors: False
        self.has_gradients = False  # whether `check` has ever let a tensor through that requires one

    def check_slowly(self, *tensors: Any) -> bool:
        """Now and then, tensors that pass become the pattern for `check`."""
        has_gradients = any(tensor.requires_grad for tensor in tensors)
        if has_gradients and self._torch.is_grad_enabled():
            return False
        if self._is_transforming() or not all(map(self._is_wanted, tensors, self._arrays, self._dtypes)):
            return False
        if self._slow_checks % _CHECKS_PER_GUARD == 0:
            self.has_gradients |= has_gradients
            guards = self._torch._C._dynamo.guards.TensorGuards
            self.check = guards(*tensors, dynamic_dims_sizes=self._sizes, dynamic_dims_strides=self._strides).check
        self._slow_checks += 1
        return True

    def _is_wanted(self, tensor: Any, array: InlinedArray, dtype: object) -> bool:
        kind: Any = array.kind
        return (
            type(tensor) is kind
            and tensor.dtype is dtype
            and tensor.is_contiguous()
            and tensor.is_cuda
            and tensor.get_device() == self._gpu
            and not tensor.is_neg()
            and tensor.dim() == len(array.shape)
            and all(isinstance(size, str) or size == own for size, own in zip(array.shape, tensor.shape, strict=True))
        )
