"""Runs NumPy code on stand-ins for its arrays, through NumPy's own dispatch protocols, and so builds its graph."""

from reducegen.fusion.trace import creation, elementary, indexing, products, scanning, shaping, statistics, ufuncs

# Each fills the tables.
__all__ = ["creation", "elementary", "indexing", "products", "scanning", "shaping", "statistics", "ufuncs"]
