"""Runs NumPy code on stand-ins for its arrays, through NumPy's own dispatch protocols, and so builds its graph."""

from reducegen.fusion.trace import (
    composites,
    creation,
    elementary,
    indexing,
    products,
    scanning,
    shaping,
    statistics,
    ufuncs,
)

# Each fills the tables.
__all__ = [
    "composites",
    "creation",
    "elementary",
    "indexing",
    "products",
    "scanning",
    "shaping",
    "statistics",
    "ufuncs",
]
