"""Trains a Hugging Face Llama with reducegen's norms and loss, beside the unchanged model.

    pip install transformers
    python examples/llama.py

The norms and the loss, and their gradients, have the same bits for any batch. Matrix products and attention are still
torch's, so the whole model has that only if they do.
"""

import copy
import time

import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import reducegen
from reducegen import ops

IGNORED = -100


class RMSNorm(torch.nn.Module):
    def __init__(self, original):
        super().__init__()
        self.weight, self.eps = original.weight, original.variance_epsilon

    def forward(self, x):
        return ops.rms_norm(x, self.weight, self.eps)


@reducegen.fuse
def next_token_loss(logits, labels, count=None):
    """In f32, with no f32 copy of the logits. `count` is of the tokens in all the batches of a step."""
    following = np.pad(labels[:, 1:], ((0, 0), (0, 1)), constant_values=IGNORED)
    loss = ops.cross_entropy(logits, following, IGNORED, reduction="mean" if count is None else "sum", axis=-1)
    return (loss if count is None else loss / count).astype(np.float32)


def with_reducegen(model):
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, LlamaRMSNorm):
                setattr(parent, name, RMSNorm(child))
    model.loss_function = lambda logits, labels, num_items_in_batch=None, **_: next_token_loss(
        logits, labels, num_items_in_batch
    )
    return model


def train(model, tokens, steps):
    """The losses, and the median seconds of a step."""
    optimiser, losses, times = torch.optim.AdamW(model.parameters(), 1e-3), [], []
    for _ in range(steps):
        start = time.perf_counter()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())  # which waits for the GPU
        times.append(time.perf_counter() - start)
    return losses, np.median(times)


def tiny_model():
    sizes = {"hidden_size": 24, "intermediate_size": 40, "num_attention_heads": 2, "num_hidden_layers": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=101, **sizes))


def main():
    torch.manual_seed(0)
    if torch.cuda.is_available():  # the shape of Llama 3.2 1B
        sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8}
        with torch.device("cuda"):
            original = LlamaForCausalLM(LlamaConfig(vocab_size=128256, tie_word_embeddings=True, **sizes))
        original, device, shape = original.to("cpu", torch.bfloat16), "cuda", (4, 2048)
    else:
        original, device, shape = tiny_model(), "cpu", (2, 9)
    tokens = torch.randint(original.config.vocab_size, shape, device=device)
    for name, change in (("transformers", lambda model: model), ("reducegen", with_reducegen)):
        if device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        losses, seconds = train(change(copy.deepcopy(original)).to(device), tokens, 9)
        memory = f", {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB at most" if device == "cuda" else ""
        print(f"{name}: the loss went from {losses[0]:.3f} to {losses[-1]:.3f}; {seconds * 1e3:.1f} ms a step{memory}")


if __name__ == "__main__":
    main()
