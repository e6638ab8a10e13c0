"""The target records, and the command and the page that show them."""

import json
from itertools import groupby

import pytest

from reducegen.targets import Feature, find_target
from reducegen.targets.nvidia import floor_for, runs_on
from support import ROOT, cli


def listed():
    return json.loads(cli("targets", "--json").out)


def support_tables():
    """As docs/targets.md has them. Neighbours that differ only in name and PTX version share a row."""

    def abilities(target):
        features = ", ".join(f"`{name}`" for name in target["features"]) or "none"
        return f"{target['subgroup_size']} | {target['shared_bytes'] // 1024} KiB | {features}"

    rows = [
        f"| {', '.join(target['name'] for target in alike)} | {cells} |"
        for cells, alike in groupby(listed(), abilities)
    ]
    meanings = [f"| `{feature}` | {feature.meaning} |" for feature in Feature]
    heads = "| targets | lanes | shared memory | features |\n|---|---|---|---|", "\n| feature | meaning |\n|---|---|"
    return "\n".join([heads[0], *rows, heads[1], *meanings, "\n"])


def test_the_support_table_is_current():
    tables = support_tables()
    assert tables in (ROOT / "docs" / "targets.md").read_text(), f"docs/targets.md should hold:\n{tables}"


def test_the_command_lists_every_vendor():
    targets = {target["name"]: target for target in listed()}
    lanes = {"sm_75": 32, "gfx90a": 64, "gfx942": 64, "gfx1100": 32, "gfx1201": 32, "vulkan-4": 4, "vulkan-64": 64}
    assert {name: targets[name]["subgroup_size"] for name in lanes} == lanes
    with_f32_redux = [name for name, target in targets.items() if "redux_f32" in target["features"]]
    assert with_f32_redux == ["sm_100a", "sm_100f", "sm_103a", "sm_103f"]
    rows = [line.split() for line in cli("targets").out.splitlines()]
    assert ["gfx1100", "32", "65536", "-", "atomic_f64", "dpp"] in rows


@pytest.mark.parametrize(
    "gpu, floor",
    [
        (75, "sm_75"),
        (90, "sm_90"),
        (100, "sm_100a"),
        (101, "sm_101"),
        (110, "sm_110"),
        (120, "sm_120"),
        (130, "sm_121"),
    ],
)
def test_the_floor_for_a_gpu(gpu, floor):
    assert floor_for(gpu).name == floor


@pytest.mark.parametrize(
    "name, gpus",
    [
        ("sm_100", [100, 101, 103, 110, 120]),
        ("sm_100f", [100, 103]),
        ("sm_100a", [100]),
        ("sm_101f", [101, 110]),
        ("sm_101a", [101, 110]),
        ("sm_110f", [110]),
    ],
)
def test_sm_101_is_the_chip_that_became_sm_110(name, gpus):
    assert [gpu for gpu in (90, 100, 101, 103, 110, 120) if runs_on(find_target(name), gpu)] == gpus
