"""What the result proofs take for granted: the normal form, z3's reading of terms, and the order of each selection."""

import gc
from functools import reduce
from random import Random

import pytest
import z3

from proof_cases import Case
from reducegen.ir.types import F32
from reducegen.proof.logic import samples
from reducegen.proof.logic.build import FLOAT_EXTREMES, all_of, any_of, build, compare, not_, same
from reducegen.proof.logic.solver import ask_z3
from reducegen.proof.logic.terms import cone, const, evaluate, intern, variable
from reducegen.proof.results.claims import Claim, input_columns

ARITHMETIC = ("add", "sub", "mul", "and", "or", "xor", "umin", "umax", "smin", "smax", "shl", "lshr", "ashr")


def random_term(random, width, depth):
    """The same random expression twice: as it is written, and in the normal form."""

    def made(op, *parts, param=None):
        written, normal = zip(*parts, strict=True)
        return intern(op, width, written, param), build(op, width, normal, param)

    def part(width):
        return random_term(random, width, depth - 1)

    if depth == 0 or random.random() < 0.1:
        bits = random.choice(samples.edges(width)) if width >= 8 else random.getrandbits(width)
        return (const(width, bits) if random.random() < 0.4 else variable(width, random.randrange(2)),) * 2
    narrower, wider = random.choice([1, width // 2, width - 1]), random.choice([w for w in (16, 32, 64) if w >= width])
    match random.choice(("arithmetic", "bitwise", "ite", "extract", "concat", "sext")):
        case "bitwise":
            return made(random.choice(("and", "or", "xor")), part(width), part(width))
        case "ite":
            return made("ite", part(1), part(width), part(width))
        case "extract" if wider > width:
            return made("extract", part(wider), param=random.choice([0, wider - width, (wider - width) // 2]))
        case "concat" if width > 1:
            return made("concat", part(narrower), part(width - narrower), param=(narrower, width - narrower))
        case "sext" if width > 1:
            return made("sext", part(narrower))
    if width == 1:
        return made(random.choice(("eq", "ult", "slt")), part(wider), part(wider))
    return made(random.choice(ARITHMETIC), part(width), part(width))


def test_the_normal_form_keeps_every_bit():
    random, rewritten = Random(0), 0
    for _ in range(1500):
        written, normal = random_term(random, random.choice((1, 8, 16, 32, 64)), 3)
        terms, rewritten = cone([written, normal]), rewritten + (written is not normal)
        for _ in range(4):
            values = evaluate(terms, lambda term: random.choice((random.getrandbits(term.width), 0, 2**term.width - 1)))
            assert values[written] == values[normal], terms
    assert rewritten > 750


@pytest.mark.parametrize(
    "op", [*ARITHMETIC, "eq", "ult", "slt", "popc", "isnan", "flt", "feq", *sorted(FLOAT_EXTREMES)]
)
def test_z3_reads_an_operation_as_the_evaluator_does(op):
    random, is_flag = Random(0), op in ("eq", "ult", "slt", "isnan", "flt", "feq")
    pairs = [random.choices(samples.pool(random, 32), k=2) for _ in range(40)] + [[0, 1 << 31], [1 << 31, 0]]
    agreements = []
    for pair in pairs:
        operands = tuple(const(32, bits) for bits in pair[: 1 if op in ("popc", "isnan") else 2])
        term = intern(op, 1 if is_flag else 32, operands, F32 if op == "isnan" else None)
        value = const(term.width, evaluate(cone([term]), None)[term])
        agreements.append(same(term, value, F32) if op in FLOAT_EXTREMES else intern("eq", 1, (term, value)))
    all_agree = reduce(lambda left, right: intern("and", 1, (left, right)), agreements)
    assert ask_z3(all_agree).holds


def test_z3_gives_a_counterexample():
    assert ask_z3(not_(compare("eq", variable(32, "x"), const(32, 0x12345678)))).counterexample == (0x12345678,)


@pytest.mark.parametrize(
    "operator, type",
    [
        *((operator, type) for operator in ("min", "max", "argmin", "argmax") for type in ("i32", "u64", "f32")),
        *((operator, type) for operator in ("nanmin", "nanmax") for type in ("f32", "f64")),
    ],
)
def test_a_selection_picks_an_operand_by_an_order_with_no_cycle(operator, type):
    (site,) = Case("subgroup", "reduce_all", operator, type).unit.kernels()[0].sites
    claim = Claim(site.calls[0], input_columns(site.input_types, 32, 32), site.input_types, fast_math=False)
    a, b, c = map(claim.placeholders, "abc")

    def beats(left, right):
        return claim.same(claim.combine(left, right), left)

    assert claim.is_selective
    assert ask_z3(any_of(beats(a, b), beats(b, a))).holds
    assert ask_z3(claim.same(claim.combine(a, b), claim.combine(b, a))).holds
    assert ask_z3(any_of(not_(all_of(beats(a, b), beats(b, c))), beats(a, c))).holds


def test_a_z3_context_is_freed_with_its_answer():
    def contexts():
        return sum(type(thing) is z3.Context for thing in gc.get_objects())

    gc.collect()
    gc.disable()  # the command collects rarely, and a context takes megabytes
    try:
        before = contexts()
        assert not ask_z3(compare("ult", variable(32, "x"), variable(32, "y"))).holds
        assert contexts() == before
    finally:
        gc.enable()
