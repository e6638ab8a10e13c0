"""Runs each block recipe back to back and in a loop, for compute-sanitizer to watch."""

import os

import numpy as np

from reducegen.backends.nvptx import emitter as nvptx
from reducegen.passes.catalogue import recipes
from support import Runner, per_thread

BODY = """var y = x;
    for k in range(n / 64) {
        y = block.reduce_all_add(y) ^ x;
        if k % 2 == 0 { y += block.reduce_all_argmax(f32(y), rank).1; }
        y = block.inclusive_add(y) + i32(block.reduce_all_max(f64(y))) + block.reduce_all_min(y);
    }
    y = block.exclusive_add(block.reduce_all_xor(y) + x);"""

if "WITHOUT_BARRIERS" in os.environ:  # shows that the sanitizer is really watching
    assemble = nvptx.to_ptx
    nvptx.to_ptx = lambda *given, **named: assemble(*given, **named).replace("bar.sync", "// bar.sync")

for recipe in (recipe.name for recipe in recipes() if recipe.scope == "block"):
    for threads in (256, 180):
        source = per_thread(BODY, {"x": "i32"}, {"y": "i32"}, threads)
        Runner("cuda", "sm_80").preferring(recipe, source).k(np.arange(threads * 2, dtype="i4"))
print("all ran")
