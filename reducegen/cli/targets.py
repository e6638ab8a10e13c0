from __future__ import annotations

from argparse import ArgumentParser

from reducegen.cli.options import (
    declare_json,
)
from reducegen.cli.output import print_json, print_table
from reducegen.targets import TARGETS, Feature


def declare(parser: ArgumentParser) -> None:
    declare_json(parser)


def command(as_json: bool) -> None:
    """List the targets, and what each can do."""
    rows = [
        {
            "name": target.name,
            "subgroup_size": target.subgroup_size,
            "shared_bytes": target.shared_bytes,
            "ptx_version": target.ptx_version and "{}.{}".format(*target.ptx_version),
            "features": [str(feature) for feature in Feature if feature in target.features],
        }
        for target in TARGETS.values()
    ]
    if as_json:
        print_json(rows)
    else:
        cells = [[" ".join(cell) if isinstance(cell, list) else cell or "-" for cell in row.values()] for row in rows]
        print_table([["target", "lanes", "shared", "PTX", "features"], *cells])
        print()
        print_table([[feature, feature.meaning] for feature in Feature])
