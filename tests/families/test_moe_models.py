"""Routing and moe_mlp together, against transformers' plain blocks in float64."""

from importlib import import_module

import pytest
import torch

import baracuda_torch as bt

pytest.importorskip("transformers")

_SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_experts_per_tok": 3}
_MANY = _SIZES | {"moe_intermediate_size": 24}
_GROUPED = _MANY | {"n_routed_experts": 12, "n_group": 4, "topk_group": 2}
_GROUPED |= {"routed_scaling_factor": 2.5, "num_attention_heads": 2}
_V2 = {"groups": 4, "top_groups": 2, "scale": 2.5}
_V3 = _V2 | {"score": "sigmoid", "group_score": "top2_sum"}

# The block's class, its configuration, and the options of our routing.
MODELS = {
    "mixtral": ("MixtralSparseMoeBlock", _SIZES | {"num_local_experts": 6}, {}),
    "qwen3_moe": (
        "Qwen3MoeSparseMoeBlock",
        _MANY | {"num_experts": 6, "norm_topk_prob": False},
        {"normalize": False},
    ),
    "deepseek_v2": (
        "DeepseekV2Moe",
        _GROUPED | {"topk_method": "group_limited_greedy"},
        _V2 | {"normalize": False},
    ),
    "deepseek_v3": ("DeepseekV3MoE", _GROUPED | {"norm_topk_prob": True}, _V3),
    "gpt_oss": ("GptOssMLP", _SIZES | {"num_local_experts": 6, "swiglu_limit": 1.5}, {}),
}


def theirs(model):
    from transformers import AutoConfig

    name, settings, _ = MODELS[model]
    config = AutoConfig.for_model(model, **settings)
    config._experts_implementation = "eager"
    module = import_module(f"transformers.models.{model}.modeling_{model}")
    block = getattr(module, name)(config).double()
    for tensor in block.state_dict().values():
        tensor.copy_(torch.randn(tensor.shape) / 4)
    if model == "gpt_oss":  # transformers 5.17 does not read it from the configuration
        block.experts.limit = config.swiglu_limit
    if hasattr(block, "shared_experts"):
        block.shared_experts = torch.nn.Identity()
    return block


def ours(model, w, x):
    if model == "gpt_oss":
        routed = bt.moe_topk_routing(bt.linear(x, w["router.weight"], w["router.bias"]), 3)
        matrices = w["experts.gate_up_proj"].mT, w["experts.down_proj"].mT
        biases = w["experts.gate_up_proj_bias"], w["experts.down_proj_bias"]
        options = {"limit": 1.5, "interleaved": True}
        return bt.moe_mlp(x, *matrices, *routed, *biases, "clamped_swiglu", **options)
    logits, bias = bt.linear(x, w["gate.weight"]), w.get("gate.e_score_correction_bias")
    routed = bt.moe_topk_routing(logits, 3, bias=bias, **MODELS[model][2])
    y = bt.moe_mlp(x, w["experts.gate_up_proj"], w["experts.down_proj"], *routed)
    return y + x if model.startswith("deepseek") else y


@pytest.mark.parametrize("model", MODELS)
def test_a_block_and_its_gradients(model, device):
    torch.manual_seed(0)
    block, x, grad = theirs(model), torch.randn(2, 11, 16), torch.randn(2, 11, 16)
    names, parameters = zip(*block.named_parameters())
    y = block(wide := x.double().requires_grad_())
    y = y[0] if model == "gpt_oss" else y
    expected = y, *torch.autograd.grad(y, [wide, *parameters], grad.double())

    w = {name: t.to(device, torch.float32) for name, t in block.state_dict().items()}
    sources = [t.requires_grad_() for t in (x.to(device), *(w[name] for name in names))]
    y = ours(model, w, sources[0])
    actual = [t.cpu().double() for t in (y, *torch.autograd.grad(y, sources, grad.to(device)))]
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": "tanh"}, "'score' is 'tanh'"),
        ({"bias": torch.ones(7)}, "'bias' has shape"),
        ({"groups": 3, "top_groups": 1}, "'groups' is 3; it must divide the 8 experts"),
        ({"groups": 4}, "'groups' needs 'top_groups'"),
        ({"groups": 4, "top_groups": 5}, "'top_groups' is 5"),
        ({"groups": 4, "top_groups": 1}, r"'k' is 3; it must lie in \[1, 2\]"),
        ({"groups": 8, "top_groups": 4, "group_score": "top2_sum"}, "groups of one expert"),
        ({"scale": 0.0}, "'scale' is 0.0"),
    ],
)
def test_bad_routing_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        bt.moe_topk_routing(torch.ones(2, 8), 3, **options)


def test_a_barred_group_stays_barred_below_zero(device):
    """The bias makes every key negative, so a mask of zeros would open the other group."""
    logits, bias = torch.tensor([[3.0, 2, 0, 1]], device=device), torch.full((4,), -5.0).to(device)
    ids, _ = bt.moe_topk_routing(logits, 2, score="sigmoid", bias=bias, groups=2, top_groups=1)
    assert ids.tolist() == [[0, 1]]
