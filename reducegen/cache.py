"""A cache on disk for results that are slow to make. It can always be deleted."""

from __future__ import annotations

import hashlib
import os
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def folder() -> Path:
    if chosen := os.environ.get("REDUCEGEN_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("reducegen")


def cached(kind: str, key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` gives. The key's repr must hold everything that affects it.

    An entry starts with a digest of its name and its content, so one that is damaged in any way is only a miss.
    """
    path = folder() / kind / hashlib.sha256(repr(key).encode()).hexdigest()

    def sealed(content: bytes) -> bytes:
        return hashlib.sha256(path.name.encode() + content).digest() + content

    with suppress(OSError):
        entry = path.read_bytes()
        if entry == sealed(content := entry[hashlib.sha256().digest_size :]):
            return content
    content = make()
    draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(sealed(content))
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        advice = "compiling goes on without it; REDUCEGEN_CACHE_DIR names another folder"
        warnings.warn(f"cannot write to the cache {folder()} ({error.strerror}): {advice}", stacklevel=1)
    return content
