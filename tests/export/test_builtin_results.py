"""What `reducegen header`'s collectives give, against NumPy. `REDUCEGEN_HEADER_CASES` sets how many are drawn."""

import os
from dataclasses import dataclass
from itertools import product
from random import Random

import numpy as np
import pytest

import oracle
from cuda_builds import CPP_TYPES, Machine, machines
from oracle import DTYPES, assert_same, hard_values

KINDS = "reduce", "reduce_all", "inclusive", "exclusive", "segmented"
CASES = int(os.environ.get("REDUCEGEN_HEADER_CASES", 150))
COMPOSE = """
struct Line { unsigned scale, offset; unsigned char count; };
struct Compose {
  __device__ Line operator()(Line f, Line g) const {
    return {g.scale * f.scale, g.scale * f.offset + g.offset, (unsigned char)(f.count + g.count)};
  }
};
"""
LINE = np.dtype([("scale", "u4"), ("offset", "u4"), ("count", "u1")], align=True)


def compose(f, g):
    line = np.zeros_like(f)
    line["scale"], line["offset"] = g["scale"] * f["scale"], g["scale"] * f["offset"] + g["offset"]
    line["count"] = f["count"] + g["count"]
    return line


def segmented(items, heads, combine):
    def shut_out(left, right):
        return np.where(right[1], right[0], combine(left[0], right[0])), left[1] | right[1]

    return [total for total, _ in oracle.prefixes(list(zip(items, heads, strict=True)), shut_out)]


