"""A patched model against a copy of it that is left as it was."""

import copy
import gc
import inspect
import pickle
from contextlib import nullcontext

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import baracuda_torch as bt
from baracuda_bench import training
from baracuda_torch.patching import programs
from references.networks import decoder, distance, gradients, loss_and_gradients, scrambled, text

pytestmark = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
CLOSE = {"rtol": 1e-4, "atol": 2e-5}
FUSED = ("rms_norm", "gated_mlp", "cat", "linear_cross_entropy")  # cat ends a rotation
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}


def pair(model):
    patched = copy.deepcopy(model)
    bt.patch(patched)
    return patched, model


def assert_same_step(models, *args, **kwargs):
    assert_close(*(loss_and_gradients(model, *args, **kwargs) for model in models), **CLOSE)


@pytest.mark.parametrize(
    "family, options",
    [
        ("Llama", {"tie_word_embeddings": True}),
        ("Llama", {"mlp_bias": True, "attention_bias": True, "attn_implementation": "eager"}),
        ("Llama", {"hidden_act": "gelu_pytorch_tanh"}),
        ("Llama", {"hidden_act": "mish"}),
        ("Mistral", {"sliding_window": 5}),
        ("Ministral", {"sliding_window": 5}),
        ("Qwen2", {}),
        ("Qwen3", {}),
        ("Qwen2Moe", {**EXPERTS, "shared_expert_intermediate_size": 24}),
        ("Qwen3Moe", EXPERTS),
        ("Qwen3Moe", {**EXPERTS, "output_router_logits": True}),
    ],
)
def test_training_step(family, options, device, calls):
    ids = text(device)
    assert_same_step(pair(decoder(family, device, **options)), ids, labels=ids)
    assert calls["cat"] == 4 and calls["rms_norm"] >= 5 and calls["linear_cross_entropy"]


def test_report_and_state(device, calls):
    model, ids = decoder(device=device, num_hidden_layers=1), text(device)
    before, other = model.state_dict(keep_vars=True), copy.deepcopy(model)
    assert bt.patch(model) == {
        "": "linear_cross_entropy",
        "model.layers.0": "add_rms_norm",
        "model.layers.0.self_attn": "rope",
        "model.layers.0.mlp": "gated_mlp",
        "model.layers.0.input_layernorm": "rms_norm",
        "model.layers.0.post_attention_layernorm": "rms_norm",
        "model.norm": "rms_norm",
    }
    assert bt.patch(model) == {}
    after = model.state_dict(keep_vars=True)
    assert [(k, id(v)) for k, v in after.items()] == [(k, id(v)) for k, v in before.items()]
    assert inspect.signature(model.forward) == inspect.signature(other.forward)
    other(ids, labels=ids)
    assert not calls
    model(ids, labels=ids)
    assert all(calls[name] for name in FUSED)


def test_loss_options_padding_and_positions(device):
    models, ids = pair(decoder(device=device)), text(device)
    mask = torch.ones_like(ids)
    mask[0, :4] = 0
    labels, positions = ids.masked_fill(mask == 0, -100), (mask.cumsum(1) * 2).clamp(min=0)
    assert_same_step(models, ids, mask, positions, labels=labels)
    assert_same_step(models, ids, labels=labels, num_items_in_batch=torch.tensor(50))
    assert_same_step(models, ids, labels=ids, shift_labels=text(device, 2), ignore_index=3)
    assert_same_step(models, ids, labels=ids[:, -5:], logits_to_keep=5)
    assert_close(*(m(ids, labels=ids, return_dict=False)[:2] for m in models), **CLOSE)
    states = (m(ids, labels=ids, output_hidden_states=True).hidden_states for m in models)
    assert_close(*states, **CLOSE)


def test_evaluation_and_generation(device):
    models, ids = pair(decoder("Qwen3", device).eval()), text(device)
    with torch.no_grad():
        assert_close(*(m(ids, labels=ids).to_tuple()[:2] for m in models), **CLOSE)
    assert_close(*(m.generate(ids, max_new_tokens=5, do_sample=False) for m in models))


