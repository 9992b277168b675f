"""Architectures of transformers as tiny random models, each with every kind of layer it has."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers

from references.networks import WORDS, scrambled

PAD, IMAGE, IMAGE_START, IMAGE_END, VIDEO = 0, *range(WORDS - 4, WORDS)
LENGTHS = (12, 9)
CLASSES = 10


def _text(lengths=LENGTHS):
    """Padded on the right."""
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    ids = torch.randint(3, IMAGE, mask.shape).masked_fill(~mask, PAD)
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.masked_fill(~mask, -100)}


def _pixels():
    return torch.randn(len(LENGTHS), 3, 32, 32)


def _translation():
    return {**_text(), "labels": _text((5, 7))["labels"]}


def _speech():
    return {"input_features": torch.randn(2, 8, 24), "labels": _text((5, 7))["labels"]}


def _images():
    return {"pixel_values": _pixels(), "labels": torch.tensor([3, 7])}


def _captions():
    batch = {**_text(), "pixel_values": _pixels(), "return_loss": True}
    del batch["labels"]
    return batch


def _text_with_images(types=None):
    """An image of four tokens in each row; `types` names the input that marks them."""
    batch = _text()
    batch["input_ids"][:, 1:7] = torch.tensor([IMAGE_START, *[IMAGE] * 4, IMAGE_END])
    batch["labels"][:, 1:7] = -100
    marks = {types: (batch["input_ids"] == IMAGE).long()} if types else {}
    return {**batch, **marks, "pixel_values": _pixels()}


def _text_with_patches():
    return {
        **_text_with_images("mm_token_type_ids"),
        "pixel_values": torch.randn(2 * 16, 3 * 2 * 4 * 4),
        "image_grid_thw": torch.tensor([[1, 4, 4]] * 2),
    }


class Architecture(NamedTuple):
    model: str
    config: dict
    batch: Callable[[], dict] = _text

    @property
    def generates(self):
        return self.model.endswith(("CausalLM", "LMHeadModel", "Generation"))


_TOKENS = {"vocab_size": WORDS, "pad_token_id": PAD, "bos_token_id": 1, "eos_token_id": 2}
_BLOCK = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}
_ENCODER = {**_TOKENS, **_BLOCK, "max_position_embeddings": 64}
_DECODER = {**_ENCODER, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
_VISION = {**_BLOCK, "image_size": 32, "patch_size": 8}
_SEQ2SEQ = {
    **_TOKENS,
    "decoder_start_token_id": 1,
    "d_model": 32,
    "init_std": 0.2,
    **{
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 48}.items()
    },
}


def _layers(*types):
    return {"num_hidden_layers": len(types), "layer_types": list(types)}


_WINDOWS = {**_layers("sliding_attention", "full_attention"), "sliding_window": 5}
_ROUTED = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
_LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_SHARED_EXPERT = {**_ROUTED, "num_experts": 4, "shared_expert_intermediate_size": 24}
_DENSE_THEN_GROUPS = {
    **_ROUTED,
    "num_hidden_layers": 2,
    "first_k_dense_replace": 1,
    "n_routed_experts": 8,
    "n_group": 2,
    "topk_group": 1,
}
_DELTA_RULE = {
    **_layers("linear_attention", "full_attention"),
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
_GEMMA = {**_WINDOWS, "query_pre_attn_scalar": 24}
_MAMBA = {**_TOKENS, "hidden_size": 32, "num_hidden_layers": 1, "state_size": 16}
_MAMBA_HEADS = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 16, "mamba_chunk_size": 8}
_TOWERS = {"text_config": _ENCODER, "vision_config": _VISION}
_T5 = {**_TOKENS, "decoder_start_token_id": 1, "d_model": 32, "d_kv": 16, "d_ff": 48}


def _decoder(family, **options):
    return Architecture(f"{family}ForCausalLM", {**_DECODER, **options})


def _classifier(family, **config):
    config["num_labels"] = CLASSES
    return Architecture(f"{family}ForImageClassification", config, _images)


def _qwen_vl(family, **vision):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_heads": 2}
    text = {"hidden_size": 64, "num_hidden_layers": 2, "rope_parameters": rope}
    config = {
        "text_config": {**_DECODER, **text},
        "vision_config": {**sizes, "out_hidden_size": 64, "patch_size": 4, **vision},
        "image_token_id": IMAGE,
        "video_token_id": VIDEO,
        "vision_start_token_id": IMAGE_START,
        "vision_end_token_id": IMAGE_END,
    }
    return Architecture(f"{family}ForConditionalGeneration", config, _text_with_patches)


ARCHITECTURES = {
    "llama": _decoder("Llama", tie_word_embeddings=True),
    "mistral": _decoder("Mistral", sliding_window=5),
    "qwen2": _decoder("Qwen2"),
    "qwen3": _decoder("Qwen3"),
    "gemma": _decoder("Gemma"),
    "gemma2": _decoder("Gemma2", **_GEMMA, attn_logit_softcapping=5.0, final_logit_softcapping=3.0),
    "gemma3": _decoder("Gemma3", **_GEMMA),
    "phi": _decoder("Phi"),
    "phi3": _decoder("Phi3"),
    "olmo2": _decoder("Olmo2"),
    "granite": _decoder(
        "Granite",
        embedding_multiplier=3.0,
        attention_multiplier=0.125,
        residual_multiplier=0.5,
        logits_scaling=2.0,
    ),
    "glm4": _decoder("Glm4"),
    "cohere": _decoder("Cohere", use_qk_norm=True, logit_scale=0.5),
    "smollm3": _decoder("SmolLM3", num_hidden_layers=2, no_rope_layer_interval=2),
    "starcoder2": _decoder("Starcoder2", sliding_window=5),
    "gpt2": Architecture("GPT2LMHeadModel", _ENCODER),
    "gpt_neox": Architecture("GPTNeoXForCausalLM", _ENCODER),
    "falcon": Architecture("FalconForCausalLM", _ENCODER),
    "opt": Architecture("OPTForCausalLM", {**_ENCODER, "ffn_dim": 48, "init_std": 0.2}),
    # Experts
    "mixtral": _decoder("Mixtral", **_LOCAL_EXPERTS),
    "qwen2_moe": _decoder("Qwen2Moe", **_SHARED_EXPERT),
    "qwen3_moe": _decoder("Qwen3Moe", **_ROUTED, num_experts=4, norm_topk_prob=True),
    "olmoe": _decoder("Olmoe", head_dim=8, num_experts=4, num_experts_per_tok=2),
    "granite_moe": _decoder("GraniteMoe", **_LOCAL_EXPERTS, head_dim=8),
    "gpt_oss": _decoder("GptOss", **_WINDOWS, **_LOCAL_EXPERTS),
    "glm4_moe": _decoder("Glm4Moe", **_DENSE_THEN_GROUPS),
    "deepseek_v3": _decoder(
        "DeepseekV3",
        **_DENSE_THEN_GROUPS,
        num_key_value_heads=4,
        head_dim=8,
        q_lora_rank=24,
        kv_lora_rank=16,
        qk_nope_head_dim=16,
        qk_rope_head_dim=8,
        v_head_dim=16,
    ),
    "llama4": _decoder(
        "Llama4",
        **_LOCAL_EXPERTS,
        num_hidden_layers=2,
        intermediate_size_mlp=48,
        interleave_moe_layer_step=2,
        no_rope_layer_interval=2,
        attention_chunk_size=5,
        floor_scale=4,
    ),
    # State spaces and hybrids
    "mamba": Architecture("MambaForCausalLM", _MAMBA),
    "mamba2": Architecture(
        "Mamba2ForCausalLM",
        {**_MAMBA, "num_heads": 4, "head_dim": 16, "n_groups": 2, "chunk_size": 8},
    ),
    "jamba": _decoder(
        "Jamba",
        num_hidden_layers=2,
        attn_layer_period=2,
        attn_layer_offset=1,
        num_experts=4,
        mamba_dt_rank=8,
    ),
    "bamba": _decoder("Bamba", **_MAMBA_HEADS, num_hidden_layers=2, attn_layer_indices=[1]),
    "qwen3_next": _decoder("Qwen3Next", **_DELTA_RULE, **_SHARED_EXPERT),
    "qwen3_5": _decoder("Qwen3_5", **_DELTA_RULE, head_dim=32),
    "lfm2": _decoder("Lfm2", **_layers("conv", "full_attention"), block_multiple_of=16),
    # Encoders, alone and with a decoder
    "bert": Architecture("BertForMaskedLM", _ENCODER),
    "roberta": Architecture("RobertaForMaskedLM", _ENCODER),
    "modernbert": Architecture(
        "ModernBertForMaskedLM",
        {
            **_ENCODER,
            **_layers("full_attention", "sliding_attention"),
            "local_attention": 6,
            "cls_token_id": 1,
            "sep_token_id": 2,
        },
    ),
    "t5": Architecture(
        "T5ForConditionalGeneration",
        {**_T5, "num_layers": 1, "num_heads": 2, "feed_forward_proj": "gated-gelu"},
        _translation,
    ),
    "bart": Architecture("BartForConditionalGeneration", _SEQ2SEQ, _translation),
    "whisper": Architecture(
        "WhisperForConditionalGeneration",
        {
            **_SEQ2SEQ,
            "num_mel_bins": 8,
            "max_source_positions": 12,
            "max_target_positions": 32,
            "begin_suppress_tokens": None,
        },
        _speech,
    ),
    # Images
    "vit": _classifier("ViT", **_VISION),
    "dinov2": _classifier("Dinov2", **_VISION),
    "swin": _classifier(
        "Swin",
        image_size=32,
        embed_dim=16,
        depths=[2, 1],
        num_heads=[1, 2],
        window_size=4,
        initializer_range=0.2,
    ),
    "convnext": _classifier(
        "ConvNext",
        num_stages=2,
        hidden_sizes=[16, 32],
        depths=[1, 1],
        layer_scale_init_value=0.5,
        initializer_range=0.2,
    ),
    "resnet": _classifier("ResNet", embedding_size=16, hidden_sizes=[32, 64], depths=[1, 1]),
    # Images and text
    "clip": Architecture("CLIPModel", {**_TOWERS, "projection_dim": 16}, _captions),
    "siglip": Architecture("SiglipModel", _TOWERS, _captions),
    "llava": Architecture(
        "LlavaForConditionalGeneration",
        {
            "text_config": {**_DECODER, "model_type": "llama"},
            "vision_config": {**_VISION, "patch_size": 16, "model_type": "clip_vision_model"},
            "vision_feature_layer": -1,
            "image_token_index": IMAGE,
        },
        _text_with_images,
    ),
    "gemma3_images": Architecture(
        "Gemma3ForConditionalGeneration",
        {
            "text_config": {**_DECODER, **_GEMMA},
            "vision_config": {**_VISION, "vision_use_head": False},
            "mm_tokens_per_image": 4,
            "image_token_index": IMAGE,
            "boi_token_index": IMAGE_START,
            "eoi_token_index": IMAGE_END,
        },
        lambda: _text_with_images("token_type_ids"),
    ),
    "qwen2_5_vl": _qwen_vl("Qwen2_5_VL", depth=2, fullatt_block_indexes=[1], window_size=8),
    "qwen3_vl": _qwen_vl(
        "Qwen3VL", depth=1, deepstack_visual_indexes=[0], num_position_embeddings=16
    ),
}


def _without_dropout(config):
    for name, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            _without_dropout(value)
        elif "drop" in name and isinstance(value, float):
            setattr(config, name, 0.0)
    return config


def build(name, device="cpu", dtype=torch.float32, **options):
    """In training mode, with the same weights each time. `options` override its configuration."""
    kind = getattr(transformers, ARCHITECTURES[name].model)
    config = kind.config_class(**copy.deepcopy({**ARCHITECTURES[name].config, **options}))
    torch.manual_seed(0)
    model = kind(_without_dropout(config))
    for parameter in model.parameters():
        # Some routers and projectors start at zero, and some norms have a weight for each head.
        if parameter.ndim > 1 and parameter.min() == parameter.max():
            parameter.data += torch.randn_like(parameter) / 8
    return scrambled(model).to(device, dtype)


def inputs(name, device="cpu", dtype=torch.float32):
    """A padded batch from which `build(name)` gives a loss, the same each time."""
    torch.manual_seed(1)
    return {
        key: x.to(device, dtype if x.is_floating_point() else None) if torch.is_tensor(x) else x
        for key, x in ARCHITECTURES[name].batch().items()
    }


def prompts(name, device="cpu", dtype=torch.float32):
    """The batch as `generate` takes it: no labels, and a decoder's padding on the left."""
    batch = inputs(name, device, dtype)
    del batch["labels"]
    if ARCHITECTURES[name].batch not in (_translation, _speech):
        for key in [key for key in batch if key.endswith(("_ids", "_mask"))]:
            rows = [row.roll(len(row) - length) for row, length in zip(batch[key], LENGTHS)]
            batch[key] = torch.stack(rows)
    return batch
