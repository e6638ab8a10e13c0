"""Vector clocks with an entry for any of millions of threads.

A clock is an immutable trie, and shares all that it can with those it was joined from. So a join costs about as much as
its operands differ, and a chain of n releases takes n log n, where plain vectors would take n squared.
"""

from __future__ import annotations

from typing import Any

Clock = dict[int, Any]  # from a digit of the key to a smaller trie, or at the last digit to a time

EMPTY: Clock = {}
_DIGIT_BITS = 4


class Clocks:
    """Makes and reads clocks whose keys mostly have up to so many bits."""

    def __init__(self, key_bits: int) -> None:
        self.shifts = range(0, max(key_bits - _DIGIT_BITS - 1, 1), _DIGIT_BITS)
        self.top_shift = self.shifts[-1] + _DIGIT_BITS

    def entry(self, key: int, time: int) -> Clock:
        node: Any = time
        for shift in self.shifts:
            node = {key >> shift & (1 << _DIGIT_BITS) - 1: node}
        return {key >> self.top_shift: node}

    def time(self, clock: Clock, key: int) -> int:
        """Zero if it has none."""
        node: Any = clock.get(key >> self.top_shift)
        for shift in reversed(self.shifts):
            if node is None:
                return 0
            node = node.get(key >> shift & (1 << _DIGIT_BITS) - 1)
        return node or 0


def join(left: Clock, right: Clock) -> Clock:
    """The later time for each key. It is one of the operands itself, if that has them all."""
    if len(left) < len(right):
        left, right = right, left
    if left is right or not right:
        return left
    joined, right_has_all = left, len(left) == len(right)
    for digit, theirs in right.items():
        ours = left.get(digit)
        if ours is theirs:
            continue
        both = theirs if ours is None else max(theirs, ours) if isinstance(ours, int) else join(ours, theirs)
        right_has_all = right_has_all and ours is not None and both is theirs
        if both is not ours:
            joined = dict(left) if joined is left else joined
            joined[digit] = both
    return right if right_has_all else joined
