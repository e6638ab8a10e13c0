"""Ready-made reductions and normalisations: NumPy code under `reducegen.fuse`.

Each takes NumPy, torch, CuPy or JAX arrays and returns one of the same kind, or writes into `out`. `device` says where
arrays on the host run, and `stream` is for arrays on a GPU. Inside a fused function, each fuses with the rest.
"""

from reducegen.ops.compaction import compress
from reducegen.ops.exact import exact_parts, exact_total
from reducegen.ops.losses import cross_entropy
from reducegen.ops.normalisations import add_rms_norm, layer_norm, log_softmax, rms_norm, softmax
from reducegen.ops.quantisation import quantise
from reducegen.ops.reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    logsumexp,
    max,
    mean,
    min,
    nanmax,
    nanmean,
    nanmin,
    nansum,
    norm,
    prod,
    reduce,
    std,
    sum,
    var,
    vecdot,
)
from reducegen.ops.sampling import sample
from reducegen.ops.scans import cummax, cummin, cumprod, cumsum, logcumsumexp, scan
from reducegen.ops.segments import scatter_reduce, segment_reduce, segment_softmax
from reducegen.ops.top_k import topk

__all__ = [
    "add_rms_norm",
    "all",
    "any",
    "argmax",
    "argmin",
    "compress",
    "count_nonzero",
    "cross_entropy",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "exact_parts",
    "exact_total",
    "layer_norm",
    "log_softmax",
    "logcumsumexp",
    "logsumexp",
    "max",
    "mean",
    "min",
    "nanmax",
    "nanmean",
    "nanmin",
    "nansum",
    "norm",
    "prod",
    "quantise",
    "reduce",
    "rms_norm",
    "sample",
    "scan",
    "scatter_reduce",
    "segment_reduce",
    "segment_softmax",
    "softmax",
    "std",
    "sum",
    "topk",
    "var",
    "vecdot",
]
