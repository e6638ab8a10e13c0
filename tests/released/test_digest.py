"""The files here describe the first release, 0.1.0, and are never edited. A later release gets a folder of its own.

If one of these tests fails, the change under test breaks somebody's program: mend the change.
"""

import hashlib
from pathlib import Path

DIGEST = "1eafe57e0c9740d203c5436c7d9c35c410e30d131eb9d60e419167f17cbeec1c"


def test_the_set_is_as_it_was_released():
    here, digest = Path(__file__).parent, hashlib.sha256()
    names = sorted(path.relative_to(here).as_posix() for path in here.rglob("*") if path.suffix in (".py", ".rk"))
    for name in names:
        if name != Path(__file__).name:
            digest.update(f"{name}\0{(here / name).read_text(encoding='utf-8')}\0".encode())
    assert digest.hexdigest() == DIGEST, "a file in tests/released was changed, added or removed"
