"""AMD's moves between fixed lanes, after the DPP_CTRL table and the pseudocode of its CDNA and RDNA ISA manuals."""

from __future__ import annotations

import numpy as np

from reducegen.ir.ops import RowMove, RowPattern
from reducegen.sim.primitives import fetch
from reducegen.sim.scalars import Data
from reducegen.sim.threads import Register, Threads


def row_move(threads: Threads, op: RowMove, word: Register) -> Register:
    sources = source_lanes(op.pattern, op.selectors, threads.lane)
    return fetch(threads, word, threads.rank - threads.lane + sources.clip(0), op.span, sources < 0)


def source_lanes(pattern: RowPattern, selectors: tuple[int, ...], n: Data) -> Data:
    """The lane that each lane `n` reads. Negative where the control feeds it nothing."""
    match pattern:
        case RowPattern.QUAD_PERM:
            sources = (n & 0x3C) + np.array(selectors)[n % 4]
        case RowPattern.ROW_HALF_MIRROR:
            sources = (n & 0x38) + 7 - (n & 7)
        case RowPattern.ROW_MIRROR:
            sources = (n & 0x30) + 15 - (n & 0xF)
        case RowPattern.ROW_SHARE:
            sources = (n & 0x30) + selectors[0]
        case RowPattern.ROW_BCAST15:
            sources = (n & 0x30) - 1
        case RowPattern.ROW_BCAST31:
            sources = (n & 0x20) - 1
        case RowPattern.PERMLANEX16:
            sources = (n & 0x30 ^ 0x10) + selectors[0]
        case RowPattern.READLANE:
            sources = np.full_like(n, selectors[0])
    return np.asarray(sources)
