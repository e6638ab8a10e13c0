"""The recurrence of a diagonal state-space model, as in Mamba: h[t] = exp(step[t] * a) * h[t - 1] + step[t] * x[t]."""

import numpy as np

import reducegen
from reducegen import ops


def compose(earlier, later):
    """Of two steps h -> decay * h + drive."""
    return later[0] * earlier[0], later[0] * earlier[1] + later[1]


@reducegen.fuse
def states(x, step, a):
    """`x` and `step` are (batch, time, channel), and `a` is (channel,). The decays and the drives are never stored."""
    _, h = ops.scan(compose, (np.exp(step * a), step * x), (1, 0), axis=1)
    return h


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, step = rng.standard_normal((2, 100, 16), np.float32), rng.random((2, 100, 16), np.float32)
    print(states(x, step, -np.arange(1, 17, dtype=np.float32))[0, -1])
