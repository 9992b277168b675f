"""attn_implementation="baracuda" against the models' own eager attention."""

import copy
import pickle
import subprocess
import sys
from collections import Counter

import pytest
import torch
import transformers
from torch._dynamo.backends.common import aot_autograd
from torch.testing import assert_close
from transformers import masking_utils
from transformers.models.llama import modeling_llama

import baracuda_torch as bt
from baracuda_core.api.front import REDIRECTS
from baracuda_torch.patching import masks
from drop_in.architectures import build, inputs, prompts
from drop_in.test_architectures import errors
from references.networks import loss_and_gradients

OFF = dict.fromkeys(["norm", "mlp", "rope", "lora", "loss"], False)
HOSTS = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
PIECES = (5, 1, 6)


def pair(name, device="cpu", dtype=torch.float32, **options):
    kinds = "baracuda", "eager"
    return [build(name, device, dtype, attn_implementation=kind, **options) for kind in kinds]


def assert_same_step(ours, plain, batch, plain_batch=None, tolerance=2e-4):
    found = loss_and_gradients(ours, **batch)
    exact = loss_and_gradients(plain, **(plain_batch or batch))
    assert not {name: x for name, x in errors(found, exact).items() if not x < tolerance}


@pytest.fixture
def rules_only(monkeypatch):
    monkeypatch.setattr(masks.Rule, "dense", lambda *_: pytest.fail("a dense mask was made"))


@pytest.fixture
def ops():
    counts = Counter()
    REDIRECTS.append(counting := lambda name, *_: counts.update([name]) or NotImplemented)
    yield counts
    REDIRECTS.remove(counting)


def with_holes(batch):
    """A row padded on the left and within, and one that is all padding."""
    batch = {key: x[[0, 0, 1]] for key, x in batch.items()}
    batch["attention_mask"][0, [0, 1, 2, 6]] = batch["attention_mask"][1] = 0
    counts = batch["attention_mask"] * batch["attention_mask"].roll(1, 1)
    return {**batch, "labels": batch["labels"].masked_fill(counts == 0, -100)}


def packed(device, *keywords):
    """The batch, and the same with a mask that keeps its sequences apart."""
    ids = inputs("llama", device)["input_ids"][:1]
    sizes = torch.tensor(PIECES, device=device)
    positions = torch.cat([torch.arange(n, device=device) for n in PIECES])[None]
    batch = {"input_ids": ids, "labels": ids, "position_ids": positions, "use_cache": False}
    boundaries = torch.cat([sizes[:1] * 0, sizes.cumsum(0)]).int()
    named = {"cu_seq_lens": boundaries, "max_length": max(PIECES)}
    return batch, {f"{name}_{side}": named[name] for name in keywords for side in "qk"}


@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_oss", "llama4", "deepseek_v3", "bert"])
@HOSTS
def test_padding_is_a_rule(name, device, rules_only):
    assert_same_step(*pair(name, device), with_holes(inputs(name, device)))


@pytest.mark.parametrize("name", ["modernbert", "t5", "gemma3_images"])
@HOSTS
def test_windows_biases_and_overlays_are_rules(name, device, rules_only):
    assert_same_step(*pair(name, device), inputs(name, device))


