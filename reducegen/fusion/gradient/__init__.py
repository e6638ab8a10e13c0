"""Derives a backward pass from the steps that a trace recorded. It is more NumPy code, and is fused like any other."""

from reducegen.fusion.gradient import maps, reductions, scans, views
from reducegen.fusion.gradient.backpropagation import backpropagate, tracked

__all__ = ["backpropagate", "maps", "reductions", "scans", "tracked", "views"]  # the modules fill the table of rules
