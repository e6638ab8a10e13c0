"""Random kernels and mutated text, put through the whole compiler. docs/fuzzing.md says how to run it."""
