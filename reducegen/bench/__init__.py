"""Times kernels on the GPU, after checking their results."""
