"""A quick seeded part of the fuzzing, the findings of longer runs, and proof that the fuzzer can find things."""

import os
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest

from fuzz import literals
from fuzz.campaign import Campaign
from fuzz.chains import generate_chains, listed_seeds
from fuzz.programs import generate
from fuzz.shrink import shrink_program
from fuzz.texts import attempt_text, mutant
from fuzz.trials import Trial, attempt
from fuzz.workers import Worker
from reducegen.ir.ops import NativeReduce, Opcode
from reducegen.sim import primitives
from reducegen.targets import TARGETS
from support import ROOT
from vendors import ON_VULKAN, runner

FINDINGS = sorted((ROOT / "tests" / "findings").glob("*.rk"))


def campaign_of(device, targets, count, folder):
    campaign = Campaign(folder)
    campaign.run((partial(campaign.kernel, seed, device, targets) for seed in range(count)), 1, 300)
    assert not campaign.findings, [path.read_text() for path in folder.glob("*.rk")]
    assert sum(counts["agreed"] for counts in campaign.counts.values()) >= 0.8 * count


def test_random_kernels_agree_with_the_reference_on_every_kind_of_target(tmp_path):
    campaign_of("cpu", list(TARGETS.values()), 24, tmp_path)


@pytest.mark.parametrize("device", ON_VULKAN)
def test_random_kernels_agree_on_vulkan(device, tmp_path):
    campaign_of("vulkan", [TARGETS[runner(device).arch]], 6, tmp_path)


@pytest.mark.gpu
def test_random_kernels_agree_on_the_gpu(tmp_path):
    campaign_of("cuda", [TARGETS["sm_52"], TARGETS["sm_75"]], 40, tmp_path)


@pytest.mark.parametrize("device", ["cpu", *ON_VULKAN, pytest.param("cuda", marks=pytest.mark.gpu)])
def test_chains_of_scalar_operations_agree(device):
    archs = {"cpu": ["sm_52", "sm_90", "gfx942"], "cuda": ["sm_75"]}.get(device) or [runner(device).arch]
    listed, targets = listed_seeds(), [TARGETS[arch] for arch in archs]
    for seed in (*listed[::3000], listed.stop, listed.stop + 1):
        outcome = attempt(generate_chains(seed, device.removeprefix("nvidia-"), targets).trial())
        assert outcome.verdict == "agreed", outcome.detail


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_literals_have_the_manuals_value_in_every_place(device):
    assert list(literals.failures(range(400), device)) == []


def test_a_literal_that_passes_through_f32_is_found(monkeypatch):
    monkeypatch.setattr("reducegen.frontend.twins._try_in_f64", lambda *_: None)
    assert "// wrong: expected" in next(literals.failures(range(400)))


@pytest.mark.parametrize("language", ["rk", "ptx"])
def test_mutated_text_is_accepted_or_refused_cleanly(language):
    outcomes = [attempt_text(mutant(seed, language), language) for seed in range(150)]
    assert {outcome.verdict for outcome in outcomes} == {"accepted", "refused"}


@pytest.mark.parametrize("device", ["cpu", *ON_VULKAN, pytest.param("cuda", marks=pytest.mark.gpu)])
def test_findings_stay_fixed(device):
    """Each on the device that showed it, and all of them on the CPU."""
    trials = {path.name: Trial.parse(path.read_text()) for path in FINDINGS}
    if device.endswith("vulkan"):
        arch = runner(device).arch
        trials = {name: t.on(arch=arch) for name, t in trials.items() if t.settings.device == "vulkan"}
    elif device == "cuda":
        trials = {name: t.on(device="cuda", arch="sm_75") for name, t in trials.items()}
    else:
        trials = {name: t.on(device="cpu") for name, t in trials.items()}
    outcomes = {name: attempt(trial) for name, trial in trials.items()}
    assert {outcome.verdict for outcome in outcomes.values()} == {"agreed"}, outcomes


def test_a_wrong_instruction_is_found_and_shrunk(monkeypatch):
    right = primitives.native_reduce

    def wrong(threads, op: NativeReduce, value):
        return right(threads, replace(op, opcode=Opcode.MAX if op.opcode is Opcode.XOR else Opcode.XOR), value)

    def fails(program):
        return attempt(program.trial()).verdict == "cpu: mismatch"

    monkeypatch.setattr(primitives, "native_reduce", wrong)
    monkeypatch.setattr("fuzz.trials._emit", lambda *_: None)
    found = next(filter(fails, (generate(seed, "cpu", [TARGETS["sm_80"]]) for seed in range(10, 50))))
    shrunk = shrink_program(found, fails)
    assert fails(shrunk)
    assert len(str(shrunk.tree)) < min(300, len(str(found.tree)) / 4)
    assert str(shrunk.tree).count("reduce") == 1


def test_an_abort_is_a_finding(tmp_path):
    with closing(Worker(tmp_path)) as worker:
        outcome = worker.run(os._exit, 1)
    assert (outcome.verdict, outcome.is_finding) == ("abort", True)
