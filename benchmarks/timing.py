"""GPU time of calls on torch's stream, without the host's."""

from itertools import product
from statistics import median

import torch


def microseconds(arms, inputs, samples=9, delay=300_000, summary=median):
    """For each call: one on each input, queued behind `delay` cycles apiece so that the host's cost is hidden."""
    times = {name: [] for name in arms}
    for _, (name, arm) in product(range(samples + 1), arms.items()):
        before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(delay * len(inputs))
        before.record()
        for x in inputs:
            arm(x)
        after.record()
        after.synchronize()
        times[name].append(before.elapsed_time(after) * 1e3 / len(inputs))
    return {name: summary(samples[1:]) for name, samples in times.items()}
