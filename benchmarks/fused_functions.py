"""Ten functions that are not in `ops`, each as NumPy code and as the torch code that people write."""

import numpy as np
import torch
import torch.nn.functional as F

from problems import Array, Problem
from reducegen import fuse, ops

FUNCTIONS = []


def beside(theirs, *arrays):
    def register(function):
        name = f"{function.__name__} of {arrays[0].dtype} {list(arrays[0].shape)}"
        FUNCTIONS.append(Problem(name, arrays, fuse(function), theirs))

    return register


@beside(
    lambda x, mask: torch.softmax((x * 0.125).masked_fill(~mask, -torch.inf), -1),
    Array("bf16", (16, 16, 577, 577)),
    Array("bool", (16, 1, 1, 577), below=2),
)
def masked_softmax(x, mask):
    return ops.softmax(np.where(mask, x * 0.125, -np.inf))


@beside(lambda x: torch.var_mean(x, (0, 2, 3), correction=0), Array("bf16", (128, 256, 56, 56)))
def batch_norm_statistics(x):
    return x.var((0, 2, 3)), x.mean((0, 2, 3))


@beside(
    lambda p, q: F.kl_div(q.log_softmax(-1), p.log_softmax(-1), reduction="none", log_target=True).sum(-1),
    *[Array("f32", (1024, 32000))] * 2,
)
def kl_divergence(p, q):
    log_p, log_q = ops.log_softmax(p), ops.log_softmax(q)
    return (np.exp(log_p) * (log_p - log_q)).sum(-1)


@beside(
    lambda x, residual, weight: (F.rms_norm(h := x + residual, weight.shape, weight, 1e-6), h),
    *[Array("bf16", (8192, 5120))] * 2,
    Array("bf16", (5120,)),
)
def add_rms_norm(x, residual, weight):
    h = x + residual
    return h / np.sqrt((h * h).mean(axis=-1, keepdims=True) + 1e-6) * weight, h


@beside(
    lambda logits, labels: F.cross_entropy(logits, labels, reduction="none"),
    Array("f32", (1024, 50257)),
    Array("i64", (1024,), below=50257),
)
def cross_entropy(logits, labels):
    return ops.logsumexp(logits, -1) - np.take_along_axis(logits, labels[:, None], -1)[:, 0]


@beside(F.cosine_similarity, *[Array("f32", (100_000, 384))] * 2)
def cosine_similarity(x, y):
    return (x * y).sum(-1) / np.maximum(np.sqrt((x * x).sum(-1) * (y * y).sum(-1)), 1e-8)


@beside(
    lambda x, weight, bias: F.silu(F.group_norm(x, 32, weight, bias)),
    Array("bf16", (32, 320, 64, 64)),
    *[Array("bf16", (320,))] * 2,
)
def group_norm_silu(x, weight, bias):
    y = ops.layer_norm(x.reshape(len(x), 32, -1)).reshape(x.shape) * weight[:, None, None] + bias[:, None, None]
    return y / (1 + np.exp(-y))


@beside(
    lambda x: ((x.float() * (127 / (top := x.abs().amax(-1, True).float()))).round().to(torch.int8), top / 127),
    Array("bf16", (8192, 7168)),
)
def quantise(x):
    top = abs(x).max(-1, keepdims=True).astype(np.float32)
    return np.rint(x * (127 / top)).astype(np.int8), top / 127


@beside(
    lambda g, x, mean, scale: ((g * (x - mean) * scale).sum(0), g.sum(0)),
    *[Array("f32", (32768, 1280))] * 2,
    *[Array("f32", (32768, 1))] * 2,
)
def layer_norm_weight_gradients(g, x, mean, scale):
    return (g * (x - mean) * scale).sum(0), g.sum(0)


@beside(
    lambda x, mask: (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True),
    Array("bf16", (512, 257, 768)),
    Array("bool", (512, 257), below=2),
)
def masked_mean_pooling(x, mask):
    return (x * mask[..., None]).sum(1) / mask.astype(x.dtype).sum(1, keepdims=True)
