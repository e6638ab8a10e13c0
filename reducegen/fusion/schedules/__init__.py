"""How threads share a nest's work, and the .rk text that says so. `schedule` has the choice as data."""
