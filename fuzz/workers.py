"""Runs trials in another process, so that an abort, a hang or a lost GPU context costs one trial."""

from __future__ import annotations

import faulthandler
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from fuzz.trials import Outcome

_PATIENCE = 60  # seconds for one trial


class Worker:
    def __init__(self, folder: Path) -> None:
        self._log = Path(tempfile.mkdtemp(dir=folder), "stderr")
        self._pool: ProcessPoolExecutor | None = None

    def run(self, function: Callable[..., Outcome], *arguments: object) -> Outcome:
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            outcome = self._pool.submit(_watched, self._log, function, *arguments).result()
        except BrokenProcessPool:
            log = self._log.read_text(encoding="utf-8", errors="replace") if self._log.exists() else ""
            outcome = Outcome("hang" if "Timeout (" in log else "abort", "\n".join(log.splitlines()[:12]))
        if outcome.verdict.startswith(("hang", "abort", "cuda", "vulkan")) and not outcome.verdict.endswith("mismatch"):
            self.close()
        return outcome

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
            self._pool = None


def _watched(log: Path, function: Callable[..., Outcome], *arguments: object) -> Outcome:
    os.environ.update(REDUCEGEN_CACHE_DIR=str(log.parent), CUDA_CACHE_DISABLE="1", MESA_SHADER_CACHE_DISABLE="true")
    with log.open("w") as file:
        os.dup2(file.fileno(), 2)
    faulthandler.enable(2)
    faulthandler.dump_traceback_later(_PATIENCE, exit=True, file=2)
    try:
        return function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()
