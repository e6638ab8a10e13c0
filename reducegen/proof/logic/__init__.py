"""Bit-vector terms: how to build them, evaluate them, and ask z3 about them. Nothing here knows of PTX or threads."""
