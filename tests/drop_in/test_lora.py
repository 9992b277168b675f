"""PEFT's and bitsandbytes' layers, patched, against their own code."""

import copy
import pickle

import pytest
import torch
import transformers
from accelerate.state import AcceleratorState
from torch.testing import assert_close

import baracuda_torch as bt
from baracuda_torch.patching import lora
from references.networks import decoder, distance, loss_and_gradients, text

peft, bnb = pytest.importorskip("peft"), pytest.importorskip("bitsandbytes")
pytestmark = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
CLOSE = {"rtol": 1e-4, "atol": 2e-5}
SIZES = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 128, "use_cache": False}
LAYER = "base_model.model.model.layers.0"
WEIGHTS = {
    "dense": None,
    "nf4": {"compress_statistics": False},
    "nested": {"compress_statistics": True},
    "stored as bfloat16": {"quant_storage": torch.bfloat16},
}


def base(device, weights="dense", dtype=torch.float32, family="Llama", **options):
    model = decoder(family, **SIZES, initializer_range=0.1).to(dtype)
    if WEIGHTS[weights] is not None:
        options = {"compute_dtype": dtype, "quant_type": "nf4", **WEIGHTS[weights], **options}
        for name, dense in list(model.model.named_modules()):
            if isinstance(dense, torch.nn.Linear):
                sizes = dense.in_features, dense.out_features, dense.bias is not None
                model.model.set_submodule(name, layer := bnb.nn.Linear4bit(*sizes, **options))
                layer.load_state_dict(dense.state_dict())
        model.is_loaded_in_4bit = True
    return model.to(device)


def config(**options):
    usual = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear", "init_lora_weights": False}
    return peft.LoraConfig(**{**usual, **options}, task_type="CAUSAL_LM")


def adapted(model, **options):
    torch.manual_seed(1)
    return peft.get_peft_model(model, config(**options)).train()


def pair(device, *args, first=False, adapter=(), **options):
    """Patched and plain."""
    models = [base(device, *args, **options) for _ in "ab"]
    if first:
        bt.patch(models[0])
    models = [adapted(model, **dict(adapter)) for model in models]
    if not first:
        bt.patch(models[0])
    return models


def step(model, **options):
    torch.manual_seed(2)
    ids = text(model.device)
    found = loss_and_gradients(model, input_ids=ids, labels=ids, **options)
    return {name: x for name, x in found.items() if x is not None}


def their_products(model):
    """How many products of a step's linear layers are PyTorch's or bitsandbytes'."""
    ids = text(model.device)
    loss = model(input_ids=ids, labels=ids).loss
    seen, nodes = set(), [loss.grad_fn]
    while nodes:
        nodes += {x for x, _ in nodes.pop().next_functions if x and x not in seen}
        seen.update(nodes)
    return sum(x.name().startswith(("Mm", "Addmm", "MatMul4Bit")) for x in seen)


@pytest.mark.parametrize(
    ("weights", "first"), [*((name, False) for name in WEIGHTS), ("dense", True), ("nested", True)]
)
def test_a_step(weights, first, device):
    models = pair(device, weights, first=first, family="Qwen2")
    assert_close(*map(step, models), **CLOSE)
    # The patch sees no reason to take a plain o_proj, so one that is adapted later stays PEFT's.
    assert their_products(models[0]) <= 3 * first and their_products(models[1]) == 19


@pytest.mark.parametrize("weights", ["dense", "nested"])
def test_an_mlp_and_projections_are_one_op_each(weights, device, calls):
    layer = adapted(base(device, weights, family="Qwen2")).get_submodule(LAYER)
    x, mlp = torch.randn(2, 5, 64, device=device, requires_grad=True), layer.mlp
    qkv = [layer.self_attn.get_submodule(f"{name}_proj") for name in "qkv"]
    ours = lora.mlp(x, mlp.gate_proj, mlp.up_proj, mlp.down_proj, "silu"), *lora.projections(x, qkv)
    found = []
    for results in ours, (mlp(x), *(each(x) for each in qkv)):
        total = sum(y.sin().sum() for y in results)
        leaves = [x, *(p for each in (mlp, *qkv) for p in each.parameters() if p.requires_grad)]
        found.append([results, torch.autograd.grad(total, leaves)])
    assert_close(*found, **CLOSE)
    assert calls["lora_mlp"] == calls["lora_qkv"] == 1


