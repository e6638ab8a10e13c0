"""The kernels that `fuse` writes are proved in full, and a fault in them is not."""

import re

import numpy as np
import pytest

import reducegen
from edits import Kernel
from fused_cases import random_schedules
from reducegen import ops

FUNCTIONS = {
    "softmax": lambda x: ops.softmax(x),
    "layer_norm": lambda x: ops.layer_norm(x),
    "rows": lambda x: x.sum(1),
    "columns": lambda x: x.sum(0),
    "argmax": lambda x: x.argmax(1),
}


def fused(name, arch="sm_90"):
    return reducegen.fuse(FUNCTIONS[name], arch=arch, device="cpu")


def proved_in_full(function, x):
    report = function.prove(x)
    report.require_proofs()
    assert report.all_problems == []
    assert not any(kernel.not_covered for kernel in report.kernels)
    return report


@pytest.mark.parametrize(
    "name, shape, dtype, arch",
    [
        ("softmax", (4096, 100), "f2", "sm_75"),
        ("softmax", (512, 65536), "f4", "sm_90"),
        ("softmax", (2, 3000001), "f4", "sm_80"),
        ("layer_norm", (4096, 1024), "f4", "sm_90"),
        ("rows", (4096, 7), "i4", "sm_80"),
        ("rows", (2, 3000001), "f8", "sm_100a"),
        ("columns", (4096, 7), "f4", "sm_90"),
        ("argmax", (2048, 5000), "f4", "sm_90"),
    ],
)
def test_the_chosen_schedule_is_proved(name, shape, dtype, arch):
    function, x = fused(name, arch), np.empty(shape, dtype)
    report = proved_in_full(function, x)
    assert (report.verdict, len(report.kernels)) == ("proved", len(function.explain(x)))


def test_forced_schedules_are_proved():
    with random_schedules(np.random.default_rng(0)):
        reports = [proved_in_full(fused(name), np.empty((40, 600), "f4")) for name in FUNCTIONS]
    assert any(report.results for report in reports)


@pytest.mark.parametrize(
    "edit",
    [[r"fence\.mbarrier_init.*;", ""], [r"parity\.acquire", "parity.relaxed"], [r"(shfl\.sync)\.bfly", r"\1.up"]],
)
def test_a_fault_in_a_row_that_a_cluster_holds_is_not_proved(edit):
    source = fused("softmax").source(np.empty((512, 65536), "f4"))
    kernel = Kernel(re.sub(r"(?m)^kernel \w+", "kernel k", source))
    assert kernel.prove().ok
    assert not kernel.prove(*edit).ok
