"""Puts one kernel through the compiler and the devices, and says what went wrong."""

from __future__ import annotations

import json
import math
import re
import subprocess
import traceback
import zlib
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace

import numpy as np

from fuzz.syntax import with_hidden_constants
from reducegen import pipeline
from reducegen.backends.nvptx.ptxas import to_cubin
from reducegen.check.inputs import CASES
from reducegen.check.variations import Layout, aligned, any_layout, any_schedule
from reducegen.errors import Error, Source
from reducegen.ir.ops import APPROXIMATIONS, Argument, Compute, Kernel, Strategy, walk
from reducegen.ir.types import Scalar
from reducegen.module import Unit
from reducegen.passes import Options, Tune
from reducegen.runtime.binding.launch import Launch, plan_launch
from reducegen.runtime.code import as_code
from reducegen.runtime.devices import DeviceName, open_device
from reducegen.runtime.host import run_on_host
from reducegen.runtime.views import view_of
from reducegen.sim import scheduled
from reducegen.sim.scalars import DTYPES, Data, bits_of
from reducegen.targets import find_target
from reducegen.targets.nvidia import capability

# Refusals that a well-typed kernel may meet.
_EXPECTED = re.compile(
    r"strategy `redux` cannot serve|bytes of shared memory|as consecutive subgroups|threads in a block"
)


@dataclass(frozen=True, slots=True)
class Settings:
    seed: int  # of the inputs
    device: str
    arch: str
    strategy: str = "auto"
    tune: str = "throughput"
    prefer: str | None = None
    fast_math: bool = False
    hide_constants: bool = False  # from the reference, so that folding is checked too
    assemble: bool = False
    vary_layouts: bool = False  # of the arrays, and so the version of the kernel
    vary_order: bool = False  # of the blocks, on `cpu`


@dataclass(frozen=True, slots=True)
class Trial:
    source: str
    settings: Settings
    sizes: Mapping[str, int]  # of the dimensions

    def __str__(self) -> str:
        return f"// {json.dumps({**self.sizes, **asdict(self.settings)})}\n{self.source}"

    @classmethod
    def parse(cls, text: str) -> Trial:
        heading, _, source = text.partition("\n")
        fields = json.loads(heading.removeprefix("//"))
        sizes = {name: fields.pop(name) for name in ("n", "m") if name in fields}
        return cls(source, Settings(**fields), sizes)

    def on(self, **changes: str) -> Trial:
        return replace(self, settings=replace(self.settings, **changes))  # type: ignore[arg-type]


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: str  # `agreed`, `ran` with results that may differ, `refused`, or the kind of a finding
    detail: str = ""

    @property
    def is_finding(self) -> bool:
        return self.verdict not in ("agreed", "ran", "refused", "accepted")


def failure(stage: str, error: Exception) -> Outcome:
    """Its verdict is the same for every kernel that fails in the same way."""
    if isinstance(error, Error):
        return Outcome(f"{stage}: {re.sub(r'`[^`]*`|[0-9]+', '_', error.message)[:60]}", str(error))
    place = traceback.extract_tb(error.__traceback__)[-1].name
    return Outcome(f"{stage}: {type(error).__name__} in {place}", "".join(traceback.format_exception(error)[-6:]))


def attempt(trial: Trial) -> Outcome:
    settings, stage = trial.settings, "compile"
    try:
        compiled = _compile(trial.source, settings)
        plain = _compile(with_hidden_constants(trial.source), settings) if settings.hide_constants else compiled
        stage = "reference"
        expected = _run(plain, DeviceName.REFERENCE, trial)
        stage = "emit"
        _emit(_version(compiled, trial) if settings.vary_layouts else compiled, settings.assemble)
        verdict = "agreed"
        for stage in dict.fromkeys(["cpu", settings.device]):
            actual = _run(compiled, DeviceName(stage), trial)
            if settings.fast_math or (stage != "cpu" and _approximates(compiled.written)):
                verdict = "ran"
            elif difference := _difference(expected, actual):
                return Outcome(f"{stage}: mismatch", difference)
    except Exception as error:
        is_expected = isinstance(error, Error) and _EXPECTED.search(error.message)
        return Outcome("refused", str(error)) if is_expected else failure(stage, error)
    return Outcome(verdict)


