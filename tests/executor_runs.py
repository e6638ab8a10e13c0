"""Ways to run kernels on the CPU executor, in tests of its memory model."""

import pytest

from reducegen import LaunchError
from reducegen.sim import Schedule, scheduled

EVERY_ORDER = [Schedule(seed, resident) for seed, resident in enumerate([None, 3, 2, 1, 4, 2])]


def under(schedules, call, *arguments, **named):
    """Makes the call with these schedules, each of them run to its end."""
    with scheduled(schedules):
        return call(*arguments, **named)


def failure(call, *arguments, **named):
    with pytest.raises(LaunchError) as caught:
        call(*arguments, **named)
    return caught.value


def lines(error):
    """The source lines that an error points to, without their indentation."""
    spans = (error.span, *(span for _, span in error.notes))
    return [span.source.text.splitlines()[span.line - 1].strip() for span in spans]
