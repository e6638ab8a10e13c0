"""CUDA C++: the primitives as calls into a small prelude, which every header carries."""