def difference_from_reference(trial: Trial, run: Callable[[Kernel, Launch, dict[str, Data]], None]) -> str | None:
    """For a way to run the kernel that is no device. It changes the arrays in place."""
    compiled = _compile(trial.source, trial.settings)
    launch, arrays = _call(compiled, trial, aligned)
    run(compiled.lowered, launch, arrays)
    is_exact = not trial.settings.fast_math and not _approximates(compiled.written)
    return _difference(_run(compiled, DeviceName.REFERENCE, trial), arrays) if is_exact else None


def _compile(source: str, settings: Settings) -> pipeline.Compiled:
    strategy, tune = Strategy(settings.strategy), Tune(settings.tune)
    options = Options(find_target(settings.arch), strategy, tune, settings.fast_math, settings.prefer)
    return Unit(Source("kernel.rk", source), options, {}, DeviceName.CPU).kernels()[0]


def _emit(compiled: pipeline.Compiled, assemble: bool) -> None:
    target, code = compiled.options.target, pipeline.emit(None, [compiled])
    if assemble and target.backend == "nvptx":  # ptxas 13 reads the PTX of older floors, but builds for later names
        gpu = "sm_75" if capability(target.name) < 75 else target.name.replace("sm_101", "sm_110")
        to_cubin(str(code), find_target(gpu))
    elif assemble and target.backend == "spirv":
        command = ["spirv-val", "--target-env", "vulkan1.2", "-"]
        if (checked := subprocess.run(command, input=code, capture_output=True, check=False)).returncode:
            raise Error(f"spirv-val: {checked.stderr.decode()}")


def _approximates(kernel: Kernel) -> bool:
    return any(isinstance(op, Compute) and op.opcode in APPROXIMATIONS for op in walk(kernel.body))


def _version(compiled: pipeline.Compiled, trial: Trial) -> pipeline.Compiled:
    """The one that the trial's call runs."""
    code, (launch, arrays) = as_code(compiled), _call(compiled, trial, any_layout)
    return code.specialised(code.assumptions_for(launch, {name: view_of(name, data) for name, data in arrays.items()}))


def _run(compiled: pipeline.Compiled, device: DeviceName, trial: Trial) -> dict[str, Data]:
    """The reference gets the plainest layout and order."""
    settings, may_vary = trial.settings, device is not DeviceName.REFERENCE
    launch, arrays = _call(compiled, trial, any_layout if may_vary and settings.vary_layouts else aligned)
    order = any_schedule(np.random.default_rng(settings.seed), math.prod(launch.grid))
    with scheduled([order]) if may_vary and settings.vary_order else nullcontext():
        run_on_host(open_device(device, compiled.options.target), compiled, launch, arrays)
    return {name: data.copy() for name, data in arrays.items()}


def _call(compiled: pipeline.Compiled, trial: Trial, layout: Layout) -> tuple[Launch, dict[str, Data]]:
    kernel, seed = compiled.lowered, trial.settings.seed
    scalars = [p for p in kernel.parameters if isinstance(p, Argument)]
    numbers = {p.name: _values(seed, p.name, p.value.type, (1,))[0] for p in scalars}
    launch = plan_launch(kernel, {}, {**numbers, **trial.sizes})
    values = {a.name: _values(seed, a.name, a.element, launch.shapes[a]) for a in compiled.written.arrays}
    return launch, {name: layout(_random(seed, name), data) for name, data in values.items()}


def _random(seed: int, name: str) -> np.random.Generator:
    """By name, so that an array does not change as the shrinker drops others."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def _values(seed: int, name: str, type: Scalar, shape: tuple[int, ...]) -> Data:
    """Stretches of 64 in each of the styles that `check` uses."""
    random, count = _random(seed, name), math.prod(shape)
    styles = np.stack([case.make(random, type, min(count, 2048)).astype(DTYPES[type]) for case in CASES])
    turns = random.integers(0, len(styles), count // 64 + 1).repeat(64)[:count]
    values: Data = styles[turns, np.arange(count) % styles.shape[1]].reshape(shape)
    return values


def _difference(expected: Mapping[str, Data], actual: Mapping[str, Data]) -> str | None:
    for name, want in expected.items():
        got = actual[name]
        with np.errstate(invalid="ignore"):
            wrong = (bits_of(want) != bits_of(got)) & ~((want != want) & (got != got))
        if wrong.any():
            at = tuple(int(index) for index in np.argwhere(wrong)[0])
            want_text, got_text = (f"{data[at]!s} ({int(bits_of(data)[at]):#x})" for data in (want, got))
            return f"{name}{list(at)}: expected {want_text}, got {got_text}; {wrong.sum()} of {wrong.size} differ"
    return None
