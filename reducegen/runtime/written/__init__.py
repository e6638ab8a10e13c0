"""A call on arrays that are on a GPU, as straight-line Python functions that are written for it.

The *entry* serves a form of call: it reads the arrays, and picks a launcher by their types. A *launcher* serves one
`Code` on one GPU: it works out the dimensions and the grid, picks the version for them, allocates and launches.
A *shortcut* does the work of both for row-major arrays of one library. A call first tries that of the call before.

None keeps anything for a size or a scalar, so a new one costs no time and no memory. None words an error either: when
a test fails, a shortcut hands over to the entry, and a launcher to `Form.plan`, which says why.
"""

from reducegen.runtime.written.entry import write_entry
from reducegen.runtime.written.shortcut import MISS, Latest

__all__ = ["MISS", "Latest", "write_entry"]
