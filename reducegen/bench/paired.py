"""The paired warp benchmark: the reduction call against a spelled-out butterfly. It reports, and does not gate."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from reducegen.bench.sampling import TIMER, median_milliseconds
from reducegen.errors import LaunchError, Source
from reducegen.ir.ops import Strategy
from reducegen.ir.types import U32
from reducegen.module import Unit
from reducegen.passes import Options
from reducegen.runtime.binding.launch import Layout, plan_launch
from reducegen.runtime.cuda import Gpu
from reducegen.runtime.devices import DeviceName
from reducegen.sim.scalars import Data
from reducegen.targets import Feature

ARMS = {"api_chain": 1, "shuffle_chain": 1, "api_independent": 4, "shuffle_independent": 4}  # and each one's R
CHECKED_ITERATIONS = (0, 1, 2, 3, 8, 17)
SCALING_ITERATIONS = (1_000, 5_000, 20_000, 40_000)
_WARP = 32
_EDGES = (0, 0xFFFFFFFF, 0x80000000, 0x7FFFFFFF, 1)
_LEAST_GROWTH = 1.2  # each step of the scaling check at least doubles the work


def seeds(reductions: int, threads: int) -> Data:
    """The edge values and six seeded ones, in turn. Eleven is prime to 32, so the warps differ."""
    random = np.random.default_rng(2024).integers(0, 2**32, (reductions, threads), np.uint32)
    turn = (np.arange(threads) + 3 * np.arange(reductions)[:, None]) % 11
    return np.where(turn < len(_EDGES), np.array(_EDGES, np.uint32)[turn % len(_EDGES)], random)


def simulate(seed: Data, iterations: int) -> Data:
    """Each warp's data flow on the host: every sum reads the previous round's whole warp."""
    warps = seed.reshape(len(seed), -1, _WARP)
    values = warps
    for _ in range(iterations):
        values = values.sum(axis=2, keepdims=True, dtype=np.uint32) ^ warps
    return values.reshape(seed.shape)


class PairedBenchmark:
    def __init__(self, options: Options, device: DeviceName, blocks: int, warps: int) -> None:
        if options.strategy is Strategy.AUTO and Feature.REDUX not in options.target.features:
            options = replace(options, strategy=Strategy.SHUFFLE)  # the control is the plain tree, not a fused one
        source = Source.read(Path(__file__).with_name("paired.rk"))
        self.unit = Unit(source, options, {"THREADS": warps * _WARP}, device)
        self.blocks, self.warps = blocks, warps

    def check(self) -> None:
        for arm, reductions in ARMS.items():
            seed = seeds(reductions, max(self.blocks, 2) * self.warps * _WARP)
            for iterations in CHECKED_ITERATIONS:
                expected = simulate(seed, iterations)
                actual = ~expected
                self.unit.function(arm)(seed, actual, iterations)
                for reduction, thread in np.argwhere(actual != expected)[:1]:
                    (block, warp), lane = divmod(thread // _WARP, self.warps), thread % _WARP
                    raise LaunchError(
                        f"{arm} is wrong after {iterations} iterations: block {block}, warp {warp}, lane {lane}, "
                        f"y[{reduction}]: expected {expected[reduction, thread]}, actual {actual[reduction, thread]}"
                    )

    def staged(self, gpu: Gpu, arm: str, iterations: int) -> AbstractContextManager[Callable[[], None]]:
        (compiled,), seed = self.unit.kernels(arm), seeds(ARMS[arm], self.blocks * self.warps * _WARP)
        launch = plan_launch(compiled.lowered, {"x": Layout(U32, seed.shape)}, {"iterations": iterations})
        return gpu.staged(compiled, launch, {array: seed.copy() for array in launch.shapes})

    def run(self, iterations: int, samples: int) -> dict[str, Any]:
        self.check()
        device, proof = self.unit.device, self.unit.prove(results=False)
        arms: dict[str, dict[str, Any]] = {
            kernel.name: {"R": ARMS[kernel.name], "path": kernel.path} for kernel in proof.kernels
        }
        report: dict[str, Any] = {
            "device": device.description,
            "arch": self.unit.options.target.name,
            "blocks": self.blocks,
            "warps": self.warps,
            "checked_iterations": list(CHECKED_ITERATIONS),
            "arms": arms,
            "warnings": proof.all_problems,
        }
        if not isinstance(device, Gpu):
            return report
        times = self._time(device, iterations, samples)
        scaling = {count: self._time(device, count, min(samples, 5)) for count in SCALING_ITERATIONS}
        for arm, entry in arms.items():
            entry["median_ms"] = times[arm]
            entry["ns_per_reduction"] = times[arm] * 1e6 / (iterations * self.blocks * self.warps * ARMS[arm])
            entry["scaling_ms"] = {count: scaling[count][arm] for count in SCALING_ITERATIONS}
            report["warnings"] += scaling_warnings(arm, entry["scaling_ms"])
        ratios = {kind: times[f"shuffle_{kind}"] / times[f"api_{kind}"] for kind in ("chain", "independent")}
        return report | {
            "card": device.card,
            "timer": TIMER,
            "iterations": iterations,
            "samples": samples,
            "ratios": ratios,
        }

    def _time(self, gpu: Gpu, iterations: int, samples: int) -> dict[str, float]:
        with ExitStack() as stack:
            launches = {arm: stack.enter_context(self.staged(gpu, arm, iterations)) for arm in ARMS}
            return median_milliseconds(gpu, launches, samples)


def scaling_warnings(arm: str, times: Mapping[int, float]) -> list[str]:
    return [
        f"{arm} takes {times[more]:.4f} ms for {more} iterations and {times[fewer]:.4f} ms for {fewer}: "
        "its time does not grow with the work, so do not trust it"
        for fewer, more in pairwise(times)
        if times[more] < times[fewer] * _LEAST_GROWTH
    ]
