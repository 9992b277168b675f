"""A patched model runs the code that its user put in the place of a library's."""

import copy
import functools
import pickle
import subprocess
import sys
from contextlib import contextmanager
from types import MethodType
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.nn.modules import module as every_module
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from transformers import activations
from transformers.loss import loss_utils
from transformers.models.llama import modeling_llama as llama

import baracuda_core as bc
import baracuda_torch as bt
from references.networks import decoder, distance, loss_and_gradients, text

CLOSE = {"rtol": 1e-4, "atol": 2e-5}
FUSED = ("rms_norm", "gated_mlp", "cat", "linear_cross_entropy")  # cat ends a rotation


def bent(x):
    """Uneven over the last axis, so that the halves of a rotary table come to differ."""
    if isinstance(x, tuple):
        return tuple(map(bent, x))
    if isinstance(x, dict):
        return type(x)(**{**x, "loss": x["loss"] / 2})
    if x is None or not x.ndim:
        return x if x is None else x / 2
    return x * torch.linspace(0.5, 1, x.shape[-1])


def disguised(function):
    @functools.wraps(function)
    def replacement(*args, **kwargs):
        return bent(function(*args, **kwargs))

    return replacement


def replacing(owner, name, change=disguised):
    return lambda _: mock.patch.object(owner, name, change(getattr(owner, name)))


def on_part(name, change):
    @contextmanager
    def apply(model):
        change(model.get_submodule(name))
        yield

    return apply


def own_forward(module):
    module.forward = MethodType(disguised(type(module).forward), module)


def subclassed(method):
    def change(module):
        cls = type(module)
        module.__class__ = type(cls.__name__, (cls,), {method: disguised(getattr(cls, method))})

    return change


def bend_output(module):
    module.register_forward_hook(lambda _, __, output: bent(output))


def bend_gradient(module):
    module.register_full_backward_pre_hook(lambda _, grads: bent(grads))


def edit_tables(_, args, kwargs):
    kwargs["position_embeddings"][0][..., :2] = 1


class Noisy(nn.Module):
    """A parametrization that gives another value each time that it is read."""

    reads = 0

    def forward(self, weight):
        self.reads += 1
        return weight * (1 + self.reads / 4)


def parametrize(module):
    nn.utils.parametrize.register_parametrization(module, "weight", Noisy())


