"""The gradient of `table[tokens]` with respect to the table. It has the same bits in every run and on every GPU."""

import numpy as np

import reducegen
from reducegen import ops


@reducegen.fuse
def embedding_gradient(grad, tokens, vocabulary):
    """`tokens` is (batch, time), and `grad` is (batch, time, channel). bf16 is summed in f32, and rounded once."""
    return ops.scatter_reduce(grad.reshape(-1, grad.shape[-1]), tokens.ravel(), vocabulary)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    grad, tokens = rng.standard_normal((4, 100, 8), np.float32), rng.zipf(1.5, (4, 100)) % 50
    print(embedding_gradient(grad, tokens, 50)[1])
