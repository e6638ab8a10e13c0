"""Finds each site's instructions in a kernel's PTX, by following the control flow from its first mark to its last."""

from __future__ import annotations

import re
from dataclasses import dataclass

from reducegen.ir.plan import Site
from reducegen.ptx import Comment, Function, Instruction, Label, Name

_MARK = re.compile(r"reducegen site (\d{1,9}) (in|out|send|receive) (\d{1,9})\s*")


@dataclass(frozen=True, slots=True)
class Mark:
    site: int
    direction: str
    position: int


@dataclass(frozen=True, slots=True)
class Copy:
    """One appearance of a site. Places are positions in the function's body."""

    start: int
    places: frozenset[int]
    is_closed: bool  # every path from the first mark ends at the last


class MarkedBody:
    def __init__(self, function: Function) -> None:
        self.function, self.body = function, function.body
        self.labels = {item.name: place for place, item in enumerate(self.body) if isinstance(item, Label)}
        self.all_marks: dict[int, Mark] = {}  # by the place of the move that carries each
        self.marks: dict[int, Mark] = {}  # those of the sites; the others stand around a cluster's exchange
        self.marked: dict[int, list[int]] = {}  # the places of each site's marks
        self.starts: dict[int, list[int]] = {}
        for place, (move, comment) in enumerate(zip(self.body, self.body[1:], strict=False)):
            is_move = isinstance(move, Instruction) and move.opcode == "mov" and move.line == comment.line
            if is_move and isinstance(comment, Comment) and (match := _MARK.fullmatch(comment.text)):
                mark = self.all_marks[place] = Mark(int(match[1]), match[2], int(match[3]))
                if mark.direction not in ("in", "out"):
                    continue
                self.marks[place] = mark
                self.marked.setdefault(mark.site, []).append(place)
                if (mark.direction, mark.position) == ("in", 0):
                    self.starts.setdefault(mark.site, []).append(place)

    def copies(self, site: Site) -> list[Copy]:
        return [
            self._follow(start, Mark(site.number, "out", site.outputs[-1]))
            for start in self.starts.get(site.number, [])
        ]

    def instructions(self, places: frozenset[int] | set[int]) -> list[Instruction]:
        return [item for place in sorted(places) if isinstance(item := self.body[place], Instruction)]

    def successors(self, place: int) -> list[int]:
        """Where control can go next. The place past the end stands for leaving the function."""
        item = self.body[place]
        if not isinstance(item, Instruction) or item.opcode not in ("bra", "brx", "ret", "exit", "trap"):
            return [place + 1]
        label = item.operands[0] if item.opcode == "bra" and item.operands else None
        target = self.labels.get(label.name, len(self.body)) if isinstance(label, Name) else len(self.body)
        return [target, place + 1] if item.guard else [target]

    def _follow(self, start: int, last: Mark) -> Copy:
        seen, pending, is_closed = {start}, [start], True
        while pending:
            place = pending.pop()
            for following in [] if self.marks.get(place) == last else self.successors(place):
                if following == len(self.body) or self.marks.get(following, last).site != last.site:
                    is_closed = False
                elif following not in seen:
                    seen.add(following)
                    pending.append(following)
        return Copy(start, frozenset(seen), is_closed)