class BentLinear(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return bent(result) if func is F.linear else result


def global_hook(register, position):
    def hook(module, *seen):
        skipped = isinstance(module, nn.Linear | llama.LlamaRMSNorm | llama.LlamaMLP)
        return bent(seen[position]) if skipped else None

    return lambda _: register(hook)


LAYER = "model.layers.0"
SKIPPED = ["lm_head", f"{LAYER}.self_attn.k_proj", f"{LAYER}.post_attention_layernorm"]
SKIPPED += [f"{LAYER}.mlp", f"{LAYER}.mlp.act_fn", f"{LAYER}.mlp.down_proj"]
CLASSES = [getattr(llama, f"Llama{name}") for name in ("MLP", "RMSNorm", "RotaryEmbedding")]
CLASSES += [llama.LlamaAttention, llama.LlamaDecoderLayer, llama.LlamaForCausalLM]
CLASSES += [nn.Linear, activations.SiLUActivation]
CHANGES = {
    **{cls.__name__: replacing(cls, "forward") for cls in CLASSES},
    **{name: replacing(F, name) for name in ("linear", "silu", "cross_entropy")},
    **{name: replacing(llama, name) for name in ("apply_rotary_pos_emb", "rotate_half")},
    "eager_attention_forward": replacing(llama, "eager_attention_forward"),
    "fixed_cross_entropy": replacing(loss_utils, "fixed_cross_entropy"),
    "LOSS_MAPPING": lambda _: mock.patch.dict(
        loss_utils.LOSS_MAPPING, ForCausalLM=disguised(loss_utils.ForCausalLMLoss)
    ),
    "loss_function": on_part("", lambda m: setattr(m, "loss_function", disguised(m.loss_function))),
    "a decorator of torch": replacing(llama.LlamaMLP, "forward", torch.no_grad()),
    "a function mode": lambda _: BentLinear(),
    "global pre-hook": global_hook(every_module.register_module_forward_pre_hook, 0),
    "global hook": global_hook(every_module.register_module_forward_hook, 1),
    "steering in place": on_part(
        LAYER, lambda m: m.register_forward_hook(lambda _, __, output: output.add_(3))
    ),
    "scaled tables": on_part(
        "model.rotary_emb", lambda m: setattr(m, "attention_scaling", torch.linspace(0, 1, 16))
    ),
    "hooked tables": on_part("model.rotary_emb", bend_output),
    "edited tables": on_part(
        LAYER, lambda m: m.register_forward_pre_hook(edit_tables, with_kwargs=True)
    ),
    **{f"own forward of {name}": on_part(name, own_forward) for name in SKIPPED},
    **{f"subclass of {name}": on_part(name, subclassed("forward")) for name in SKIPPED},
    **{f"__call__ of {name}": on_part(name, subclassed("__call__")) for name in SKIPPED},
    **{f"hook on {name}": on_part(name, bend_output) for name in SKIPPED},
    **{f"backward hook on {name}": on_part(name, bend_gradient) for name in SKIPPED},
    **{f"parametrized {name}": on_part(name, parametrize) for name in SKIPPED[:3]},
}


def small(**options):
    return decoder(num_hidden_layers=1, attn_implementation="eager", **options)


def step(model):
    found = loss_and_gradients(model, text(), labels=text())
    weights = dict(model.named_parameters())
    return {name: torch.zeros_like(weights[name]) if x is None else x for name, x in found.items()}


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_honoured(name, when):
    plain, patched = small(), small()
    usual = step(plain)
    with CHANGES[name](plain):
        expected = step(plain)
    assert usual.keys() != expected.keys() or distance(expected, usual) > 1e-2
    if when == "after":
        bt.patch(patched)
        step(patched)
    with CHANGES[name](patched):
        if when == "before":
            bt.patch(patched)
        assert_close(step(patched), expected, **CLOSE)


def test_fusion_resumes_when_the_original_is_back(calls):
    model = small()
    with CHANGES["rotate_half"](model), CHANGES["linear"](model):
        bt.patch(model)
        step(model)
    assert not calls["cat"] and not calls["gated_mlp"]
    with torch.device("cpu"):  # a function mode, but PyTorch's own
        step(model)
    assert all(calls[name] for name in FUSED)


def test_a_compiled_model_sees_a_later_change():
    plain, patched = (small().model.layers[0].mlp for _ in range(2))
    bt.patch(patched)
    compiled, x = torch.compile(patched, backend="eager", fullgraph=True), torch.randn(3, 32)
    assert_close(compiled(x), plain(x), **CLOSE)
    with CHANGES["LlamaMLP"](None):
        assert_close(compiled(x), plain(x), **CLOSE)


def test_a_replaced_class_is_not_reported_or_baked_into_a_copy():
    plain, patched = small(), small()
    bt.patch(patched)
    with CHANGES["LlamaAttention"](None):
        assert f"{LAYER}.self_attn" in bt.patch(small()).skipped
        copied = pickle.loads(pickle.dumps(patched))
    assert_close(step(copied), step(plain), **CLOSE)


def test_an_attention_function_gets_the_real_module():
    def attend(module, *args, **kwargs):
        output, module.seen = eager(module, *args, **kwargs)
        return output, None

    model, eager = small(), llama.eager_attention_forward
    bt.patch(model)
    with mock.patch.object(llama, "eager_attention_forward", attend):
        step(model)
    assert model.model.layers[0].self_attn.seen.shape == (2, 4, 12, 12)


def test_hooks_see_the_usual_arguments():
    seen = []
    for patch in bt.patch, id:
        model = small(use_cache=False)
        patch(model)
        for part in model.model, model.model.layers[0].self_attn:
            part.register_forward_pre_hook(lambda *call: seen.append({*call[2]}), with_kwargs=True)
        step(model)
    assert seen[:2] == seen[2:]


def test_trainable_rotary_tables():
    found = []
    for patch in bt.patch, id:
        model = small()
        made = model.model.rotary_emb(torch.ones(()), torch.arange(12)[None])
        tables = tuple(table.clone().requires_grad_() for table in made)
        model.model.rotary_emb.register_forward_hook(lambda *_, tables=tables: tables)
        patch(model)
        found.append([step(model), [table.grad for table in tables]])
    assert_close(*found, **CLOSE)


@pytest.mark.parametrize("name", ["gelu", "gelu_pytorch_tanh"])
def test_the_function_that_an_activation_holds(name, calls):
    models = [small(hidden_act=name) for _ in range(2)]
    bt.patch(models[0])
    assert_close(*map(step, models), **CLOSE)
    assert calls["gated_mlp"]
    for model in models:
        model.model.layers[0].mlp.act_fn.act = torch.tanh
    assert_close(*map(step, models), **CLOSE)


@pytest.mark.filterwarnings("ignore:patch. nothing")
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    "norm, owner, name",
    [
        (nn.LayerNorm(5), nn.LayerNorm, "forward"),
        (nn.LayerNorm(5), F, "layer_norm"),
        (nn.LayerNorm(5), torch, "layer_norm"),
        (nn.RMSNorm(5), F, "rms_norm"),
        (nn.GroupNorm(2, 6), F, "group_norm"),
        (nn.BatchNorm1d(6), F, "batch_norm"),
        (nn.BatchNorm1d(6), nn.BatchNorm1d, "forward"),
        (nn.InstanceNorm1d(6), F, "instance_norm"),
        (nn.InstanceNorm1d(6), nn.InstanceNorm1d, "_apply_instance_norm"),
        (nn.LocalResponseNorm(3), F, "local_response_norm"),
    ],
)
def test_a_changed_norm_of_torch(norm, owner, name, when):
    plain, patched, x = copy.deepcopy(norm), copy.deepcopy(norm), torch.randn(3, 6, 5)
    if when == "after":
        bt.patch(patched)
    with replacing(owner, name)(None):
        bt.patch(patched)
        assert_close(patched(x), plain(x), **CLOSE)


