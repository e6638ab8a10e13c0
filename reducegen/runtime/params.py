"""Moved to `binding.params`."""

from reducegen.runtime.binding.params import read_number, read_params, scalar_named

__all__ = ["read_number", "read_params", "scalar_named"]
