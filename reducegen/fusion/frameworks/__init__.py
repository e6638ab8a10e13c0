"""Makes a fused function an operation of torch and of JAX. Each file is imported when its framework is first met."""