@pytest.mark.parametrize(
    "adapter",
    [
        {"use_rslora": True, "rank_pattern": {"k_proj": 2}, "alpha_pattern": {"up_proj": 1}},
        {"target_modules": ["q_proj", "v_proj", "o_proj", "down_proj"]},
        {"modules_to_save": ["lm_head"]},
    ],
    ids=["scales", "some layers", "a trained head"],
)
def test_adapters_that_fuse(adapter, device):
    models = pair(device, adapter=adapter)
    assert_close(*map(step, models), **CLOSE)
    assert their_products(models[0]) == 0


@pytest.mark.parametrize("weights", ["dense", "nested"])
@pytest.mark.parametrize("mode", ["bfloat16", "autocast", "both", "float32 norms"])
def test_float32_adapters_with_bfloat16_products(mode, weights, device):
    dtype = torch.bfloat16 if mode in ("bfloat16", "both") else torch.float32
    models = pair(device, weights, dtype, compute_dtype=torch.bfloat16)
    x = torch.randn(2, 3, 64, device=device, dtype=dtype)
    casts = mode in ("autocast", "both")
    with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=casts):
        found, expected = map(step, models)
        for name in "mlp", "self_attn.o_proj":
            ours, theirs = (model.get_submodule(f"{LAYER}.{name}")(x) for model in models)
            assert ours.dtype == theirs.dtype
        assert their_products(models[0]) == 0
    assert all(x.dtype == torch.float32 for x in found.values())
    assert distance(found, expected) < 8e-2


def second_adapter(model):
    torch.manual_seed(3)
    model.add_adapter("second", config(r=2))


def switched(model):
    second_adapter(model)
    model.set_adapter("second")


def both_active(model):
    second_adapter(model)
    model.base_model.set_adapter(["default", "second"])


def hooked(part):
    def change(model):
        for name in "mlp.up_proj", "self_attn.k_proj", "self_attn.o_proj":
            module = model.get_submodule(f"{LAYER}.{name}{part}")
            module.register_forward_hook(lambda _, __, y: y * 2)

    return change


CHANGES = {
    "switched": switched,
    "both active": both_active,
    "merged": lambda model: model.merge_adapter(),
    "disabled": lambda model: model.base_model.disable_adapter_layers(),
    "merged and disabled": lambda m: (m.merge_adapter(), m.base_model.disable_adapter_layers()),
    "rescaled": lambda m: m.get_submodule(f"{LAYER}.mlp.up_proj").scale_layer(3),
    **{f"hook on layer{part}": hooked(part) for part in ("", ".base_layer")},
    **{f"hook on {part}": hooked(f".lora_{part}.default") for part in ("A", "B", "dropout")},
}


@pytest.mark.filterwarnings("ignore:.*erge lora module to 4-bit")
@pytest.mark.parametrize(
    ("change", "weights"),
    [
        *((x, "dense") for x in CHANGES),
        ("merged", "nf4"),
        ("hook on layer.base_layer", "nf4"),
    ],
)
def test_a_later_change(change, weights, device):
    models = pair(device, weights)
    for model in models:
        step(model)
        CHANGES[change](model)
        model.get_input_embeddings().requires_grad_()
    assert_close(*map(step, models), **CLOSE)


@pytest.mark.filterwarnings("ignore:.*lora_bias")
@pytest.mark.parametrize("variant", ["use_dora", "lora_bias"])
def test_variants_run_their_own_code(variant, device, calls):
    assert_close(*map(step, pair(device, adapter={variant: True})), **CLOSE)
    assert not any(calls[name] for name in ("lora_linear", "lora_mlp", "lora_qkv"))


def test_the_report(device):
    report = bt.patch(adapted(base(device, "nf4"), target_modules=["o_proj"]))
    assert report[f"{LAYER}.self_attn.o_proj"] == "lora_linear"
    assert report[f"{LAYER}.mlp.up_proj"] == "nf4_matmul"
    skipped = bt.patch(adapted(base(device), use_dora=True)).skipped
    assert "DoRA" in skipped[f"{LAYER}.mlp.up_proj"]


