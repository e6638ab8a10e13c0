"""Makes the mistakes that a compiler could make, in real PTX, and says independently whether each changes a result."""

import re
from dataclasses import dataclass

import numpy as np

import oracle
from proof_cases import Case
from reducegen.errors import Source
from reducegen.proof.logic.terms import cone, evaluate
from reducegen.proof.model.context import Context
from reducegen.proof.model.registers import Registers
from reducegen.proof.results.site import SiteProof
from reducegen.proof.sites import MarkedBody
from reducegen.ptx import parse_ptx

CASES = [
    Case("subgroup", "reduce_all", "add", "f32", recipe="tree"),
    Case("subgroup", "reduce", "add", "u32", 3, recipe="tree"),
    Case("subgroup", "reduce_all", "mul", "f64", 4, 45, recipe="tree"),
    Case("subgroup", "reduce_all", "max", "f64", 3, arch="sm_75", recipe="tree"),
    Case("subgroup", "reduce_all", "min", "i32", 4, recipe="tree-radix-4"),
    Case("subgroup", "reduce_all", "max", "u32", 4, recipe="redux"),
    Case("subgroup", "reduce_all", "add", "u64", recipe="redux-limbs"),
    Case("subgroup", "reduce_all", "xor", "u64", recipe="redux-words"),
    Case("subgroup", "reduce_all", "min", "i64", recipe="redux-high-low"),
    Case("subgroup", "reduce_all", "max", "f32", recipe="redux-key"),
    Case("subgroup", "reduce_all", "nanmin", "f64", recipe="redux-key"),
    Case("subgroup", "reduce_all", "nanmax", "f32", recipe="redux-signs"),
    Case("subgroup", "reduce_all", "min", "f32", arch="sm_100a", recipe="redux-f32"),
    Case("subgroup", "reduce_all", "argmax", "f32", recipe="redux-arg"),
    Case("subgroup", "reduce_all", "argmin", "i32", 3, recipe="tree-arg"),
    Case("subgroup", "reduce_all", "argmin", "f32", 2, recipe="tree"),
    Case("subgroup", "reduce_all", "add", "f32", recipe="transpose", fused=4),
    Case("subgroup", "exclusive", "count", "i32", 4, recipe="vote-count"),
    Case("subgroup", "inclusive", "and", "bool", 3, recipe="vote"),
    Case("subgroup", "exclusive", "add", "f32", recipe="scan"),
    Case("subgroup", "segmented", "add", "u32", 3, recipe="scan"),
    Case("subgroup", "reduce_all", "compose", "u32", 3),
    Case("block", "inclusive", "compose", "u32", threads=64),
    Case("block", "reduce_all", "add", "f32", threads=128, recipe="block-lanes"),
    Case("block", "reduce_all", "add", "u32", threads=96, recipe="block-redux"),
    Case("block", "reduce", "max", "i64", threads=77, recipe="block-gather"),
    Case("block", "reduce_all", "add", "f32", threads=256, recipe="block-rake"),
    Case("block", "exclusive", "add", "i32", threads=96, recipe="block-scan"),
]
_SWAPS = {
    "min for max": [(".min", ".max"), (".max", ".min"), ("min.", "max."), ("max.", "min.")],
    "signed for unsigned": [(".s32", ".u32"), (".u32", ".s32"), (".s64", ".u64"), (".u64", ".s64")],
    "other operation": [
        *[("add.", "sub."), ("and.", "or."), ("xor.", "or."), (".NaN", ""), (".any", ".all"), (".lt", ".le")],
        *[(".eq", ".ne"), (".ne.", ".eq."), (".nan", ".num"), (".bfly", ".down"), (".down", ".up"), (".up", ".down")],
    ],
}
_INSTRUCTION = re.compile(r"\s*(@!?%p\d+\s+)?([a-z][\w.:]*)\s+([^;]*);\s*")


@dataclass(frozen=True)
class Mutant:
    kind: str
    before: str
    after: str
    ptx: str

    def __str__(self):
        return f"{self.kind}: `{' '.join(self.before.split())}` to `{' '.join(self.after.split())}`"


def mutants(ptx):
    """Each has one line changed, between the first mark and the last."""
    lines = ptx.splitlines()
    marks = [at for at, line in enumerate(lines) if "// reducegen site" in line]
    for at in range(marks[0], marks[-1]):
        if at not in marks and (match := _INSTRUCTION.fullmatch(lines[at])):
            changes = dict.fromkeys(_changes(match[1] or "", match[2], re.split(r",\s*(?![^{]*})", match[3])))
            for kind, changed in changes:
                yield Mutant(kind, lines[at], changed, "\n".join([*lines[:at], changed, *lines[at + 1 :]]))


