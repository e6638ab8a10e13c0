"""Loads PTX and launches it, in each GPU's primary context: the one that torch, CuPy and JAX use too."""

from reducegen.runtime.cuda.driver import LEGACY_STREAM
from reducegen.runtime.cuda.function import Function
from reducegen.runtime.cuda.gpu import Gpu, open_gpu

__all__ = ["LEGACY_STREAM", "Function", "Gpu", "open_gpu"]
