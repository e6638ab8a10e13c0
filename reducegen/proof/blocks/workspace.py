"""A large grid is too slow to run. So a few of its clusters are, once the others have done as a model block did."""

from __future__ import annotations

import math
from collections.abc import Sequence

from reducegen.ir.ops import Collective
from reducegen.proof.blocks.causality import Block, Event, Release, Word
from reducegen.proof.blocks.launch import Launch, Stop
from reducegen.proof.blocks.totals import total_of
from reducegen.proof.logic.build import substitute
from reducegen.proof.logic.terms import Term, const
from reducegen.proof.model.scratch import WORD
from reducegen.proof.outcomes import UndefinedError, UnmodelledError
from reducegen.proof.semantics import Reach

_FIRST_TOTAL = 16  # its offset in the workspace, after the ticket counter


def words_of(step: Collective) -> int:
    """Of a block's total in the workspace, by the documented ABI."""
    return sum(max(1, type.bits // 32) for type in step.monoid.types)


class ModelBlock:
    """What block 0 left in the workspace, in a launch that was run whole."""

    def __init__(self, step: Collective, launch: Launch) -> None:
        memory, self.step = launch.memory, step
        self.counter = next((at for at in launch.program.workspaces.values() if memory.word((None, at)).write), 0)
        self.start = self.counter + _FIRST_TOTAL
        self.words = [memory.word((None, self.start + WORD * at)) for at in range(words_of(step))]
        if not (self.counter and (write := self.words[0].write)):
            raise UnmodelledError("the workspace is not laid out as documented")
        self.others = Event(write[0].instruction, Block(-1, -1))

    def finish_others(self, launch: Launch, running: Sequence[int], may_be_read: bool) -> None:
        """Unless their totals `may_be_read`, a thread that comes for one is followed no further."""

        def left_at(address: int) -> Word | None:
            block, word = divmod((address - self.start) // WORD, len(self.words))
            if block < 0 or block // launch.size in running:
                return None
            if not may_be_read:
                raise Stop
            return Word(self._value(block, word), (self.others, 1))

        counter = launch.memory.word((None, self.counter))
        counter.value = const(32, math.prod(launch.grid or ()) - len(running) * launch.size)
        counter.releases = [Release({self.others: 1}, self.others.block, Reach.GRID)]
        launch.memory.left_by_others = left_at

    def check_places(self, launch: Launch, running: Sequence[int]) -> None:
        for block in (cluster * launch.size + rank for cluster in running for rank in range(launch.size)):
            for word in range(len(self.words)):
                found = launch.memory.word((None, self.start + WORD * (block * len(self.words) + word)))
                if found.value is not self._value(block, word):
                    raise UndefinedError(0, f"block {block} does not leave its total in its own place")

    def _value(self, block: int, word: int) -> Term:
        parts = range(len(self.step.monoid.types))
        renamed = {total_of(self.step, part, 0): total_of(self.step, part, block) for part in parts}
        return substitute(self.words[word].value, renamed)
