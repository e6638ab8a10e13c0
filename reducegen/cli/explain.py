from __future__ import annotations

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from reducegen.cli.options import (
    Shared,
    declare_json,
    declare_source,
    selected_kernels,
)
from reducegen.cli.output import print_json
from reducegen.explanation import explain
from reducegen.proof.report import listed


def declare(parser: ArgumentParser) -> None:
    declare_source(parser)
    declare_json(parser)


def command(shared: Shared, file: Path, names: list[str], as_json: bool) -> None:
    """Show the recipe chosen for each collective, why, and what another floor would give."""
    entries = [entry for compiled in selected_kernels(shared.unit(file), names) for entry in explain(compiled)]
    if as_json:
        print_json(entries)
    else:
        print("\n\n".join("\n".join(_lines(entry)) for entry in entries) or f"{file} has no collectives")


def _lines(entry: dict[str, Any]) -> list[str]:
    group = "" if entry["log2_size"] is None else f" over {1 << entry['log2_size']} lanes"
    lines = [
        "{file}:{line}:{column}: {call} of {0}{1}, in {kernel}, for {arch}".format(
            ", ".join(entry["types"]), group, **entry
        )
    ]
    lines += _choice(entry, "  ")
    for step in entry["steps"]:
        lines += ["  inside each subgroup:", *_choice(step, "    ")]
    if entry["fused_with"]:
        lines.append(f"  fused with the call(s) on line {', '.join(map(str, entry['fused_with']))}")
    lines.append(f"  emits {listed(entry['instructions'])}")
    if entry["other_floors"]:
        lines.append(
            "  other floors: " + "; ".join(f"{floor}: {recipe}" for floor, recipe in entry["other_floors"].items())
        )
    return lines


def _choice(choice: dict[str, Any], indent: str) -> list[str]:
    def line(verdict: str, candidate: dict[str, Any]) -> str:
        cost = " ({latency_ns:g} ns latency, {throughput_ns:g} ns throughput)" if candidate["latency_ns"] else ""
        return indent + (verdict + " {recipe}: {reason}" + cost).format(**candidate)

    return [line("chose", choice), *(line("  not", other) for other in choice["alternatives"])]
