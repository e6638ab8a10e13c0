"""The example's model is the unchanged one, in its loss and in every gradient."""

import copy
import importlib

import pytest

from support import EXAMPLES


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_loss_and_every_gradient_match(torch, transformers, place, is_compiled, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("llama")
    torch.manual_seed(0)
    original = example.tiny_model().to(place)
    for name, weight in original.named_parameters():
        weight.data.normal_(0, 1 if "norm" in name else 0.2)
    changed = example.with_reducegen(copy.deepcopy(original))
    assert sum(isinstance(module, example.RMSNorm) for module in changed.modules()) == 5
    tokens = torch.randint(101, (2, 9), device=place)
    labels = tokens.where(tokens % 4 != 0, -100)
    options = {"labels": labels, "use_cache": False} | ({} if is_compiled else {"num_items_in_batch": tokens.max()})
    run = torch.compile(changed, backend="aot_eager", fullgraph=True) if is_compiled else changed
    ours, theirs = run(tokens, **options).loss, original(tokens, **options).loss
    torch.testing.assert_close(ours, theirs)
    assert is_compiled or ours.grad_fn.name() == "_DifferentiableBackward"
    (ours + theirs).backward()
    gradients = [{name: weight.grad for name, weight in model.named_parameters()} for model in (changed, original)]
    assert len(gradients[0]) == 21
    torch.testing.assert_close(*gradients)
