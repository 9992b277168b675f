"""Each setting of a Llama's files gives transformers' logits, or is refused by name."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import baracuda_core as bc
from models.decoding import Sampling, check_prompts, start
from models.frameworks import Core
from models.llama import forward
from models.llama_files import LlamaFiles
from references.models import small_model, write_gguf

PROMPT = list(range(5, 45))
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ABSENT = object()


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in ("llama", "mistral", "qwen2")}
    for kind, folder in folders.items():
        small_model(folder, kind)
    return folders


@pytest.fixture
def edited(originals, tmp_path):
    def edit(kind="llama", tensors=lambda found: found, **changes):
        shutil.copytree(originals[kind], tmp_path, dirs_exist_ok=True)
        config = json.loads((tmp_path / "config.json").read_text()) | changes
        config = {key: value for key, value in config.items() if value is not ABSENT}
        (tmp_path / "config.json").write_text(json.dumps(config))
        weights = tensors(load_file(originals[kind] / "model.safetensors"))
        save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
        return tmp_path

    return edit


def theirs(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)


def logits(path):
    f, files = Core("cpu"), LlamaFiles(str(path))
    check_prompts(files.config, [PROMPT])
    weights = files.weights(f, "float32")
    cache, batch, _ = start(f, files.config, weights, [PROMPT], [len(PROMPT)])
    return forward(f.ops, files.config, weights, cache, batch._replace(wanted=None)).numpy()


def assert_agrees(path, model):
    np.testing.assert_allclose(logits(path), model(torch.tensor([PROMPT])).logits[0], atol=1e-4)


def old_rope(scaling, **others):
    return {"rope_parameters": ABSENT, "rope_scaling": scaling, **others}


def without(*parts):
    return lambda found: {k: x for k, x in found.items() if not any(part in k for part in parts)}


def adding(name, x):
    return lambda found: found | {name: x}


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", old_rope({"type": "linear", "factor": 2}, rope_theta=500)),
        ("llama", old_rope({"type": "linear", "factor": 2.0}, max_position_embeddings=32)),
        ("llama", old_rope(YARN, max_position_embeddings=32)),
        ("llama", old_rope(YARN | {"mscale": 2.0, "mscale_all_dim": 0.5})),
        ("llama", old_rope(YARN | {"mscale": 2.0, "finetuned": True})),
        ("llama", old_rope(YARN | {"attention_factor": 0.8, "beta_fast": 2, "truncate": False})),
        ("llama", old_rope(YARN | {"factor": None})),
        ("llama", old_rope(YARN, original_max_position_embeddings=64)),
        ("llama", old_rope(LLAMA3, rope_theta=5e5)),
        ("llama", {"rope_scaling": YARN}),
        ("llama", {"hidden_act": "swish", "unsloth_version": "1", "pretraining_tp": 2}),
        ("llama", {"sliding_window": 4096}),
        ("llama", {"tie_word_embeddings": True}),
        ("llama", {"tie_word_embeddings": True, "tensors": without("embed_tokens")}),
        ("llama", {"tensors": adding("model.layers.0.mlp.up_proj.bias", torch.zeros(192))}),
        ("mistral", {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}),
        ("mistral", {"sliding_window": None}),
        ("qwen2", {"sliding_window": 7, "max_window_layers": 0, "layer_types": ABSENT}),
    ],
)
def test_a_config_means_what_it_does_to_transformers(edited, kind, changes):
    folder = edited(kind, **changes)
    assert_agrees(folder, theirs(folder))


def test_a_model_saved_without_its_head(edited):
    def bare(found):
        return {k.removeprefix("model."): x for k, x in without("lm_head")(found).items()}

    folder = edited(tensors=bare, tie_word_embeddings=True)
    assert_agrees(folder, theirs(folder))


def test_mistral_has_a_window_unless_told(edited):
    folder = edited("mistral", sliding_window=ABSENT)
    width = transformers.AutoConfig.from_pretrained(folder).sliding_window
    assert LlamaFiles(str(folder)).config.windows == (width - 1,) * 2


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("llama", {"is_causal": False}, "is_causal False"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act 'gelu'"),
        ("llama", {"sliding_window": 8}, "sliding_window is 8"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor 0.5"),
        ("llama", {"final_logit_softcapping": 30.0}, "final_logit_softcapping is 30"),
        ("llama", {"per_layer_config": {"0": {"head_dim": 8}}}, "per_layer_config"),
        ("llama", {"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ("llama", {"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "auto_map"),
        ("llama", {"quantization_config": {"quant_method": "fp8"}}, "quant_method 'fp8'"),
        ("llama", {"rope_parameters": {"full_attention": YARN}}, "full_attention"),
        ("llama", {"rope_parameters": YARN | {"attn_factor": 0.9}}, "attn_factor 0.9"),
        ("llama", {"rope_parameters": {"rope_theta": 1e6}, "rope_scaling": YARN}, "join them"),
        ("llama", old_rope({"type": "linear"}), "rope_scaling lacks 'factor'"),
        ("llama", old_rope({"factor": 2.0}), "factor is 2.0; it needs a rope_type"),
        ("llama", old_rope({"type": "linear", "factor": "2"}), "factor is '2'; it must be a num"),
        ("llama", {"num_attention_heads": 0}, "num_attention_heads is 0; it must be positive"),
        ("llama", {"rms_norm_eps": float("nan")}, "rms_norm_eps is nan"),
        ("llama", {"tie_word_embeddings": "false"}, "it must be true or false"),
        ("llama", {"num_key_value_heads": 4}, r"k_proj.weight has shape \(64, 128\)"),
        ("llama", {"attention_bias": True}, "no tensor blk.0.attn_q.bias"),
        ("llama", {"tensors": without("lm_head")}, "no tensor output.weight"),
        ("llama", {"tensors": adding("lm_head.bias", torch.ones(384))}, "lm_head.bias"),
        ("llama", {"tensors": adding("lm_head.weight", torch.ones(384, 128).char())}, "int8"),
        ("llama", {"tensors": adding("norm.weight", torch.ones(128))}, "one tensor twice"),
        ("qwen2", {"tensors": without("1.self_attn.k_proj.bias")}, "no tensor blk.1.attn_k.bias"),
        ("qwen2", {"tensors": without(".bias")}, "no tensor blk.0.attn_q.bias"),
        ("qwen2", {"layer_types": ["chunked_attention"] * 2}, "layer_types"),
    ],
)
def test_a_config_is_refused_by_name(edited, kind, changes, message):
    with pytest.raises(bc.BaracudaError, match=message):
        logits(edited(kind, **changes))


def test_an_adapter_beside_the_weights(edited):
    (edited() / "adapter_config.json").write_text("{}")
    with pytest.raises(bc.UnsupportedError, match=r"adapter_config\.json"):
        logits(edited())


@pytest.mark.parametrize(
    "change", [{"num_beams": 4}, {"suppress_tokens": [0]}, {"forced_eos_token_id": 0}]
)
def test_a_way_of_generating_is_refused_by_name(edited, change):
    (file := edited() / "generation_config.json").write_text(json.dumps(change))
    with pytest.raises(
        bc.UnsupportedError, match=rf"generation_config\.json: {next(iter(change))}"
    ):
        LlamaFiles(str(file.parent)).generation()


def as_gguf(folder, keys, model=None):
    """In the folder, in place of its weights."""
    model, path = model or theirs(folder), folder / "m.gguf"
    keys = {k if k.startswith(("general", "prism")) else f"llama.{k}": v for k, v in keys.items()}
    write_gguf(path, model, folder / "tokenizer.json", "gpt-2", lambda _: "F32", keys)
    (folder / "model.safetensors").unlink()
    return model


LINEAR = {"rope_type": "linear", "factor": 4.0}
GGUF_YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
GGUF_YARN |= {"rope.scaling.original_context_length": 32}


@pytest.mark.parametrize(
    ("keys", "scaling"),
    [
        ({"rope.scale_linear": 4.0}, LINEAR),
        ({"rope.scaling.factor": 4.0}, LINEAR),
        ({"rope.scaling.type": "none", "rope.scaling.factor": 4.0}, None),
        ({"rope.scaling.type": "linear", "expert_count": 0, "general.note": "x"}, None),
        ({"rope.scaling.attn_factor": 1.5}, YARN | {"factor": 1.0, "attention_factor": 1.5}),
        (GGUF_YARN, YARN),
        (GGUF_YARN | {"rope.scaling.yarn_beta_fast": 2.0}, YARN | {"beta_fast": 2.0}),
        (
            GGUF_YARN | {"rope.scaling.attn_factor": 0.5},
            YARN | {"attention_factor": 0.5 * (1 + 0.1 * np.log(4))},
        ),
    ],
)
def test_gguf_rope(edited, keys, scaling):
    folder = edited(**old_rope(scaling))
    assert_agrees(folder, as_gguf(folder, keys))


def test_gguf_divisors_with_a_linear_factor(edited):
    folder = edited(**old_rope(LLAMA3))
    model = as_gguf(folder, {"rope.scale_linear": 2.0})
    model.model.rotary_emb.inv_freq /= 2
    assert_agrees(folder, model)


def test_gguf_biases(tmp_path):
    model = small_model(tmp_path, attention_bias=True, mlp_bias=True, tie_word_embeddings=True)
    assert_agrees(tmp_path, as_gguf(tmp_path, {}, model))


@pytest.mark.parametrize(
    "keys",
    [
        {"expert_count": 8},
        {"attention.causal": False},
        {"attention.scale": 0.5},
        {"attention.sliding_window": 8},
        {"attention.value_length": 16},
        {"attention.head_count_kv": [2, 1]},
        {"final_logit_softcapping": 30.0},
        {"rope.dimension_count": 16},
        {"rope.scaling.yarn_attn_factor": 0.9} | GGUF_YARN,
        {"general.type": "adapter"},
        {"prism.hadamard.version": 1},
        {"general.sampling.mirostat": 2},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_a_gguf_key_is_refused_by_name(edited, keys):
    as_gguf(folder := edited(), keys)
    with pytest.raises(bc.BaracudaError, match=rf"m\.gguf: {next(iter(keys))} "):
        LlamaFiles(str(folder / "m.gguf")).generation()


def test_gguf_sampling(edited):
    given = {"temp": 0.5, "top_k": 20, "top_p": 0.75, "penalty_repeat": 1.25}
    as_gguf(folder := edited(), {f"general.sampling.{key}": x for key, x in given.items()})
    expected = Sampling(0.5, 20, 0.75, repetition_penalty=1.25, penalty_window=64)
    assert LlamaFiles(str(folder)).generation().sampling == expected
