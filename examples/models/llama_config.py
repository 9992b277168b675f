"""A Llama-family model's configuration, as transformers and llama.cpp write it."""

import math
from collections.abc import Mapping
from typing import Any

import baracuda_core as bc
from baracuda_core import formats
from models.generation_config import GENERATION_KEYS
from models.llama import Config
from models.settings import Settings, refuse_rest_of_config

QKV = "attn_q", "attn_k", "attn_v"
MLP = "ffn_gate", "ffn_up", "ffn_down"
# transformers' values for keys that are absent. Null is another matter: no sharing, or no window.
DEFAULTS = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 131072, "num_key_value_heads": 8},
    "qwen2": {"max_position_embeddings": 32768, "num_key_value_heads": 32},
}
DEFAULTS["mistral"] |= {"sliding_window": 4096}
DEFAULTS["qwen2"] |= {"sliding_window": 4096}


def stretched(context: int, rope: dict[str, Any]) -> int:
    """Users switch these scalings on, and leave the model's length as it was."""
    if rope.get("scaling") not in ("linear", "yarn"):
        return context
    return max(context, int(rope["factor"] * rope.get("original_length", context)))


def yarn_amplitude(factor: float, slope: float = 1.0) -> float:
    return 1 + 0.1 * slope * math.log(max(factor, 1))


def transformers_rope(c: Settings, context: int) -> dict[str, Any]:
    old, new = c.section("rope_scaling"), c.section("rope_parameters")
    given = old if old.values else new
    base = given.positive("rope_theta", float, c.positive("rope_theta", float, 1e4))
    if old.values:  # transformers then drops rope_parameters whole
        kept = {"rope_theta": base, "rope_type": "default"}
        if any(v not in (old.values.get(k), kept.get(k)) for k, v in new.values.items()):
            raise c.invalid("rope_parameters", "rope_scaling disagrees; join them into one")
    kinds = "default", "linear", "llama3", "yarn"
    key = "rope_type" if "rope_type" in given.values else "type"
    scaling = given.only(key, *kinds, what="the RoPE scaling")
    given.only("type", scaling)
    for settings in (c, given):
        settings.only("partial_rotary_factor", 1)
    original = given.positive("original_max_position_embeddings", int, context)
    original = c.positive("original_max_position_embeddings", int, original)
    rope = {"base": base}
    if scaling == "default":
        if given.get("factor", float, 1) != 1:
            raise given.invalid("factor", "it needs a rope_type that scales")
    elif scaling == "linear":
        rope |= {"scaling": scaling, "factor": given.positive("factor", float)}
    elif scaling == "llama3":
        names = "factor", "low_freq_factor", "high_freq_factor"
        rope |= {name: given.positive(name, float) for name in names}
        rope |= {"scaling": scaling, "original_length": original}
    else:
        if "factor" not in given.values:  # null asks for the ratio of the lengths
            given.get("factor", float)
        factor = given.positive("factor", float, context / original)
        over, under = (given.get(name, float, 0) for name in ("mscale", "mscale_all_dim"))
        over, under = (over, under) if over and under else (1, 0)
        amplitude = yarn_amplitude(factor, over) / yarn_amplitude(factor, under)
        rope |= {"scaling": scaling, "original_length": original, "factor": factor}
        rope["attention_factor"] = given.get("attention_factor", float, amplitude)
        rope["truncate"] = given.get("truncate", bool, "truncate" not in given.values)
        rope |= {n: x for n in ("beta_fast", "beta_slow") if (x := given.get(n, float, 0))}
        given.only("extrapolation_factor", 1)
        given.only("attn_factor", 1)
    given.refuse_rest("finetuned")
    return rope


def transformers_windows(c: Settings, family: str, layers: int, context: int) -> tuple[int, ...]:
    width = c.get("sliding_window", int, 0)
    if family == "qwen2":
        width *= c.get("use_sliding_window", bool, False)
    elif family == "mistral":
        c.only("use_sliding_window", bool(width))
    elif c.only("use_sliding_window", None, False) is None and 0 < width < context:
        raise c.unsupported("sliding_window")  # transformers' cache follows it, and its masks don't
    else:
        width = 0
    first = c.get("max_window_layers", int, 28) * (family == "qwen2")
    usual = [f"{'sliding' if width and n >= first else 'full'}_attention" for n in range(layers)]
    kinds = c.get("layer_types", list, usual)
    known = ["full_attention", *["sliding_attention"] * (width > 0)]
    if len(kinds) != layers or any(kind not in known for kind in kinds):
        key = "layer_types" if kinds is not usual else "sliding_window"
        raise c.invalid(key, f"the model has {layers} layers, which can have {' or '.join(known)}")
    return tuple(width - 1 if kind == "sliding_attention" else -1 for kind in kinds)


