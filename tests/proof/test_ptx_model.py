"""The proofs' model of PTX, on concrete inputs: against NumPy here, and against the GPU where there is one."""

import random
from contextlib import ExitStack, suppress

import numpy as np
import pytest

import instructions
import mutants
from proof_cases import Case
from reducegen.backends.nvptx.ptxas import to_cubin
from reducegen.proof.outcomes import UndefinedError, UnmodelledError
from reducegen.runtime.cuda import Function, driver, open_gpu
from reducegen.targets import find_target
from support import Runner

MATRIX_SUM = Case("subgroup", "reduce_all", "add", "f64", recipe="mma")
CASES = [*mutants.CASES, MATRIX_SUM]
# Other instructions in a site may work out an address, and a mutant of one could fault.
_HARMLESS = ("shfl", "redux", "vote", "min", "max", "selp")


def inputs_for(case):
    if case is MATRIX_SUM:  # its order is free, so the sums must be exact
        return [np.random.default_rng(0).integers(-99, 99, 4 * case.threads).astype(np.float64)]
    return mutants.hard_inputs(case, blocks=12)


def trials(case):
    """(what, PTX, the model's outputs): the code itself, then a few mutants that PTX defines, for odd operands."""
    inputs = inputs_for(case)
    yield "unchanged", case.ptx, mutants.run_model(case, case.ptx, inputs)
    if case.scope == "block" or case.type == "f64":  # a mutant that splits an f64 shows the payload of a NaN
        return
    candidates = [mutant for mutant in mutants.mutants(case.ptx) if mutant.before.strip().startswith(_HARMLESS)]
    for mutant in random.Random(0).sample(candidates, min(5, len(candidates))):
        with suppress(UndefinedError, UnmodelledError):
            if outputs := mutants.run_model(case, mutant.ptx, inputs):
                yield mutant, mutant.ptx, outputs


def launch(ptx, threads, inputs, like):
    """Runs a kernel `k` with the parameters that `per_thread` gives it. An element that is not written differs."""
    gpu, count = open_gpu(0), len(inputs[0])
    outputs = [~output if output.dtype == bool else (~output.view("u1")).view(output.dtype) for output in like]
    function = Function(gpu, ptx.encode(), "k", (threads, 1, 1), len(inputs) + len(outputs) + 1)
    with gpu.current(), ExitStack() as stack:
        addresses = [stack.enter_context(gpu.copy_of(array)) for array in (*inputs, *outputs)]
        function.launch((count // threads, 1, 1), [*addresses, count])
        driver.call("cuStreamSynchronize", 0)
        for address, output in zip(addresses[len(inputs) :], outputs, strict=True):
            gpu.copy_back(address, output)
    return outputs


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_model_of_a_collective_agrees_with_numpy(case):
    inputs = inputs_for(case)
    mutants.assert_owed_are_same(case, mutants.run_model(case, case.ptx, inputs), mutants.expected(case, inputs), "")


def test_the_mutants_for_the_gpu_assemble_and_give_other_results():
    differing = 0
    for case in CASES[:6]:
        (_, _, right), *others = trials(case)
        for _, ptx, outputs in others:
            assert to_cubin(ptx, find_target("sm_90"))
            differing += outputs[0].tobytes() != right[0].tobytes()
    assert differing >= 8


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_model_of_a_collective_agrees_with_the_gpu(case):
    Runner("cuda", case.arch)  # skips a floor that this GPU cannot run
    for what, ptx, modelled in trials(case):
        mutants.assert_owed_are_same(case, launch(ptx, case.threads, inputs_for(case), modelled), modelled, what)


def test_the_instructions_for_the_gpu_assemble_and_a_difference_shows():
    assert to_cubin(instructions.kernel(), find_target("sm_90"))
    operands = instructions.operands()[:8]
    modelled = instructions.by_model(operands)
    actual = modelled.data.copy()
    actual[3, instructions.INSTRUCTIONS.index("sub.u32")] ^= np.uint64(1)
    (difference,) = instructions.differences(operands, actual, modelled)
    assert difference.startswith(f"sub.u32 of {operands[3, 1, 0]:#x}, {operands[3, 1, 1]:#x} is")


@pytest.mark.gpu
def test_the_model_of_each_instruction_agrees_with_the_gpu():
    Runner("cuda", "sm_80")
    operands = instructions.operands()
    modelled = instructions.by_model(operands)
    (actual,) = launch(instructions.kernel(), 32, [operands], [modelled.data])
    differences = list(instructions.differences(operands, actual, modelled))
    assert not differences, "\n".join(differences)
