"""Triton's side of kernels.py: several rows to a program where they are short, and a loop where they are long."""

import torch
import triton
import triton.language as tl


@triton.jit
def _tile(x, rows, start, COLS: tl.constexpr, R: tl.constexpr, B: tl.constexpr, FILL: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * R + tl.arange(0, R)[:, None]
    column = start + tl.arange(0, B)[None, :]
    inside = (row < rows) & (column < COLS)
    return tl.load(x + row * COLS + column, inside, FILL).to(tl.float32), row * COLS + column, column, inside


@triton.jit
def _normalise(x, w, b, y, rows, OP: tl.constexpr, COLS: tl.constexpr, R: tl.constexpr, B: tl.constexpr):
    FILL: tl.constexpr = float("-inf") if OP == "softmax" else 0.0
    centre = tl.full((R, 1), FILL, tl.float32)
    total = tl.zeros((R, 1), tl.float32)
    if B >= COLS:
        v, at, column, inside = _tile(x, rows, 0, COLS, R, B, FILL)
        if OP == "softmax":
            centre = tl.max(v, 1, keep_dims=True)
            total = tl.sum(tl.exp(v - centre), 1, keep_dims=True)
        else:
            if OP == "layer_norm":
                centre = tl.sum(v, 1, keep_dims=True) / COLS
            total = tl.sum(tl.where(inside, (v - centre) * (v - centre), 0.0), 1, keep_dims=True)
        _finish(v, centre, total, w, b, y + at, column, inside, OP, COLS)
    else:
        for start in range(0, COLS, B):
            v, at, column, inside = _tile(x, rows, start, COLS, R, B, FILL)
            if OP == "softmax":
                top = tl.maximum(centre, tl.max(v, 1, keep_dims=True))
                total = total * tl.exp(centre - top) + tl.sum(tl.exp(v - top), 1, keep_dims=True)
                centre = top
            else:
                total += tl.sum(v * v, 1, keep_dims=True)
                if OP == "layer_norm":
                    centre += tl.sum(v, 1, keep_dims=True) / COLS
        if OP == "layer_norm":
            total -= centre * centre * COLS
        for start in range(0, COLS, B):
            v, at, column, inside = _tile(x, rows, start, COLS, R, B, FILL)
            _finish(v, centre, total, w, b, y + at, column, inside, OP, COLS)


@triton.jit
def _finish(v, centre, total, w, b, y, column, inside, OP: tl.constexpr, COLS: tl.constexpr):
    if OP == "softmax":
        v = tl.exp(v - centre) / total
    else:
        v = (v - centre) * tl.rsqrt(total / COLS + 1e-5) * tl.load(w + column, column < COLS)
        if OP == "layer_norm":
            v += tl.load(b + column, column < COLS)
    tl.store(y, v, inside)


@triton.jit
def _reduce(x, y, rows, OP: tl.constexpr, COLS: tl.constexpr, R: tl.constexpr, B: tl.constexpr):
    FILL: tl.constexpr = float("-inf") if OP == "argmax" else 0.0
    best = tl.full((R, B), FILL, tl.float32)
    where = tl.zeros((R, B), tl.int32)
    for start in range(0, COLS, B):
        v, _at, column, _inside = _tile(x, rows, start, COLS, R, B, FILL)
        where = tl.where(v > best, column, where)
        best = tl.maximum(best, v) if OP == "argmax" else best + v
    row = tl.program_id(0).to(tl.int64) * R + tl.arange(0, R)
    if OP == "argmax":
        tl.store(y + row, tl.min(tl.where(best == tl.max(best, 1, keep_dims=True), where, COLS), 1), row < rows)
    else:
        tl.store(y + row, tl.sum(best, 1), row < rows)


def configurations(operation, cols):
    """(rows, block, warps) for each program; the benchmark keeps the fastest."""
    width = triton.next_power_of_2(cols)
    if width <= 1024:
        return [
            (tile // width, width, warps) for tile, warps in ((1024, 1), (1024, 2), (2048, 4), (4096, 4), (4096, 8))
        ]
    whole = [(1, width, warps) for warps in (4, 8, 16, 32) if 16 <= width // (32 * warps) <= 64]
    loops = [(2048, 4), (4096, 8), (8192, 16)] if operation in ("sum", "argmax") else [(8192, 16), (16384, 32)]
    return whole + [(1, block, warps) for block, warps in loops if block < width]


def run(operation, configuration, x, weight, bias):
    (rows, cols), (each, block, warps) = x.shape, configuration
    grid = (triton.cdiv(rows, each),)
    if operation in ("sum", "argmax"):
        y = x.new_empty(rows, dtype=torch.int64 if operation == "argmax" else x.dtype)
        _reduce[grid](x, y, rows, operation, cols, each, block, num_warps=warps)
    else:
        y = torch.empty_like(x)
        _normalise[grid](x, weight, bias, y, rows, operation, cols, each, block, num_warps=warps)
    return y


@triton.jit
def plain_softmax(x, y, cols, B: tl.constexpr):
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, B)
    v = tl.load(x + row * cols + column, column < cols, float("-inf")).to(tl.float32)
    e = tl.exp(v - tl.max(v, 0))
    tl.store(y + row * cols + column, e / tl.sum(e, 0), column < cols)
