"""From .rk text to a syntax tree."""