def test_later_hooks_adapters_and_frozen_weights(device):
    models, ids = pair(decoder(device=device)), text(device)
    for model in models:
        first, second = model.model.layers
        first.mlp.up_proj = nn.Sequential(first.mlp.up_proj, nn.Tanh())
        first.post_attention_layernorm.register_forward_hook(lambda *call: call[2] * 3)
        second.mlp.register_forward_hook(lambda *call: call[2] * 2)
        second.mlp.down_proj.requires_grad_(False)
        first.self_attn.k_proj.register_forward_hook(lambda *call: call[2] * 2)
        second.self_attn.v_proj.requires_grad_(False)
        model.lm_head.register_forward_hook(lambda *call: call[2] / 2)
    assert_same_step(models, ids, labels=ids)


@pytest.mark.parametrize("routed", [False, True])
def test_a_step_leaves_no_tensor_to_the_collector(routed, device):
    """Such tensors would raise the peak of memory."""
    (model, _), ids = pair(decoder(device=device)), text(device)
    with bt.enable() if routed else nullcontext():
        loss_and_gradients(model, ids, labels=ids)  # which plans the calls
        gc.collect()
        gc.set_debug(gc.DEBUG_SAVEALL)
        try:
            loss_and_gradients(model, ids, labels=ids)
            gc.collect()
            held = [x.shape for x in gc.garbage if type(x) is torch.Tensor]
        finally:
            gc.set_debug(0)
            gc.garbage.clear()
    assert not held


def test_checkpointing(device):
    models, ids = pair(decoder(device=device, use_cache=False)), text(device)
    models[0].gradient_checkpointing_enable()
    assert_same_step(models, ids, labels=ids)


def test_compiled(device):
    patched, model = pair(decoder(device=device, num_hidden_layers=1, use_cache=False))
    patched.compile(backend="aot_eager", fullgraph=True)
    assert_same_step((patched, model), text(device), labels=text(device))


@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_is_as_near_to_float64(autocast, device):
    model, ids = decoder(device=device).bfloat16(), text(device, shape=(4, 32))
    exact = loss_and_gradients(copy.deepcopy(model).double(), ids, labels=ids)
    errors = []
    for each in pair(model.float() if autocast else model):
        with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=autocast):
            loss = each(ids, labels=ids).loss
        loss.backward()
        assert loss.dtype == torch.float32
        errors.append(distance({"loss": loss.detach(), **gradients(each)}, exact))
    assert errors[0] < 1.5 * errors[1]


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_every_result_has_the_plain_dtype(dtype, autocast, device):
    found, ids = [], text(device)
    for model in pair(decoder("Qwen3", device, num_hidden_layers=1).to(dtype)):
        with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=autocast):
            loss, logits, cache, states = model(ids, labels=ids, output_hidden_states=True).values()
        stored = cache.layers[0].keys, cache.layers[0].values
        found.append([x.dtype for x in (loss, logits, *stored, *states)])
    assert found[0] == found[1]


def test_copies_and_saved_models(device, tmp_path, calls):
    (patched, model), ids = pair(decoder(device=device)), text(device)
    for duplicate in (copy.deepcopy(patched), pickle.loads(pickle.dumps(patched))):
        calls.clear()
        assert_same_step((duplicate, model), ids, labels=ids)
        assert all(calls[name] for name in FUSED)
    patched.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
    assert loaded.config.architectures == ["LlamaForCausalLM"]
    assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


class Renamed(nn.LayerNorm):
    pass


@pytest.mark.parametrize(
    "norm, shape, op",
    [
        (nn.LayerNorm((6, 5)), (3, 6, 5), "layer_norm"),
        (Renamed(5, bias=False), (3, 5), "layer_norm"),
        (nn.RMSNorm(5), (3, 5), "rms_norm"),
        (nn.GroupNorm(2, 6), (3, 6, 5), "group_norm"),
        (nn.BatchNorm1d(6, momentum=None), (4, 6), "batch_norm"),
        (nn.BatchNorm2d(6), (3, 6, 4, 5), "batch_norm"),
        (nn.BatchNorm3d(6, track_running_stats=False), (3, 6, 2, 2, 2), "batch_norm"),
        (nn.InstanceNorm1d(6), (6, 7), "instance_norm"),
        (
            nn.InstanceNorm2d(6, affine=True, track_running_stats=True),
            (3, 6, 4, 5),
            "instance_norm",
        ),
        (nn.LocalResponseNorm(4, alpha=0.5, k=2), (2, 6, 3, 5), "avg_pool2d"),
    ],
)
def test_torch_norm(norm, shape, op, device, calls):
    torch.manual_seed(0)
    model = scrambled(nn.Sequential(copy.deepcopy(norm))).to(device)
    patched = copy.deepcopy(model)
    assert bt.patch(patched) == {"0": op}
    for is_training in (True, True, False):
        x, grad, seen = torch.randn(shape, device=device), torch.randn(shape, device=device), []
        for each in (patched, model):
            leaf = x.clone().requires_grad_()
            y = each.train(is_training)(leaf)
            y.backward(grad)
            seen.append([y, leaf.grad, gradients(each), each.state_dict()])
        assert_close(*seen, **CLOSE)
    assert calls[op]


