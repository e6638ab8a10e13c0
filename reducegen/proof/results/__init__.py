"""Result proofs: that the PTX of each collective gives every thread what the source says, for all inputs."""
