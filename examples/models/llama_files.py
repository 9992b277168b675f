"""Reads a Llama-family model from a Hugging Face folder or from a GGUF file."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.progress import track

import baracuda_core as bc
from baracuda_core import formats
from baracuda_core.text import Tokenizer
from models.command import supported
from models.frameworks import Core
from models.llama import Config, Layer, Matrix, Weights, gguf_format

# Parts of a tensor's name in transformers, and in llama.cpp.
GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.layers": "blk",
    "model.norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{x}_proj": f"attn_{x}" for x in "qkv"},
    **{f"mlp.{x}_proj": f"ffn_{x}" for x in ("gate", "up", "down")},
}
ROPE_OPTIONS = ["factor", "attention_factor", "low_freq_factor", "high_freq_factor"]
ROPE_OPTIONS += ["beta_fast", "beta_slow", "truncate"]


def transformers_config(c: Mapping[str, Any]) -> Config:
    supported("the architecture", c.get("model_type"), "llama", "mistral", "qwen2")
    supported("the activation", c.get("hidden_act", "silu"), "silu")
    supported("use_sliding_window", c.get("use_sliding_window", False), False)
    given = c.get("rope_parameters") or c.get("rope_scaling") or {}
    scaling = given.get("rope_type", given.get("type", "default"))
    supported("the RoPE scaling", scaling, "default", "linear", "llama3", "yarn")
    supported("partial_rotary_factor", {**c, **given}.get("partial_rotary_factor") or 1, 1)
    context, heads = c["max_position_embeddings"], c["num_attention_heads"]
    rope = {"base": given.get("rope_theta", c.get("rope_theta", 1e4))}
    if scaling != "default":
        original = given.get("original_max_position_embeddings", context)
        rope |= {name: given[name] for name in ROPE_OPTIONS if given.get(name) is not None}
        rope |= {"scaling": scaling, "original_length": original}
    sizes = c.get("num_key_value_heads") or heads, c.get("head_dim") or c["hidden_size"] // heads
    window = (c["model_type"] == "mistral" and c.get("sliding_window")) or 0
    eps = c.get("rms_norm_eps", 1e-6)
    shape = c["num_hidden_layers"], heads, *sizes, c["vocab_size"], context
    return Config(*shape, eps, rope, window=window - 1)


def gguf_config(file: formats.Checkpoint) -> Config:
    if not (name := file.metadata.get("general.architecture")):
        raise bc.FormatError(f"{file.path}: it has no config.json, and is no GGUF model")
    supported("the architecture", name, "llama", "qwen2")
    c = {key.removeprefix(f"{name}."): value for key, value in file.metadata.items()}
    supported("the expert count", c.get("expert_count", 0), 0)
    scaling = c.get("rope.scaling.type", "none")
    supported("the RoPE scaling", scaling, "none", "linear", "yarn")
    context, heads = c["context_length"], c["attention.head_count"]
    rope = {"base": c.get("rope.freq_base", 1e4)}
    if scaling != "none":
        original = c.get("rope.scaling.original_context_length", context)
        rope |= {
            "scaling": scaling,
            "factor": c["rope.scaling.factor"],
            "original_length": original,
        }
    if "rope_freqs.weight" in file:  # Llama 3.1's scaling, as a divisor for each pair
        divisors = bc.asarray(file["rope_freqs.weight"]).numpy().tolist()
        rope |= {"scaling": "longrope", "original_length": context}
        rope |= {"short_factor": divisors, "long_factor": divisors}
    size = c.get("attention.key_length", c["embedding_length"] // heads)
    supported("the RoPE dimension", c.get("rope.dimension_count", size), size)
    kv_heads, vocabulary = (
        c.get("attention.head_count_kv", heads),
        file["token_embd.weight"].shape[0],
    )
    shape = c["block_count"], heads, kv_heads, size, vocabulary, context
    return Config(*shape, c["attention.layer_norm_rms_epsilon"], rope, name == "llama")


def load_weights(f: Core, config: Config, tensors: Mapping[str, Any], dtype: str) -> Weights:
    """From tensors under either set of names. Quantised matrices stay packed."""
    unused = {}
    for name in tensors:
        short = name
        for theirs, ours in GGUF_NAMES.items():
            short = short.replace(theirs, ours)
        if not short.endswith(("inv_freq", "rope_freqs.weight")):
            unused[short] = name

    def take(name: str) -> Any:
        if name not in unused:
            raise bc.FormatError(f"the model has no tensor {name}")
        x = tensors[unused.pop(name)]
        if isinstance(x, bc.QuantTensor):
            return x.to(f.device)
        return bc.asarray(x, dtype, device=f.device)

    def stacked(matrices: list[Matrix]) -> list[Matrix]:
        if format := gguf_format(*matrices):
            return [bc.QuantTensor(bc.ops.cat([w.data for w in matrices]), format)]
        return matrices if isinstance(matrices[0], bc.QuantTensor) else [bc.ops.cat(matrices)]

    def layer(n: int) -> Layer:
        qkv = [take(f"blk.{n}.attn_{x}.weight") for x in "qkv"]
        alike = groupby(qkv, lambda w: getattr(w, "format", None))
        qkv = [f.tensor(w) for _, group in alike for w in stacked(list(group))]
        biases = [take(name) for x in "qkv" if (name := f"blk.{n}.attn_{x}.bias") in unused]
        names = "attn_norm", "attn_output", "ffn_norm", "ffn_gate", "ffn_up", "ffn_down"
        norm, *rest = (f.tensor(take(f"blk.{n}.{name}.weight")) for name in names)
        return Layer(norm, qkv, f.tensor(bc.ops.cat(biases)) if biases else None, *rest)

    layers = [*map(layer, track(range(config.layers), "Loading", console=Console(stderr=True)))]
    embedding, norm = (f.tensor(take(f"{name}.weight")) for name in ("token_embd", "output_norm"))
    head = f.tensor(take("output.weight")) if "output.weight" in unused else embedding
    if unused:
        raise bc.UnsupportedError(f"the architecture is not Llama's: it has {min(unused.values())}")
    return Weights(embedding, layers, norm, head)


class LlamaFiles:
    """Has the configuration and the tokenizer before any weights are read."""

    def __init__(self, model: str) -> None:
        self.model, path = model, formats.fetch(model, weights=False)
        folder = path.parent if path.suffix == ".safetensors" else path
        self._gguf = None if (folder / "config.json").exists() else formats.open(path)
        try:
            if self._gguf is None:
                self.config = transformers_config(formats.read_json(folder / "config.json"))
                self.tokenizer = Tokenizer.from_folder(folder)
            else:
                self.config = gguf_config(self._gguf)
                self.tokenizer = Tokenizer.from_gguf(self._gguf.metadata)
        except KeyError as error:
            raise bc.FormatError(f"{model}: its configuration lacks {error}") from None

    def weights(self, framework: Core, dtype: str) -> Weights:
        tensors = self._gguf or formats.open(formats.fetch(self.model))
        return load_weights(framework, self.config, tensors, dtype)