def _changes(guard, name, operands):
    def spelt(name=name, guard=guard, **replaced):
        return f"{guard}{name} {', '.join(replaced.get(f'at{at}', each) for at, each in enumerate(operands))};"

    opcode, type = name.split(".")[0], name.split(".")[-1]
    if opcode in ("bar", "st", "bra"):
        yield {"bar": "missing barrier"}.get(opcode, "dropped step"), ""
    if guard:
        yield "other operation", spelt(guard=guard.replace("@", "@!") if "!" not in guard else guard.replace("!", ""))
    if opcode in ("shfl", "redux", "add", "mul", "min", "max", "xor", "or", "and") and "wide" not in name:
        yield "dropped step", f"mov.{type} {operands[0]}, {operands[1]};"
        yield "repeated step", f"{spelt()} {spelt(at1=operands[0])}"
    if opcode in ("selp", "sub", "setp"):
        yield "swapped operands", spelt(at1=operands[2], at2=operands[1])
    for kind, swaps in _SWAPS.items():
        if kind != "signed for unsigned" or opcode in ("min", "max", "redux", "setp", "shr", "bfe"):
            yield from ((kind, spelt(name.replace(old, new, 1))) for old, new in swaps if old in name)
    if opcode in ("shfl", "redux", "vote"):
        yield from (("member mask", spelt(**{f"at{len(operands) - 1}": mask})) for mask in ("65535", "-2"))
    if opcode in ("ld", "st") and (address := re.search(r"\[([^]+]*)\+?(\d*)]", spelt())):
        yield "offset", spelt().replace(address[0], f"[{address[1]}+{int(address[2] or 0) + 4}]")
    for at, operand in enumerate(operands[:4] if opcode not in ("bar", "vote") else ()):
        kind = {2: "offset", 3: "clamp"}.get(at) if opcode == "shfl" else "constant"
        if re.fullmatch(r"-?\d+", operand) and kind and type != "pred":
            number = int(operand)
            for other in (number + 1, number - 1, number // 2, number ^ 4096 if kind == "clamp" else number * 2):
                if other != number and -(1 << 63) <= other < 1 << 63:
                    yield "shift" if opcode in ("shl", "shr") else kind, spelt(**{f"at{at}": str(other)})
        elif operand.startswith(("0f", "0d")):
            yield "constant", spelt(**{f"at{at}": operand[:2] + f"{int(operand[2], 16) ^ 4:X}" + operand[3:]})


def hard_inputs(case, blocks=24):
    inputs = [oracle.hard_values(type, blocks * case.threads, seed) for seed, type in enumerate(case.inputs.values())]
    if case.is_arg:  # NumPy has no view on which of two equal indices wins
        random = np.random.default_rng(0)
        inputs[1] = np.concatenate([random.permutation(case.threads) for _ in range(blocks)]).astype(inputs[1].dtype)
    return inputs


def expected(case, inputs):
    """By NumPy, for each output."""
    width = 1 << case.log2_size if case.scope == "subgroup" else case.threads
    kind = case.kind.replace("reduce_all", "reduce").replace("reduce", "reduce_all")
    if case.is_arg:
        return oracle.arg(case.operator, *inputs, case.threads, width)
    if case.operator == "compose" or kind == "segmented":

        def combine(f, g):
            return (g[0] * f[0], g[0] * f[1] + g[1]) if kind != "segmented" else (g[0] + f[0] * ~g[1], f[1] | g[1])

        def part(at, *arrays):
            items = list(zip(*arrays, strict=True))
            totals = (
                [oracle.tree(items, combine)] * len(items) if kind == "reduce_all" else oracle.prefixes(items, combine)
            )
            return np.array([total[at] for total in totals])

        return [
            oracle.by_group(lambda *arrays, at=at: part(at, *arrays), case.threads, width, *inputs)
            for at in range(len(case.outputs))
        ]
    operator, dtype = case.operator.replace("count", "add"), oracle.DTYPES[case.type]
    return [oracle.collective(kind, operator, case.type, x.astype(dtype), case.threads, width) for x in inputs]


def assert_owed_are_same(case, actual, wanted, context):
    every = 1 if case.kind != "reduce" else 1 << case.log2_size if case.scope == "subgroup" else case.threads
    for got, want in zip(actual, wanted, strict=True):
        oracle.assert_same(*(each.reshape(-1, case.threads)[:, ::every] for each in (got, want)), f"{case}; {context}")


def run_model(case, ptx, inputs):
    """The outputs as the PTX model has them, with none of the prover's reasoning. None if PTX leaves one open."""
    module, (compiled,) = parse_ptx(Source("<ptx>", ptx)), case.unit.kernels()
    registers = Registers(module, module.functions[0], compiled.written.block, compiled.options.fast_math)
    proof = SiteProof(Context(MarkedBody(module.functions[0]), registers), compiled.sites[0])
    ((_, columns),) = proof.executions()
    every = 1 if case.kind != "reduce" else 1 << case.log2_size if case.scope == "subgroup" else case.threads
    bits = [array.view(f"u{array.itemsize}").tolist() for array in inputs]
    outputs = [np.zeros(inputs[0].size, oracle.DTYPES[type]) for type in case.outputs.values()]
    for first in range(0, case.threads, proof.period):
        ranks = range(first, min(first + proof.period, case.threads), every)
        terms = cone(column[rank] for column in columns.values() for rank in ranks)
        if any(term.op == "var" and term.param[0] != "input" for term in terms):
            return None
        for start in range(0, inputs[0].size, case.threads):
            values = evaluate(terms, lambda term, at=start + first: bits[term.param[1]][at + term.param[2]])
            for output, column in zip(outputs, columns.values(), strict=True):
                view = output.view(f"u{output.itemsize}")
                view[start + ranks.start : start + ranks.stop : every] = [values[column[rank]] for rank in ranks]
    return outputs


def judge(case, mutant):
    """The prover's verdict; but "wrongly proved" if it proves a mutant whose results are not NumPy's."""
    verdict = case.prove(mutant.ptx).verdict
    if verdict == "proved":
        inputs = hard_inputs(case)
        outputs = run_model(case, mutant.ptx, inputs)
        try:
            assert outputs is not None
            assert_owed_are_same(case, outputs, expected(case, inputs), mutant)
        except AssertionError:
            return "wrongly proved"
    return verdict
