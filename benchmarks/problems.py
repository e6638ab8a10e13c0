"""Problems for `ops`: seeded random ones of 64 MB or more, and the shapes of well-known models."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from reducegen import ops

DTYPES = {
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "i32": torch.int32,
    "i64": torch.int64,
    "u8": torch.uint8,
}
TORCH = {
    "sum": torch.sum,
    "mean": torch.mean,
    "max": torch.amax,
    "argmax": torch.argmax,
    "count_nonzero": torch.count_nonzero,
    "var": lambda x, axis: x.var(axis, correction=0),
    "norm": lambda x, axis: torch.linalg.vector_norm(x, dim=axis),
    "logsumexp": torch.logsumexp,
    "softmax": torch.softmax,
    "log_softmax": torch.log_softmax,
    "rms_norm": lambda x, axis: torch.rms_norm(x, x.shape[-1:], eps=1e-5),
    "layer_norm": lambda x, axis: torch.layer_norm(x, x.shape[-1:]),
}
_FOR_FLOATS = ["sum"] * 5 + ["mean", "max", "argmax", "var", "norm", "logsumexp", "softmax", "rms_norm", "layer_norm"]
_FOR_INTEGERS = ["sum", "sum", "max", "argmax", "count_nonzero"]
_MOST_SETS = 10  # small problems stay in the cache, as they do in a model
_SECTOR = 32  # bytes: the least that a GPU reads


@dataclass(frozen=True)
class Array:
    dtype: str
    shape: tuple
    strides: tuple | None = None
    offset: int = 0
    below: int | None = None  # integers are from 0 to here

    def made(self):
        strides = self.strides or torch.empty(self.shape, device="meta").stride()
        size = self.offset + sum((n - 1) * stride for n, stride in zip(self.shape, strides, strict=True)) + 1
        room = torch.empty(size, dtype=DTYPES.get(self.dtype, torch.bool), device="cuda")
        room = room.normal_() if room.is_floating_point() else room.random_(self.below or 100)
        return room.as_strided(self.shape, strides, self.offset)

    @property
    def bytes(self):
        """With the gaps of a slice that share a sector with its elements."""
        size, count = DTYPES.get(self.dtype, torch.bool).itemsize, math.prod(self.shape)
        if not self.strides:
            return count * size
        positions = np.zeros(1, np.int64)
        for stride, n in sorted(zip(self.strides, self.shape, strict=True)):
            positions = (np.arange(min(n, max((1 << 18) // len(positions), 1)))[:, None] * stride + positions).ravel()
        return round(len(np.unique(positions * size // _SECTOR)) * _SECTOR / len(positions) * count)


@dataclass(frozen=True)
class Problem:
    name: str
    arrays: tuple
    ours: Callable
    theirs: Callable

    def inputs(self, least_bytes=300e6):
        """Enough sets that none is still in the cache when its turn comes."""
        count = min(max(math.ceil(least_bytes / sum(array.bytes for array in self.arrays)), 2), _MOST_SETS)
        return [[array.made() for array in self.arrays] for _ in range(count)]


def of_ops(operation, array, axis, label=""):
    function = getattr(ops, operation)
    ours = function if operation.endswith("_norm") else partial(function, axis=axis)
    name = f"{operation} of {array.dtype} {list(array.shape)} over {axis}{', ' * bool(label)}{label}"
    return Problem(name, (array,), ours, lambda x: TORCH[operation](x, axis))


def drawn(seed):
    rng = np.random.default_rng(seed)
    dtype = str(rng.choice(list(DTYPES), p=[0.33, 0.33, 0.14, 0.1, 0.05, 0.05]))
    operation = str(rng.choice(_FOR_FLOATS if DTYPES[dtype].is_floating_point else _FOR_INTEGERS))
    rank = int(rng.choice([1, 2, 3, 4], p=[0.06, 0.4, 0.3, 0.24]))
    shape = _shape(rng, rank, 64e6 * 8 ** rng.random() / DTYPES[dtype].itemsize)
    axes = tuple(sorted(int(axis) for axis in rng.permutation(rank)[: rng.integers(1, rank + 1)]))
    axis = rank - 1 if operation.endswith("_norm") else axes
    axis = int(rng.choice(axes)) if operation in ("argmax", "softmax") else axis
    layout = str(rng.choice(["", "transposed", "sliced", "misaligned"], p=[0.55, 0.2, 0.15, 0.1]))
    layout = "" if layout == "transposed" and rank == 1 else layout
    return of_ops(operation, _laid_out(rng, dtype, shape, layout), axis, layout)


def _shape(rng, rank, elements):
    """Each length is log-uniform from 2 up to what is left. Four in five are odd."""
    shape = []
    for later in range(rank - 1, -1, -1):
        size = math.ceil(2 * max(elements / 2 ** (later + 1), 1) ** rng.random() if later else max(elements, 2))
        shape.append(size | 1 if rng.random() < 0.8 else size + -size % (8 if size > 8 else 2))
        elements /= shape[-1]
    return tuple(int(size) for size in rng.permutation(shape))


def _laid_out(rng, dtype, shape, layout):
    if not layout:
        return Array(dtype, shape)
    order, room, steps = list(range(len(shape))), list(shape), [1] * len(shape)
    while layout == "transposed" and order == sorted(order):
        rng.shuffle(order)
    if layout == "sliced":
        axis = rng.integers(len(shape))
        steps[axis] = int(rng.choice([1, 1, 2]))
        room[axis] = shape[axis] * steps[axis] + int(rng.integers(1, min(shape[axis], 9)))
    strides = [steps[axis] * math.prod(room[at] for at in order[order.index(axis) + 1 :]) for axis in range(len(shape))]
    return Array(dtype, shape, tuple(strides), int(layout == "misaligned"))


SMALL = [
    of_ops(operation, Array(dtype, (rows, length)), 1)
    for rows in (1, 8, 64)
    for operation, dtype, length in [
        ("rms_norm", "bf16", 4096),
        ("layer_norm", "f32", 768),
        ("softmax", "f32", 64),
        ("softmax", "bf16", 1021),
        ("softmax", "f32", 50257),
        ("argmax", "bf16", 128256),
        ("sum", "f32", 5120),
        ("logsumexp", "f32", 32000),
    ]
]
MODELS = [
    of_ops(operation, Array(dtype, shape), axis, model)
    for model, operation, dtype, shape, axis in [
        ("Llama 3 8B", "rms_norm", "bf16", (16384, 4096), 1),
        ("Llama 3 70B", "rms_norm", "bf16", (8192, 8192), 1),
        ("Qwen2.5 7B", "rms_norm", "bf16", (16384, 3584), 1),
        ("Qwen3's keys", "rms_norm", "bf16", (65536, 8, 128), 2),
        ("BERT", "layer_norm", "f32", (64, 512, 768), 2),
        ("GPT-2 XL", "layer_norm", "bf16", (32, 1024, 1600), 2),
        ("Swin", "layer_norm", "bf16", (256, 3136, 96), 2),
        ("GPT-2's logits", "softmax", "bf16", (2048, 50257), 1),
        ("Llama 3's logits", "log_softmax", "f32", (512, 128256), 1),
        ("Gemma's logits", "logsumexp", "bf16", (512, 256000), 1),
        ("Qwen's logits", "argmax", "bf16", (512, 151936), 1),
        ("ViT's attention", "softmax", "bf16", (128, 12, 197, 197), 3),
        ("Llama's attention", "softmax", "bf16", (1, 32, 2048, 2048), 3),
        ("Mixtral's router", "softmax", "f32", (1 << 22, 8), 1),
        ("ResNet's batch norm", "var", "f32", (64, 256, 56, 56), (0, 2, 3)),
        ("ResNet's pooling", "mean", "bf16", (512, 2048, 7, 7), (2, 3)),
        ("ConvNeXt's pooling", "mean", "bf16", (256, 56, 56, 96), (1, 2)),
        ("a bias's gradient", "sum", "bf16", (16384, 14336), 0),
        ("a gradient's norm", "norm", "f32", (14336, 4096), (0, 1)),
        ("DeepLab's classes", "argmax", "f32", (8, 21, 513, 513), 1),
    ]
]
