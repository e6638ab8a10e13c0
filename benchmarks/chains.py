"""The kernel that times one collective, and the two ways to launch it.

Each step is the collective, and a mix with the thread's own seed so that no step can be hoisted.
Latency is the time of a step with one block on the GPU. Throughput is one multiprocessor's time for a step of one
subgroup (or one block, for a block collective) with every multiprocessor full.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np

from reducegen.bench.sampling import median_milliseconds
from reducegen.errors import Source
from reducegen.ir.types import SCALARS
from reducegen.module import Unit
from reducegen.pipeline import emit
from reducegen.runtime.cuda import Function
from reducegen.runtime.devices import DeviceName
from reducegen.sim import DTYPES

STEPS_IN_A_ROUND = 4
THREADS_IN_A_MULTIPROCESSOR = 2048
SEEDS = 1024  # for each part of the value


@dataclass(frozen=True)
class Chain:
    call: str  # such as `subgroup.reduce_all_add`
    types: tuple[str, ...]  # a value and an index for argmax; else one for each independent call
    log2_size: int | None = None
    threads: int = 128
    counts_flags: bool = False

    @property
    def is_block(self):
        return self.call.startswith("block")

    def source(self):
        """It ends with one more collective, unmixed: with no rounds, its outputs are the collective of the seeds."""
        parts = range(len(self.types))
        size = "" if self.log2_size is None else f", {self.log2_size}"
        if "_arg" in self.call:
            collective = f"let (r0, r1) = {self.call}(v0, v1{size});"
        else:
            operand = "{1}(v{0} & 1 == 1)" if self.types[0][0] == "u" else "{1}(v{0} > 0)"
            operands = [operand.format(at, self.types[at]) if self.counts_flags else f"v{at}" for at in parts]
            collective = "".join(f"let r{at} = {self.call}({operands[at]}{size});" for at in parts)
        mixes = [f"fma(r{at}, 0.015625, s{at})" if self.types[at][0] == "f" else f"r{at} ^ s{at}" for at in parts]
        step = collective + "".join(f"v{at} = {mixes[at]};" for at in parts)
        arrays = [f"x{at}: {self.types[at]}[{SEEDS}], y{at}: out {self.types[at]}[{SEEDS}]" for at in parts]
        return f"""kernel chain(rounds: i32, {", ".join(arrays)}) grid(1) block({self.threads}) {{
            {"".join(f"let s{at} = x{at}[thread_id.x]; var v{at} = s{at};" for at in parts)}
            for _ in range(rounds) {{ {step * STEPS_IN_A_ROUND} }}
            {collective}
            {"".join(f"y{at}[thread_id.x] = r{at};" for at in parts)}
        }}"""

    def compile(self, options):
        return Unit(Source("chain.rk", self.source()), options, {}, DeviceName.CUDA).kernels()[0]

    def ptx(self, options):
        """With its loop left rolled, as the peers' are."""
        return emit("ptx", [self.compile(options)]).replace(".visible .entry", '.pragma "nounroll";\n.visible .entry')

    def seeds(self):
        random = np.random.default_rng(1)
        dtypes = [DTYPES[SCALARS[type]] for type in self.types]
        return [
            random.standard_normal(SEEDS).astype(dtype)
            if dtype.kind == "f"
            else random.integers(0, 2 if dtype.kind == "b" else 2 ** (8 * dtype.itemsize), SEEDS, dtype)
            for dtype in dtypes
        ]


class Arena(ExitStack):
    """A chain's arrays on the GPU, shared by every kernel that implements it."""

    def __init__(self, gpu, chain):
        super().__init__()
        self.gpu, self.chain, self.seeds = gpu, chain, chain.seeds()
        self.enter_context(gpu.current())
        self.addresses = [self.enter_context(gpu.copy_of(seed)) for seed in self.seeds for _ in ("x", "y")]

    def load(self, image, name="chain"):
        return Function(self.gpu, image, name, (self.chain.threads, 1, 1), 1 + len(self.addresses))

    def results(self, function):
        """The collective of the seeds, for each part. Outputs start as a pattern that no result has."""
        with ExitStack() as stack:
            outputs = [np.full(seed.nbytes, 0xA5, np.uint8).view(seed.dtype) for seed in self.seeds]
            addresses = self.addresses.copy()
            addresses[1::2] = [stack.enter_context(self.gpu.copy_of(output)) for output in outputs]
            function.launch((1, 1, 1), [0, *addresses])
            for address, output in zip(addresses[1::2], outputs, strict=True):
                self.gpu.copy_back(address, output)
        return [output[: self.chain.threads] for output in outputs]

    def latency(self, functions, steps, samples):
        return self._nanoseconds(functions, 1, steps, samples, 1)

    def throughput(self, functions, steps, samples):
        blocks = min(32, THREADS_IN_A_MULTIPROCESSOR // self.chain.threads)
        groups = blocks if self.chain.is_block else blocks * self.chain.threads // 32
        return self._nanoseconds(functions, blocks * self.gpu.multiprocessors, steps, samples, groups)

    def _nanoseconds(self, functions, blocks, steps, samples, groups):
        words = [steps // STEPS_IN_A_ROUND, *self.addresses]
        launches = {name: partial(function.launch, (blocks, 1, 1), words) for name, function in functions.items()}
        return {
            name: ms * 1e6 / steps / groups for name, ms in median_milliseconds(self.gpu, launches, samples).items()
        }
