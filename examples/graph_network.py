"""A graph network's aggregation. `h` has a row for each node, and edge `e` goes from `sources[e]` to `targets[e]`."""

import numpy as np

import reducegen
from reducegen import ops


@reducegen.fuse
def neighbours_mean(h, sources, targets):
    """As in GraphSAGE. The edges may be in any order, and a node that none reaches gets 0."""
    return ops.scatter_reduce(h[sources], targets, len(h), "mean")


@reducegen.fuse
def attention(h, query, sources, offsets):
    """For edges that are sorted by target, so that node `k` has `offsets[k]:offsets[k + 1]`. That saves the sort."""
    messages = h[sources]
    weights = ops.segment_softmax(messages @ query, offsets)
    return ops.segment_reduce(weights[:, None] * messages, offsets)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    h, (sources, targets) = rng.standard_normal((100, 8), np.float32), rng.integers(100, size=(2, 1000))
    print(neighbours_mean(h, sources, targets)[0])
    order = np.argsort(targets, kind="stable")
    print(attention(h, h[0], sources[order], np.searchsorted(targets[order], np.arange(101)))[0])
