"""The intermediate representation: immutable SSA over scalars, with structured `if` and loop regions."""
