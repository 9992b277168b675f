"""The Mamba-2 and mixture-of-experts examples equal transformers' blocks, from every namespace."""

import importlib
import re

import numpy as np
import pytest
import torch

import baracuda_core as bc
import mamba2
import moe

FRONTS = ["core", "torch", "jax", "cupy"]
on_real_devices = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def run(front, device, function, *tensors):
    """function(ops, *tensors) on one framework's arrays. Tensors may be in dicts."""
    import jax

    if front == "cupy" and device == "cpu":
        pytest.skip("CuPy has no CPU arrays")
    ops = bc.ops if front == "core" else importlib.import_module(f"baracuda_{front}")
    convert = {
        "core": lambda x: bc.asarray(x.numpy(), device=device),
        "torch": lambda x: x.to(device),
        "jax": lambda x: jax.device_put(x.numpy(), jax.devices(device.split(":")[0])[0]),
        "cupy": lambda x: importlib.import_module("cupy").asarray(x.numpy()),
    }[front]
    wrap = jax.jit if front == "jax" else lambda f: f
    result = wrap(lambda *given: function(ops, *given))(*jax.tree.map(convert, tensors))
    return torch.from_numpy(np.array(bc.asarray(result).numpy()))


def randomised(module):
    torch.manual_seed(0)
    for weight in module.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return module.eval()


def their_mamba2():
    from transformers.models.mamba2 import modeling_mamba2 as theirs

    # Releases without this class norm all groups as one, unlike the published model.
    groups = 2 if hasattr(theirs, "Mamba2RMSNormGated") else 1
    sizes = {"hidden_size": 32, "num_heads": 4, "head_dim": 16, "state_size": 8, "chunk_size": 16}
    config = theirs.Mamba2Config(**sizes, n_groups=groups, num_hidden_layers=1, use_bias=True)
    return randomised(theirs.Mamba2Block(config, 0)), groups


def close(found, wanted, tolerance=1e-5):
    bound = tolerance * wanted.abs().max().item()
    torch.testing.assert_close(found.float().cpu(), wanted.detach(), rtol=0, atol=bound)


@on_real_devices
@pytest.mark.parametrize("front", FRONTS)
def test_mamba2_prompt_then_tokens(device, front):
    block, groups = their_mamba2()
    x = torch.randn(2, 72, 32)

    def in_pieces(ops, w, x):
        state, results = (None, None), []
        for piece in ops.split(x, (70, 1, 1), 1):
            y, state = mamba2.mamba2_block(ops, w, piece, state, groups)
            results.append(y)
        return ops.cat(results, 1)

    close(run(front, device, in_pieces, dict(block.state_dict()), x), block(x))


@on_real_devices
@pytest.mark.parametrize("front", FRONTS)
def test_mamba2_packed(device, front):
    block, groups = their_mamba2()
    x, bounds = torch.randn(1, 80, 32), torch.tensor([0, 2, 72, 80], dtype=torch.int32)

    def packed(ops, w, x, bounds):
        return mamba2.mamba2_block(ops, w, x, groups=groups, cu_seqlens=bounds)[0]

    wanted = torch.cat([block(piece) for piece in x.split([2, 70, 8], 1)], 1)
    close(run(front, device, packed, dict(block.state_dict()), x, bounds), wanted)


@on_real_devices
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 5e-2)])
def test_mamba2_gradients(device, dtype, tolerance):
    import baracuda_torch as bt

    block, groups = their_mamba2()
    block.to(dtype).float()
    x, cotangent = torch.randn(2, 2, 70, 32)
    block(x).backward(cotangent)
    w = {k: v.to(device, dtype, copy=True).requires_grad_() for k, v in block.state_dict().items()}
    mamba2.mamba2_block(bt, w, x.to(device), groups=groups)[0].backward(cotangent.to(device))
    for name, weight in block.named_parameters():
        close(w[name].grad, weight.grad, tolerance)


@on_real_devices
@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("length", [1, 70])
def test_moe(device, front, length):
    from transformers.models.mixtral import modeling_mixtral as theirs

    config = theirs.MixtralConfig(
        hidden_size=32, intermediate_size=48, num_local_experts=6, num_experts_per_tok=2
    )
    config._experts_implementation = "eager"
    block = randomised(theirs.MixtralSparseMoeBlock(config))
    x, w = torch.randn(2, length, 32), dict(block.state_dict())
    close(run(front, device, lambda ops, w, x: moe.moe_block(ops, w, x, 2)[0], w, x), block(x))


def test_scripts(capsys):
    mamba2.main()
    assert float(capsys.readouterr().out.split()[-1]) < 1e-4
    moe.main()
    counts = re.search("expert: (.*)", capsys.readouterr().out)[1].split()
    assert sum(map(int, counts)) == 2 * 100 * 2
