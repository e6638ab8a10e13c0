"""Times `quantise` and `sample` beside eager torch and torch.compile, and `quantise` beside a copy too.

python benchmarks/inference.py
"""

from functools import partial
from itertools import product

import torch

from figures import markdown_table
from reducegen import ops
from timing import microseconds

GREATEST = {torch.int8: 127, torch.float8_e4m3fn: 448}
QUANTISED = [(32768, 4096, None), (32768, 4096, 128), (18000, 7168, 32), (9001, 14336, None), (26000, 5001, None)]
VOCABULARIES = (32000, 50257, 128256, 262144)
FILTERS = [(50, 0.9), (1000, 0.9), (None, 0.9)]
TEMPERATURE = 0.8


def torch_quantise(x, dtype, group):
    groups = x.float().view(len(x), -1, group or x.shape[1])
    scales = (groups.abs().amax(-1, keepdim=True) / GREATEST[dtype]).clamp(min=2.0**-126)
    scaled = groups * (1 / scales)
    return (scaled.round() if dtype is torch.int8 else scaled).to(dtype).view(x.shape), scales[..., 0]


def torch_sample(logits, uniform, top_k, top_p):
    """It draws in the order of rank, which saves it a scatter. So its tokens are not ours, but as likely."""
    best, tokens = logits.topk(top_k) if top_k else logits.sort(descending=True)
    shares = (best.float() / TEMPERATURE).softmax(-1)
    sums = torch.where(shares.cumsum(-1) - shares < top_p, shares, 0).cumsum(-1)
    place = (sums <= uniform[:, None] * sums[:, -1:]).sum(-1, keepdim=True)
    return tokens.gather(-1, place.clamp(max=tokens.shape[1] - 1))[:, 0]


def beside_torch(ours, theirs):
    torch.compiler.reset()  # or it would reach its limit of versions, and fall back to eager
    return {"ours": ours, "eager": theirs, "compiled": torch.compile(theirs, dynamic=False)}


def cells(times):
    return [f"{times['ours']:.0f}", *(f"{times[peer] / times['ours']:.2f}x" for peer in ("eager", "compiled"))]


def quantising(rows, length, group, dtype):
    inputs = [torch.randn(rows, length, device="cuda", dtype=torch.bfloat16) for _ in range(2)]
    arms = beside_torch(*(partial(function, dtype=dtype, group=group) for function in (ops.quantise, torch_quantise)))
    (q, scales), (their_q, their_scales) = arms["ours"](inputs[0]), arms["eager"](inputs[0])
    torch.testing.assert_close(scales, their_scales)
    torch.testing.assert_close(q.float(), their_q.float(), rtol=0.13, atol=1)  # a tie may fall a step apart
    times = microseconds(arms | {"copy": torch.clone}, inputs)
    share = (inputs[0].nbytes + q.nbytes + scales.nbytes) / times["ours"] / (2 * inputs[0].nbytes / times["copy"])
    return [f"[{rows}, {length}] to {dtype}, by {group or 'row'}", *cells(times), f"{share:.0%}"]


def sampling(rows, tokens, top_k, top_p):
    inputs = [3 * torch.randn(rows, tokens, device="cuda", dtype=torch.bfloat16) for _ in range(2)]
    options = {"uniform": torch.rand(rows, device="cuda"), "top_k": top_k, "top_p": top_p}
    arms = beside_torch(partial(ops.sample, temperature=TEMPERATURE, **options), partial(torch_sample, **options))
    logits = inputs[0]
    better = logits > logits.gather(1, arms["ours"](logits)[:, None])
    assert (better.sum(1) < (top_k or tokens)).all()
    assert (((logits.double() / TEMPERATURE).softmax(1) * better).sum(1) < top_p + 1e-5).all()
    times = microseconds(arms, inputs, delay=1_500_000)
    return [f"[{rows}, {tokens}], top_k={top_k}, top_p={top_p}", *cells(times)]


def main():
    print(torch.cuda.get_device_name())
    heads = ["us", "over eager", "over torch.compile"]
    lines = [quantising(*problem, dtype) for problem, dtype in product(QUANTISED, GREATEST)]
    print(markdown_table(["quantise bf16", *heads, "of a copy's bandwidth"], lines))
    lines = [sampling(rows, tokens, *filters) for filters, tokens, rows in product(FILTERS, VOCABULARIES, (1, 64))]
    print(markdown_table(["sample bf16", *heads], lines))


if __name__ == "__main__":
    main()
