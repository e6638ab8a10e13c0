"""`reducegen.fuse`: traces NumPy code to a graph, cuts that into kernels, and writes each as .rk text."""
