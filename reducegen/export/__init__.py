"""Puts CUDA headers together: that of a file's exports and kernels, and that of the built-in collectives."""
