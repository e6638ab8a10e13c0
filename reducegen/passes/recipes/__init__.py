"""The code of each recipe in recipes.toml: a function from a request and its values to the results."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from reducegen.passes.recipes import block, keys, matrix, rake, redux, rows, scan, tree, votes
from reducegen.passes.recipes.lanes import Lanes, Values
from reducegen.passes.request import Request

EMITTERS: dict[str, Callable[[Lanes, Request, Values], Values]] = {
    "vote": votes.vote,
    "vote-count": votes.vote,
    "redux": redux.word_by_word,
    "redux-f32": redux.word_by_word,
    "redux-words": redux.word_by_word,
    "redux-limbs": redux.limbs,
    "redux-high-low": redux.high_then_low,
    "redux-key": keys.by_key,
    "redux-signs": keys.by_signs,
    "redux-arg": partial(keys.arg, redux.extreme),
    "tree-arg": partial(keys.arg, tree.extreme),
    "dpp": rows.tree,
    "dpp-scan": partial(scan.scan, 1, by_rows=True),
    "tree": tree.tree,
    "tree-radix-4": partial(tree.wide_tree, 2),
    "tree-radix-8": partial(tree.wide_tree, 3),
    "transpose": tree.transpose,
    "mma": matrix.matrix_sum,
    "scan": partial(scan.scan, 1),
    "scan-radix-4": partial(scan.scan, 2),
    "block-lanes": partial(block.spread, 0),
    "block-pairs": partial(block.spread, 1),
    "block-quads": partial(block.spread, 2),
    "block-redux": block.padded,
    "block-gather": block.gather,
    "block-rake": rake.of_values,
    "block-rake-totals": rake.of_totals,
    "block-scan": block.scan,
    "block-scan-redux": block.scan_by_reduction,
}
