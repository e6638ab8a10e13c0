"""Vulkan: SPIR-V straight from the structured IR, first as assembly text and then as words."""

from reducegen.backends.spirv.assembler import to_binary
from reducegen.backends.spirv.kernel import to_assembly

__all__ = ["to_assembly", "to_binary"]
