"""Moved to `binding.launch`."""

from reducegen.runtime.binding.launch import Launch, Layout, plan_launch, scalar_of

__all__ = ["Launch", "Layout", "plan_launch", "scalar_of"]
