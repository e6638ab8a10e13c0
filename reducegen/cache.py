"""A cache on disk for results that are slow to make. It can always be deleted."""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path


def folder() -> Path:
    if chosen := os.environ.get("REDUCEGEN_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    from platformdirs import user_cache_path

    return user_cache_path("reducegen")


def cached(kind: str, key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` gives. The key's repr must hold everything that affects it."""
    path = _path(kind, key)
    if (content := _read(path)) is None:
        _write(path, content := make())
    return content


def load(kind: str, key: object) -> object:
    """What this very compiler stored under the key, or None."""
    content = _read(_path(kind, (key, compiler_digest())))
    return content and pickle.loads(content)


def store(kind: str, key: object, value: object) -> None:
    with suppress(RecursionError):  # what nests too deeply to pickle is made again
        _write(_path(kind, (key, compiler_digest())), pickle.dumps(value))


@cache
def compiler_digest() -> str:
    """Of this package's own files, and the versions of what it compiles with: a version number would miss an edit."""
    import llvmlite

    digest, root = hashlib.sha256(f"{llvmlite.__version__} {sys.version_info}".encode()), os.path.dirname(__file__)
    for parent, folders, files in os.walk(root):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(files):
            with suppress(OSError), open(os.path.join(parent, name), "rb") as file:
                digest.update(os.fsencode(name) + file.read())
    return digest.hexdigest()


def _path(kind: str, key: object) -> Path:
    return folder() / kind / hashlib.sha256(ascii(key).encode()).hexdigest()


def _sealed(path: Path, content: bytes) -> bytes:
    """An entry starts with a digest of its name and its content, so one that is damaged in any way is only a miss."""
    return hashlib.sha256(path.name.encode() + content).digest() + content


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        entry = path.read_bytes()
        if entry == _sealed(path, content := entry[hashlib.sha256().digest_size :]):
            return content
    return None


def _write(path: Path, content: bytes) -> None:
    draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(_sealed(path, content))
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        advice = "compiling goes on without it; REDUCEGEN_CACHE_DIR names another folder"
        warnings.warn(f"cannot write to the cache {folder()} ({error.strerror}): {advice}", stacklevel=1)
