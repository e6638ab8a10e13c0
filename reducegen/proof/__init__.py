"""Proofs about emitted code. They read its text, and share no code with the lowering that they check."""
