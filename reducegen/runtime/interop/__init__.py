"""Other libraries' arrays: a file for each, behind `Framework`."""

from reducegen.runtime.binding.overlap import refuse_overlap
from reducegen.runtime.interop.adapters import framework_of, is_array
from reducegen.runtime.interop.framework import Framework
from reducegen.runtime.interop.streams import shared_stream
from reducegen.runtime.views import COMPLEX64, COMPLEX128, HOST, View, extent
from reducegen.tracing import untraced

__all__ = [
    "COMPLEX64",
    "COMPLEX128",
    "HOST",
    "Framework",
    "View",
    "extent",
    "framework_of",
    "is_array",
    "refuse_overlap",
    "shared_stream",
    "untraced",
]