def test_tracers_and_other_tensors_get_the_plain_code():
    norm, x = nn.LayerNorm(4), torch.randn(3, 4)
    bt.patch(norm)
    expected = F.layer_norm(x, [4])
    assert_close(torch.jit.trace(norm, torch.ones(3, 4))(x), expected)
    assert_close(torch.fx.symbolic_trace(nn.Sequential(norm))(x), expected)
    nested = torch.nested.nested_tensor([x[:1], x[1:]], layout=torch.jagged)
    assert_close(norm(nested).values(), expected)


def test_an_old_transformers_is_refused_before_any_change(monkeypatch):
    model = nn.Sequential(nn.LayerNorm(4), small())
    classes = [type(module) for module in model.modules()]
    monkeypatch.setattr(sys.modules[transformers.__name__], "__version__", "4.57.1")
    with pytest.raises(bc.BaracudaError, match=r"transformers 4\.57\.1 .* supports transformers 5"):
        bt.patch(model)
    assert [type(module) for module in model.modules()] == classes
    assert bt.patch(model[0]) == {"": "layer_norm"}


def test_other_models_need_no_transformers():
    code = "import sys; sys.modules['transformers'] = None; import torch, baracuda_torch as bt"
    code += "; assert bt.patch(torch.nn.LayerNorm(3))"
    subprocess.run([sys.executable, "-c", code], check=True)