def transformers_config(values: Mapping[str, Any], source: str = "config.json") -> Config:
    c = Settings(values, source)
    c.get("model_type", str)
    family = c.only("model_type", *DEFAULTS, what="the architecture")
    c.values = {**DEFAULTS[family], **values}
    c.only("hidden_act", "silu", "swish")
    c.only("is_causal", True)
    layers, width, inner, heads, vocabulary, context = (
        c.positive(name)
        for name in (
            *("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads"),
            *("vocab_size", "max_position_embeddings"),
        )
    )
    rope = transformers_rope(c, context)
    context = stretched(context, rope)
    biased = [*QKV] if family == "qwen2" else []
    if family == "llama":
        biased += [*QKV, "attn_output"] * c.get("attention_bias", bool, False)
        biased += MLP * c.get("mlp_bias", bool, False)
    config = Config(
        layers=layers,
        width=width,
        inner=inner,
        heads=heads,
        kv_heads=c.positive("num_key_value_heads", int, heads),
        head_size=c.positive("head_dim", int, width // heads),
        vocabulary=vocabulary,
        context=context,
        eps=c.get("rms_norm_eps", float, 1e-6),
        rope=rope,
        windows=transformers_windows(c, family, layers, context),
        biased=frozenset(biased),
        tied=c.get("tie_word_embeddings", bool, False),
    )
    # The other families fix their biases, and a tensor that disagrees is refused as it is loaded.
    refuse_rest_of_config(c, *GENERATION_KEYS, "attention_bias", "mlp_bias", "num_logits_to_keep")
    return config


def gguf_rope(c: Settings, file: formats.Checkpoint, context: int) -> dict[str, Any]:
    # As in llama.cpp, a factor with no type is linear, and a factor of 0 is none.
    scaling = c.only("rope.scaling.type", "linear", "none", "yarn", what="the RoPE scaling")
    factor = c.get("rope.scaling.factor", float, c.get("rope.scale_linear", float, 0))
    factor = 1.0 if scaling == "none" else factor or 1.0
    original = c.get("rope.scaling.original_context_length", int, 0) or context
    amplitude = c.get("rope.scaling.attn_factor", float, 1.0)
    rope = {"base": c.positive("rope.freq_base", float, 1e4), "attention_factor": amplitude}
    rope |= {"scaling": "linear", "factor": factor, "original_length": original}
    if scaling == "yarn":
        c.only("rope.scaling.yarn_ext_factor", 1)
        rope |= {"scaling": "yarn", "attention_factor": amplitude * yarn_amplitude(factor)}
        for name, kind in ("beta_fast", float), ("beta_slow", float), ("truncate", bool):
            if (value := c.get(f"rope.scaling.yarn_{name}", kind, None)) is not None:
                rope[name] = value
    if "rope_freqs.weight" in file:  # Llama 3.1's scaling, as a divisor for each pair
        if scaling == "yarn":
            raise bc.UnsupportedError(f"{file.path}: rope_freqs.weight with YaRN is not supported")
        divisors = [factor * x for x in bc.asarray(file["rope_freqs.weight"]).numpy().tolist()]
        rope |= {"scaling": "longrope", "short_factor": divisors, "long_factor": divisors}
    return rope


def gguf_config(file: formats.Checkpoint) -> Config:
    whole, shapes = Settings(file.metadata, file.path), file.shapes
    if not whole.get("general.architecture", str, None):
        raise bc.FormatError(f"{file.path}: it has no config.json, and is no GGUF model")
    family = whole.only("general.architecture", "llama", "qwen2", what="the architecture")
    whole.only("general.type", "model")
    # Outside the architecture's keys, these alone change what llama.cpp computes.
    whole.refuse_rest(among=r"(adapter|prism)\..*")
    prefix = f"{family}."
    own = {k.removeprefix(prefix): v for k, v in file.metadata.items() if k.startswith(prefix)}
    c = Settings(own, file.path)
    layers, width, inner, heads, context = (
        c.positive(name)
        for name in (
            *("block_count", "embedding_length", "feed_forward_length"),
            *("attention.head_count", "context_length"),
        )
    )
    size, rope = (
        c.positive("attention.key_length", int, width // heads),
        gguf_rope(c, file, context),
    )
    context = stretched(context, rope)
    c.only("attention.value_length", size)
    c.only("rope.dimension_count", size)
    c.only("attention.causal", True)
    c.only("tensor_data_layout", "reference", "Meta AI original pth")
    if 0 < c.get("attention.sliding_window", int, 0) < context:
        raise c.unsupported("attention.sliding_window")
    if "token_embd.weight" not in shapes:
        raise bc.FormatError(f"{file.path}: the model has no tensor token_embd.weight")
    # No key tells of biases or of tying: the file has the tensors, or it does not.
    biased = {name.split(".")[-2] for name in shapes if name.endswith(".bias")}
    if family == "qwen2" or biased.intersection(QKV):
        biased.update(QKV)
    config = Config(
        layers=layers,
        width=width,
        inner=inner,
        heads=heads,
        kv_heads=c.positive("attention.head_count_kv", int, heads),
        head_size=size,
        vocabulary=shapes["token_embd.weight"][0],
        context=context,
        eps=c.get("attention.layer_norm_rms_epsilon", float),
        rope=rope,
        windows=(-1,) * layers,
        biased=frozenset(biased),
        tied="output.weight" not in shapes,
        interleaved=family == "llama",
    )
    c.refuse_rest("vocab_size", "rope.scaling.finetuned", "attention.layer_norm_epsilon")
    return config