@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_oss", "llama4", "deepseek_v3", "t5"])
@pytest.mark.parametrize("backend", [pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bfloat16(name, device):
    """Every expert is chosen, so that rounding changes no choice."""
    options = {"num_experts_per_tok": 4} if name in ("gpt_oss", "llama4") else {}
    options |= {"first_k_dense_replace": 2} if name == "deepseek_v3" else {}
    models, batch = pair(name, device, torch.bfloat16, **options), inputs(name, device)
    exact = loss_and_gradients(copy.deepcopy(models[1]).float(), **batch)
    ours, plain = (max(errors(loss_and_gradients(m, **batch), exact).values()) for m in models)
    assert ours < 2 * plain + 0.01


def test_a_plain_causal_batch_has_no_mask(monkeypatch):
    given, flash = [], bt.flash_attention
    monkeypatch.setattr(bt, "flash_attention", lambda *a, **k: given.append(k) or flash(*a, **k))
    pair("llama")[0](inputs("llama")["input_ids"])
    assert [(k["window"], k["mask"], k["lengths"]) for k in given] == [((-1, 0), None, None)]


@pytest.mark.parametrize(
    "name, keywords, op",
    [
        ("gpt_oss", ["cu_seq_lens", "max_length"], "varlen_attn"),
        ("mistral", ["cu_seq_lens"], "varlen_attn"),
        ("gemma2", ["cu_seq_lens"], "flex_attention"),
        ("mistral", [], "flex_attention"),
    ],
)
@HOSTS
def test_packed_sequences_equal_separate_ones(name, keywords, op, device, rules_only, ops):
    ours, plain = pair(name, device)
    batch, named = packed(device, *keywords)
    found = ours(**{**batch, "use_cache": bool(named)}, **named).logits
    exact = torch.cat([plain(ids).logits for ids in batch["input_ids"].split(PIECES, 1)], 1)
    assert_close(found, exact, rtol=1e-4, atol=1e-4)
    assert ops[op]
    for logits in found, exact:
        logits.square().mean().backward()
    gradients = ({n: p.grad for n, p in m.named_parameters()} for m in (ours, plain))
    assert max(errors(*gradients).values()) < 2e-4


def test_a_replaced_forward_keeps_its_masks():
    model = build("gemma2", attn_implementation=None)
    attention = model.model.layers[0].self_attn
    attention.forward, before = attention.forward, model.config._attn_implementation
    report = bt.patch(model, **OFF)
    assert "model.layers.0.self_attn" in report.skipped["model.layers.1.self_attn"]
    assert model.config._attn_implementation == before


def test_the_boundaries_of_text_do_not_cut_images():
    ours, plain = (model.model.vision_tower for model in pair("llava"))
    pixels, boundaries = inputs("llava")["pixel_values"], torch.tensor([0, 2, 10])
    assert_close(ours(pixels, cu_seq_lens_q=boundaries)[0], plain(pixels)[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "name, rows, cache",
    [
        ("gemma2", 2, "dynamic"),
        ("gemma2", 2, "static"),
        ("gpt_oss", 1, "dynamic"),
        ("gpt_oss", 1, "static"),
        ("llama4", 2, "dynamic"),
    ],
)
@HOSTS
def test_generation(name, rows, cache, device):
    """Past the window, with beams, and with and without padding."""
    options = {key: x[:rows] for key, x in prompts(name, device).items()}
    options |= {"max_new_tokens": 3, "min_new_tokens": 3, "num_beams": 2, "do_sample": False}
    options |= {"cache_implementation": cache, "disable_compile": True, "output_logits": True}
    ours, plain = (
        model.eval().generate(**options, return_dict_in_generate=True)
        for model in pair(name, device)
    )
    assert torch.equal(ours.sequences, plain.sequences)
    assert_close(ours.logits, plain.logits, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("capacity", [None, 16])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@HOSTS
def test_a_prompt_in_chunks_then_a_token(capacity, dtype, device, rules_only, ops):
    ours, plain = pair("gemma2", device, dtype)
    ids, config = inputs("gemma2", device)["input_ids"], ours.config
    cache = transformers.StaticCache(config, capacity) if capacity else None
    found = []
    with torch.inference_mode():
        for piece in ids.split([3, 8, 1], 1):
            output = ours(piece, None, None, cache)
            cache = output[1]
            found.append(output.logits.float())
        tolerance = 1e-4 if dtype is torch.float32 else 0.15
        assert_close(torch.cat(found, 1), plain.float()(ids).logits, rtol=0, atol=tolerance)
    assert ops["decode_attention"] == 2


@pytest.mark.parametrize("kind", ["bool", "additive"])
@HOSTS
def test_a_mask_of_the_user(kind, device):
    batch = inputs("llama", device)
    seen = torch.rand(2, 1, 12, 12, device=device) < 0.6
    seen[..., 0], seen[1, :, -1] = True, False  # the last query of a row counts for nothing
    added = torch.where(seen, 0, torch.finfo(torch.float32).min)
    mask = {"bool": seen, "additive": added}[kind]
    batches = ({**batch, "attention_mask": x} for x in (mask, added))
    assert_same_step(*pair("llama", device), *batches)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_mask_that_the_model_changes(in_place, compiled):
    def hook(module, args, kwargs):
        mask, slope = kwargs["attention_mask"], torch.arange(12) / 4
        kwargs["attention_mask"] = mask.add_(slope) if in_place else mask + slope
        return args, kwargs

    ours, plain = pair("llama")
    for model in ours, plain:
        model.model.layers[0].register_forward_pre_hook(hook, with_kwargs=True)
    if compiled:
        torch.compiler.reset()
        ours.compile(backend="eager", fullgraph=True)
    assert_same_step(ours, plain, inputs("llama"))


def test_mask_functions_of_the_user(rules_only):
    def made(model):
        return masking_utils.create_causal_mask(
            model.config,
            torch.zeros(2, 12, 1),
            batch["attention_mask"],
            None,
            or_mask_function=lambda b, h, i, j: j < prefix[b],
            and_mask_function=lambda b, h, i, j: (j == 0) | ((i - j) % 3 != 1),
        )

    batch, prefix, models = inputs("llama"), torch.tensor([4, 7]), pair("llama")
    assert_same_step(*models, *({**batch, "attention_mask": made(model)} for model in models))


@pytest.mark.parametrize("name, checkpointed", [("gpt_oss", False), ("bert", True)])
def test_one_graph_with_no_dense_mask(name, checkpointed):
    graphs = []
    backend = aot_autograd(fw_compiler=lambda graph, _: graphs.append(graph) or graph)
    ours, plain = pair(name)
    if checkpointed:
        ours.gradient_checkpointing_enable()
    else:
        ours.set_experts_implementation("baracuda")
    torch.compiler.reset()
    ours.compile(backend=backend, fullgraph=True)
    assert_same_step(ours, plain, {**with_holes(inputs(name)), "use_cache": False})
    values = [node.meta.get("val") for graph in graphs for node in graph.graph.nodes]
    assert values and not [x for x in values if torch.is_tensor(x) and x.shape[-2:] == (12, 12)]


def test_a_compiled_layer_takes_the_mask():
    ours, plain = pair("mistral")
    torch.compiler.reset()
    ours.model.layers[0].compile(backend="aot_eager", fullgraph=True)
    batch, made = {**inputs("mistral"), "use_cache": False}, []
    for model in ours, plain:
        given = model.config, torch.zeros(2, 12, 1), batch["attention_mask"], None
        made.append(masking_utils.create_sliding_window_causal_mask(*given))
    for _ in range(2):
        assert_same_step(ours, plain, *({**batch, "attention_mask": mask} for mask in made))
        for mask in made:
            mask[..., 2] -= 3


@pytest.mark.parametrize("reentrant", [False, True])
def test_dropout_is_the_same_under_checkpointing(reentrant):
    def step(rate, checkpointed=False):
        model = pair("bert")[0]
        model.bert.encoder.layer[0].attention.self.dropout.p = rate
        if checkpointed:
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        return loss_and_gradients(model, **inputs("bert"))

    assert max(errors(step(0.5, True), step(0.5)).values()) < 2e-4
    assert max(errors(step(0.5), step(0.0)).values()) > 0.05


@pytest.mark.parametrize("name", ["gpt_oss", "bart", "vit"])
def test_attention_weights_are_given(name):
    ours, plain = (model(**inputs(name), output_attentions=True) for model in pair(name))
    keys = [key for key in plain if key.endswith("attentions")]
    assert keys and all(plain[key] for key in keys)
    assert_close([ours[key] for key in keys], [plain[key] for key in keys])


def test_a_keyword_that_only_the_model_knows(monkeypatch):
    def eager(module, q, k, v, mask, scaling, dropout, **kwargs):
        return original(module, q, k, v * kwargs.get("gain", 1), mask, scaling, dropout)

    original = modeling_llama.eager_attention_forward
    monkeypatch.setattr(modeling_llama, "eager_attention_forward", eager)
    models, novel = pair("llama"), type("Novel", (modeling_llama.LlamaAttention,), {})
    for model in models:
        model.model.layers[0].self_attn.__class__ = novel
    assert_same_step(*models, {**inputs("llama"), "gain": 3.0})


def test_a_replaced_sdpa_still_runs(monkeypatch):
    model, calls, sdpa = build("llama"), [], torch.nn.functional.scaled_dot_product_attention
    assert bt.patch(model, **OFF)

    def replaced(*args, **options):
        calls.append((options["attn_mask"], options["is_causal"]))
        return sdpa(*args, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", replaced)
    model(inputs("llama")["input_ids"])
    assert calls == [(None, True)]


@pytest.mark.parametrize("first", ["", "import transformers.models.llama.modeling_llama"])
def test_either_order_of_imports(first):
    code = f"""{first}
import sys, baracuda_torch
assert ("transformers" in sys.modules) == {bool(first)}
from transformers import AutoModel, LlamaConfig
config = LlamaConfig(num_hidden_layers=0, vocab_size=8)
names = dict.fromkeys(["attn_implementation", "experts_implementation"], "baracuda")
model = AutoModel.from_config(config, **names)
assert model.config._attn_implementation == "baracuda"
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_loading_and_setting(tmp_path, ops):
    plain = build("mixtral")
    plain.save_pretrained(tmp_path)
    names = {"attn_implementation": "baracuda", "experts_implementation": "baracuda"}
    loaded = type(plain).from_pretrained(tmp_path, **names).train()
    changed = build("mixtral")
    changed.set_attn_implementation("baracuda")
    changed.set_experts_implementation("baracuda")
    for model in loaded, changed:
        assert_same_step(model, plain, inputs("mixtral"))
    assert ops["flash_attention"] == ops["moe_mlp"] == 2


def test_patch_changes_one_model_and_unpatch_restores_it(tmp_path, ops):
    model, batch = build("llava"), inputs("llava")
    config, other = model.config, type(model)(model.config)
    before = config.to_json_string()
    assert "flash_attention" in bt.patch(model, **OFF)["model.language_model.layers.0.self_attn"]
    assert model.config.text_config is model.model.language_model.config
    other(**batch)
    assert not ops
    for each in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        each.save_pretrained(tmp_path)
        assert "baracuda" not in (tmp_path / "config.json").read_text()
        ops.clear()
        each(**batch)
        bt.unpatch(each)
        each(**batch)
        assert ops["flash_attention"] == 2
    assert config.to_json_string() == before


def test_unpatch_gives_the_configuration_back_unless_it_was_edited():
    model = build("llama")
    config = model.config
    bt.patch(model, **OFF)
    bt.unpatch(model)
    assert model.config is config is model.model.layers[0].self_attn.config
    bt.patch(model, **OFF)
    model.resize_token_embeddings(config.vocab_size + 8, mean_resizing=False)
    bt.unpatch(model)
    assert model.config.vocab_size == config.vocab_size + 8
    assert model.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("chosen", ["eager", "flex_attention"])
def test_a_choice_of_the_user_stays(chosen):
    model = build("mixtral", attn_implementation=chosen)
    report = bt.patch(model, **OFF)
    assert chosen in report.skipped["model.layers.0.self_attn"]
    assert model.config._attn_implementation == chosen
    assert model.config._experts_implementation == "baracuda"


def test_a_default_of_eager_is_no_choice():
    assert "flash_attention" in bt.patch(build("gpt_oss"), **OFF)["model.layers.0.self_attn"]


def test_attention_outside_the_interface_is_reported():
    class OwnAttention(torch.nn.Module):
        pass

    model = build("llama")
    model.extra = OwnAttention()
    assert "AttentionInterface" in bt.patch(model, **OFF).skipped["extra"]
