"""Random kernels and mutated text, put through the whole compiler. docs/errors.md says how to run it."""
