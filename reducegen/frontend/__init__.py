"""Names, types and constants: from a syntax tree to typed IR, with every function inlined."""