def test_fp4_runs_its_own_code(device, calls):
    assert_close(*map(step, pair(device, "nf4", quant_type="fp4")), **CLOSE)
    assert not calls["lora_mlp"]


def test_a_mixed_batch(device):
    models, names = pair(device), ["__base__", "default"]
    found = (m.eval()(input_ids=text(device), adapter_names=names).logits for m in models)
    assert_close(*found, **CLOSE)


@pytest.mark.parametrize("weights", ["nf4", "nested"])
def test_a_4_bit_layer_with_no_adapter(weights, device, calls):
    layers = [base(device, weights, family="Qwen2").model.layers[0].self_attn.k_proj for _ in "ab"]
    assert bt.patch(layers[0]) == {"": "nf4_matmul"}
    x, found = torch.randn(2, 5, 64, device=device, requires_grad=True), []
    for layer in layers:
        y = layer(x)
        found.append([y, torch.autograd.grad(y.sin().sum(), x)])
    assert_close(*found, **CLOSE)
    assert calls["nf4_matmul"] == 1


def test_dropout(device, calls):
    """With identities for adapters, what they add is the dropped input."""
    options = {"lora_dropout": 0.25, "r": 64, "lora_alpha": 64}
    layer = pair(device, adapter=options)[0].get_submodule(f"{LAYER}.self_attn.o_proj")
    for part in layer.lora_A.default, layer.lora_B.default:
        torch.nn.init.eye_(part.weight)
    x = torch.ones(256, 64, device=device)
    added = layer(x) - layer.base_layer(x)
    assert_close(added, (added > 0.5) / 0.75, **CLOSE)
    assert float((added.detach() < 0.5).float().mean()) == pytest.approx(0.25, abs=0.02)
    assert_close(layer.eval()(x), layer.base_layer(x) + x, **CLOSE)
    assert calls["lora_linear"] == 2


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_draws_the_same_masks(reentrant, device):
    model = pair(device, "nested", adapter={"lora_dropout": 0.25})[0]
    expected = copy.deepcopy(step(model))
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    model.enable_input_require_grads()
    assert_close(step(model), expected, **CLOSE)


def test_plain_layers_are_left(device):
    mlp, x = base(device).model.layers[0].mlp, torch.randn(1, 2, 64, device=device)
    assert lora.mlp(x, mlp.gate_proj, mlp.up_proj, mlp.down_proj, "silu") is None


def test_a_pickled_layer(device, calls):
    layers = [model.get_submodule(f"{LAYER}.mlp.up_proj") for model in pair(device)]
    x = torch.randn(3, 64, device=device)
    assert_close(pickle.loads(pickle.dumps(layers[0]))(x), layers[1](x), **CLOSE)
    assert calls["lora_linear"] == 1


@pytest.mark.parametrize(("weights", "first"), [("dense", True), ("nested", False)])
def test_compiled(weights, first, device):
    patched, plain = pair(device, weights, first=first)
    torch.compiler.reset()
    patched.get_base_model().compile(backend="aot_eager", fullgraph=True)
    assert_close(step(patched), step(plain), **CLOSE)


@pytest.mark.parametrize("weights", ["dense", "nested"])
def test_trainer(weights, device, calls, tmp_path):
    options = {"use_cpu": device == "cpu", "report_to": [], "save_strategy": "no", "optim": "sgd"}
    options.update(max_steps=2, learning_rate=0.1, per_device_train_batch_size=2)
    options.update(gradient_checkpointing=True)
    data, found = [{"input_ids": ids, "labels": ids} for ids in text(shape=(4, 12))], []
    try:
        for model in pair(device, weights):
            arguments = transformers.TrainingArguments(tmp_path, **options)
            loss = transformers.Trainer(model, arguments, train_dataset=data).train().training_loss
            found.append([loss, [p for p in model.parameters() if p.requires_grad]])
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    assert_close(*found, **CLOSE)
    assert calls["linear_cross_entropy"] == 2
