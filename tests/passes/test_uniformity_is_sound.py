"""Whatever the analysis claims holds for every thread, by plain arithmetic that shares nothing with it."""

import operator
from random import Random

import pytest

from fuzz.conditions import generate_condition
from reducegen.ir.ops import Opcode
from reducegen.ir.types import BOOL, I8, I16, U8, U16
from reducegen.passes.uniformity import arithmetic, domain
from reducegen.passes.uniformity.domain import Form, Interval

THREADS = 4


def quotient(x, y):
    return int(x / y) if y else 0


MEANINGS = {
    **{Opcode(name): getattr(operator, name) for name in ("add", "sub", "mul", "xor", "eq", "ne", "lt", "le")},
    **{Opcode.AND: operator.and_, Opcode.OR: operator.or_, Opcode.MIN: min, Opcode.MAX: max, Opcode.DIV: quotient},
    Opcode.REM: lambda x, y: x - y * quotient(x, y) if y else 0,
    Opcode.SHL: lambda x, y: x << y % 256,
    Opcode.SHR: lambda x, y: x >> y % 256,
    Opcode.SELECT: lambda condition, x, y: x if condition else y,
    **{Opcode.NEG: operator.neg, Opcode.ABS: abs, Opcode.CONVERT: int},
}


def wrap(number, type):
    return (number - type.lowest) % 2**type.bits + type.lowest


def random_form(random, type):
    stride, count = random.choice([1, 2, 3, 4, 4, 8, 12, 16, 64]), random.choice([0, 0, 1, 2, 12, 100])
    low = random.choice([0, 0, 1, 2, 4, 8, -1, -4, -16, 124, 128, random.randrange(256)])
    offsets = random.choice([[0], [0], range(4), range(4), [3, 2, 1, 0], [0, 0, 4, 4], random.sample(range(256), 4)])
    base = Interval.of(low, low + count * stride, stride, low)
    return domain.wrapped(Form(base, None) if random.random() < 0.1 else Form.of(base, list(offsets)), type)


def a_member(random, form, type):
    bases = range(form.base.low, form.base.high + 1, form.base.stride or 1)
    if form.offsets is None:
        return random.choices(bases, k=THREADS)
    base = random.choice([bases[0], bases[-1], random.choice(bases), min(bases, key=abs)])
    return [wrap(base + offset, type) for offset in form.offsets or [0] * THREADS]


def is_member(numbers, form, type):
    bases = range(form.base.low, form.base.high + 1, form.base.stride or 1)
    if form.offsets is None:
        return all(number in bases for number in numbers)
    implied = {wrap(n - offset, type) for n, offset in zip(numbers, form.offsets or [0] * THREADS, strict=True)}
    return len(implied) == 1 and implied.pop() in bases


@pytest.mark.parametrize("opcode", MEANINGS)
def test_each_operations_result_has_one_of_the_forms_given(opcode, rounds=250):
    random = Random(opcode)
    for _ in range(rounds):
        type = random.choice([I8, U8, *[BOOL] * (opcode in (Opcode.AND, Opcode.OR, Opcode.XOR, Opcode.EQ, Opcode.MAX))])
        is_unary = opcode in (Opcode.NEG, Opcode.ABS, Opcode.CONVERT)
        types = [BOOL] * (opcode is Opcode.SELECT) + [type] * (1 if is_unary else 2)
        result = BOOL if opcode in ("eq", "ne", "lt", "le") else type
        result = random.choice([I8, U8, I16, U16]) if opcode is Opcode.CONVERT else result
        operands = [random_form(random, each) for each in types]
        forms = arithmetic.compute(opcode, result, types, [(form,) for form in operands])
        for _ in range(8):
            columns = [a_member(random, *pair) for pair in zip(operands, types, strict=True)]
            numbers = [wrap(int(MEANINGS[opcode](*row)), result) for row in zip(*columns, strict=True)]
            assert any(is_member(numbers, form, result) for form in forms), (types, operands, columns, forms)


@pytest.fixture(scope="module")
def cases():
    return [generate_condition(seed) for seed in range(250)]


def test_random_control_flow_is_accepted_only_if_uniform(cases):
    assert [case.source for case in cases if not case.is_uniform and case.is_accepted()] == []
    verdicts = [case.is_accepted() for case in cases if case.is_uniform and case.is_exhaustive]
    assert sum(verdicts) >= 0.8 * len(verdicts) > 30


def test_an_analysis_that_forgets_wrapping_is_caught(cases, monkeypatch):
    monkeypatch.setattr(arithmetic, "unwrapped", lambda form, _: form)
    assert any(case.is_accepted() for case in cases if not case.is_uniform)
