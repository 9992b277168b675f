"""Small models of transformers, with random weights, and a training step to compare them by."""

import torch
import transformers

WORDS = 96
_DECODER = {
    "vocab_size": WORDS,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.2,
}


def scrambled(model):
    """Weights of 1 and biases of 0 would hide a norm that ignores them."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += torch.randn_like(parameter) / 8
    return model.train()


def decoder(family="Llama", device="cpu", **options):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**{**_DECODER, **options})
    return scrambled(getattr(transformers, f"{family}ForCausalLM")(config)).to(device)


def resnet18(device="cpu", widths=(64, 128, 256, 512)):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=widths[0],
        hidden_sizes=list(widths),
        depths=[2, 2, 2, 2],
        layer_type="basic",
        num_labels=10,
    )
    return scrambled(transformers.ResNetForImageClassification(config)).to(device)


def text(device="cpu", seed=1, shape=(2, 12)):
    return torch.randint(WORDS, shape, generator=torch.Generator().manual_seed(seed)).to(device)


def gradients(model):
    return {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def loss_and_gradients(model, *args, **kwargs):
    model.zero_grad()
    loss = model(*args, **kwargs).loss
    loss.backward()
    return {"loss": loss.detach(), **gradients(model)}


def distance(found, exact):
    """The greatest error of a tensor, relative to that tensor's norm."""
    assert found.keys() == exact.keys()
    return max(
        float((found[name].double() - x.double()).norm() / x.double().norm())
        for name, x in exact.items()
    )