def test_what_is_left_alone(device):
    own = nn.LayerNorm(4)
    own.forward = lambda x: x
    model = nn.Sequential(nn.SyncBatchNorm(4), own, nn.LazyBatchNorm1d(), nn.Linear(4, 4))
    with pytest.warns(UserWarning, match="nothing in this model was fused"):
        report = bt.patch(model)
    assert report == {} and report.skipped.keys() == {"0", "1", "2"}
    assert "skipped *: its `forward` was replaced" in str(report)
    for function in bt.patch, bt.unpatch:
        with pytest.raises(TypeError, match="patch: 'model' must be a torch"):
            function(own.state_dict())


@pytest.mark.parametrize(
    "part, op",
    [("norm", "rms_norm"), ("mlp", "gated_mlp"), ("rope", "cat"), ("loss", "linear_cross_entropy")],
)
def test_a_part_is_switched_off(part, op, device, calls):
    models, ids = [decoder("Qwen3", device) for _ in range(2)], text(device)
    bt.patch(models[0], **{part: False})
    assert_same_step(models, ids, labels=ids)
    assert {name for name in FUSED if not calls[name]} == {op} and not calls["rsqrt"]


def test_unpatch(device, calls):
    def state(model):
        return [(type(x), {k: id(v) for k, v in vars(x).items()}) for x in model.modules()]

    model, ids = decoder("Qwen3Moe", device, **EXPERTS), text(device)
    before = state(model)
    report = bt.patch(model)
    bt.unpatch(model)
    assert state(model) == before
    model(ids, labels=ids)
    assert not calls
    assert bt.patch(model) == report
    nn.utils.parametrize.register_parametrization(model.model.norm, "weight", nn.Tanh())
    bt.unpatch(model)
    model(ids, labels=ids)
    assert not calls


def test_flop_counts_and_meta_tensors(device):
    counts, ids = [], text(device)
    for model in pair(decoder("Qwen3", device, use_cache=False)):
        with FlopCounterMode(display=False) as counter:
            loss_and_gradients(model, ids, labels=ids)
        counts.append(counter.get_total_flops())
        layer, x = model.model.layers[0].to("meta"), torch.ones(2, 3, 32, device="meta")
        y = layer(x, position_embeddings=(x[:1, :, :16], x[:1, :, 16:]))
        assert y.is_meta and y.shape == x.shape
    assert counts[0] == counts[1] > 0


def test_a_layer_is_three_of_our_nodes_and_is_traced_once(device, monkeypatch):
    (model, _), ids = pair(decoder("Qwen3", device, num_hidden_layers=3)), text(device)
    for _ in range(2):
        loss = model(ids, labels=ids).loss
        nodes, pending = set(), [loss.grad_fn]
        while pending:
            nodes.add(node := pending.pop())
            pending += (each for each, _ in node.next_functions if each and each not in nodes)
        assert sum("BaracudaFused" in node.name() for node in nodes) == 3 * 3 + 1
        monkeypatch.setattr(programs, "RegionTrace", None)


def test_loss_curves_of_the_benchmark_agree(device):
    config = decoder().config
    texts = torch.stack([text(device) % 8] * 8)
    ours, theirs = (training.train(name, config, texts)["losses"] for name in ("ours", "unpatched"))
    assert ours == pytest.approx(theirs, rel=0.01)
    assert ours[-1] < ours[0]
