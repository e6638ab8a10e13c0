"""Moved to `cuda.driver`."""

from reducegen.runtime.cuda.driver import attribute, bindings, call, capability, is_available

__all__ = ["attribute", "bindings", "call", "capability", "is_available"]