@dataclass(frozen=True)
class Case:
    """Each block makes the call three times in a loop, on new values."""

    scope: str
    kind: str
    operator: str
    type: str
    index: str
    threads: int
    width: int
    has_turns: bool

    @classmethod
    def drawn(cls, random):
        scope, kind = random.choice(["subgroup", "block"]), random.choice(KINDS)
        type = random.choice([*DTYPES, *oracle.WIDE])
        operator = random.choice([*oracle.operators(type), "user", *["argmin", "argmax"] * ("reduce" in kind)])
        threads = 64 if scope == "subgroup" else 32 * random.choice([random.randint(1, 32), 1 << random.randint(0, 5)])
        width = threads if scope == "block" else 1 << min(random.randint(0, 7), 5)
        return cls(scope, kind, operator, type, random.choice(oracle.INTEGERS), threads, width, random.random() < 0.5)

    def kernel(self, number):
        is_user, is_arg = self.operator == "user", self.operator.startswith("arg")
        name = self.kind + (f"_{self.operator}" if not is_user else "" if "reduce" in self.kind else "_scan")
        size = self.threads if self.scope == "block" else self.width.bit_length() - 1
        turns = self.has_turns and self.scope == "block"
        arguments = ["x[t]", *["i[t]"] * is_arg, *["head[t]"] * (self.kind == "segmented")]
        arguments += ["Compose{}", "{1, 0, 0}"] * is_user + ["turns"] * turns
        call = f"reducegen::{self.scope}::{name}<{size}>({', '.join(arguments)})"
        step = f"auto [best, at] = {call}; x[t] = best; i[t] = at;" if is_arg else f"x[t] = {call};"
        return f"""__global__ void __launch_bounds__({self.threads})
            k{number}({"Line" if is_user else CPP_TYPES[self.type]}* x, [[maybe_unused]] {CPP_TYPES[self.index]}* i,
                      [[maybe_unused]] bool* head) {{
              {"reducegen::block::turns turns;" * turns}
              const int rank = threadIdx.x + blockDim.x * threadIdx.y;
              for (int round = 0; round < 3; round++) {{
                const int t = (blockIdx.x * 3 + round) * {self.threads} + rank; {step}
              }}
            }}\n"""

    @property
    def blocks(self):
        return max(1, 256 // self.threads)

    def inputs(self, seed):
        count, random = 3 * self.blocks * self.threads, np.random.default_rng(seed)
        x = np.roll(hard_values(self.type, 1024 + count, seed), 32 * seed)[:count].copy()
        if self.operator == "user":
            x = np.zeros(count, LINE)
            x["scale"], x["offset"], x["count"] = random.integers(0, 2**32, (3, count)) | 1
        elif self.operator in ("add", "mul") and self.type in oracle.FLOATS and self.width > 32:
            x = (1 + random.standard_normal(count) / 16).astype(x.dtype)  # or most totals would be NaN
        if self.operator.startswith("arg") and self.type in oracle.FLOATS and DTYPES[self.index].itemsize == 1:
            x[x == 0] = 0  # NumPy has no rule for zeros of both signs under one index
        index = random.permutation(count).astype(DTYPES[self.index])
        return x, index, random.random(count) < random.choice([0.01, 0.2])

    def expected(self, x, index, head):
        group = self.threads, self.width
        if self.operator.startswith("arg"):
            return oracle.arg(self.operator, x, index, *group)
        if self.operator != "user" and self.kind != "segmented":
            return (
                oracle.collective(
                    "reduce_all" if "reduce" in self.kind else self.kind, self.operator, self.type, x, *group
                ),
            )

        def of_group(values, heads):
            is_half = values.dtype.itemsize == 2 and self.type in oracle.FLOATS
            items, combine = (
                list(values.astype("f4") if is_half else values),
                oracle.COMBINE.get(self.operator, compose),
            )
            if self.kind == "segmented":
                return np.array(segmented(items, heads, combine)).astype(x.dtype)
            totals = (
                [oracle.tree(items, combine)] * len(items) if "reduce" in self.kind else oracle.prefixes(items, combine)
            )
            first = np.full_like(items[0], np.array((1, 0, 0), LINE))
            return np.array([first, *totals[:-1]] if self.kind == "exclusive" else totals)

        return (oracle.by_group(of_group, *group, x, head),)


def check(machine, header, cases, folder):
    source = header + COMPOSE + "".join(case.kernel(number) for number, case in enumerate(cases))
    calls = [
        f"start(k{n}, {case.blocks}, dim3({case.threads // 2}, 2), a[0], a[1], a[2])" for n, case in enumerate(cases)
    ]
    built = machine.build(source, calls, folder)
    for number, case in enumerate(cases):
        arrays = case.inputs(number)
        expected, owed = case.expected(*arrays), slice(None, None, case.width if case.kind == "reduce" else 1)
        built.run(number, *arrays)
        for actual, wanted in zip(arrays, expected, strict=False):
            for field in actual.dtype.names or [...]:
                assert_same(actual[field][owed], wanted[field][owed], str(case))


@pytest.mark.parametrize("tune", ["throughput", "latency"])
@pytest.mark.parametrize("machine", machines(750, 900, 1000), ids=str)
def test_random_collectives_give_numpys_bits(machine, tune, builtin_header, tmp_path):
    random = Random(f"{machine} {tune}")
    raked = [  # which few draws would meet
        Case("block", kind, operator, "f32", "i32", threads, threads, has_turns)
        for kind, operator, (threads, has_turns) in product(KINDS[:2], ("add", "argmax"), ((256, True), (512, False)))
    ]
    check(machine, builtin_header(tune), [*(Case.drawn(random) for _ in range(CASES)), *raked], tmp_path)


@pytest.mark.parametrize(
    ("good", "bad", "has_turns"),
    [
        ("no_turn take_turn() { __syncthreads();", "no_turn take_turn() {", False),
        ("turns.turn ^= 1", "turns.turn", True),
        ("function(left, right)", "function(right, left)", False),
    ],
)
def test_a_planted_fault_is_found(good, bad, has_turns, builtin_header, tmp_path):
    case = Case("block", "reduce_all", "user", "u32", "i32", 64, 64, has_turns)
    assert good in builtin_header()
    with pytest.raises(AssertionError, match="differ; at"):
        check(Machine(900), builtin_header().replace(good, bad), [case], tmp_path)


@pytest.mark.parametrize("machine", machines(600, 900), ids=str)
def test_shuffles_votes_and_broadcasts(machine, builtin_header, tmp_path):
    lane, x = np.arange(96) % 32, np.random.default_rng(0).integers(0, 4, 96) * 0x1_0000_0101
    first, by_warp = np.arange(96) - lane, lambda flags: (flags << np.arange(32)).sum(axis=-1).reshape(-1)
    warps = x.reshape(3, 32)
    expected = {
        "subgroup::shuffle(v, 35)": x[first + 3],
        "subgroup::shuffle_xor(v, 5)": x[first + (lane ^ 5)],
        "subgroup::shuffle_down(v, 3)": x[first + np.where(lane < 29, lane + 3, lane)],
        "subgroup::shuffle_up(v, 3)": x[first + np.where(lane < 3, lane, lane - 3)],
        "subgroup::shuffle_up(v, 32)": x,
        "subgroup::ballot(v == 0)": by_warp(warps == 0).repeat(32),
        "subgroup::any(threadIdx.x == 40)": first == 32,
        "subgroup::all(threadIdx.x != 40)": first != 32,
        "block::broadcast<96>(v, 70)": x[70],
        "block::broadcast<96>(v, -1)": x[95],
        "block::broadcast<96>(v, 5, turns)": x[5],
    }
    expected["block::reduce_all_add<96>((__syncthreads(), v), reducegen::block::synced{})"] = x.sum()
    for type in ("char", "short", "float", "long"):
        expected[f"subgroup::match_any({type}(v))"] = by_warp(warps[:, :, None] == warps[:, None])
    stores = "".join(f"y[{at} * 96 + threadIdx.x] = reducegen::{call};" for at, call in enumerate(expected))
    kernel = (
        f"__global__ void k(long* x, long* y) {{ reducegen::block::turns turns; long v = x[threadIdx.x]; {stores} }}"
    )
    y = np.zeros((len(expected), 96), "i8")
    machine.build(builtin_header() + kernel, ["start(k, 1, 96, a[0], a[1])"], tmp_path).run(0, x, y)
    for row, (call, wanted) in zip(y, expected.items(), strict=True):
        assert_same(row, np.broadcast_to(wanted, 96).astype("i8"), call)


MISUSES = {
    "if (threadIdx.x % 32 < 16) subgroup::reduce_add(1);": "subgroup::reduce_add: Assertion `all 32 threads of a warp",
    "threadIdx.x & 1 ? subgroup::reduce_add(1) : subgroup::reduce_max(1);": "all 32 threads of a warp",
    "block::reduce_add<128>(1);": "block::reduce_add: Assertion `the block has the size",
    "if (threadIdx.x < 32) block::inclusive_add<64>(1);": "all threads of the block",
    "block::reduce_add<64>(subgroup::inclusive_add(1));": None,
}


def test_the_debug_macro_stops_a_caller_that_breaks_a_condition(builtin_header, tmp_path, capfd):
    kernels = "".join(
        f"__global__ void k{at}() {{ using namespace reducegen; {body} }}" for at, body in enumerate(MISUSES)
    )
    calls = [f"start(k{at}, 1, 64)" for at in range(len(MISUSES))]
    built = Machine(900).build(builtin_header() + kernels, calls, tmp_path, "-DREDUCEGEN_DEBUG")
    for at, message in enumerate(MISUSES.values()):
        assert built.attempt(at) == (710 if message else 0)
        assert (message or "") in capfd.readouterr().err
