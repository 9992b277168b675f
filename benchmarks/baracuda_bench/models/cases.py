"""The models: classes of transformers with random weights, in bf16."""

import sys
from typing import Any, NamedTuple

import torch
import transformers


class Case(NamedTuple):
    title: str
    model: str
    config: dict[str, Any]
    batch: tuple[int, ...]  # of tokens, or of images
    weights_gib: float
    step_gib: float  # what an eager step adds to them, rounded up
    lora: bool = False

    @property
    def is_language(self) -> bool:
        return len(self.batch) == 2


def _decoder(words: int, width: int, mlp: int, layers: int, *heads: int, **rest: Any) -> Any:
    return {
        "vocab_size": words,
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        **dict(zip(("num_attention_heads", "num_key_value_heads", "head_dim"), heads)),
        "max_position_embeddings": 4096,
        "tie_word_embeddings": True,
        "use_cache": False,
        **rest,
    }


def llama(layers: int = 16) -> Any:
    return _decoder(128256, 2048, 8192, layers, 32, 8, 64)


_QWEN3 = _decoder(151936, 1024, 3072, 12, 16, 8, 128)
_EXPERTS = _decoder(151936, 2048, 6144, 4, 32, 4, 128, num_experts=64, moe_intermediate_size=768)
_GEMMA3 = _decoder(262144, 1152, 6912, 12, 4, 1, 256, sliding_window=512)
_HYBRID = _decoder(248320, 1024, 3584, 4, 8, 2, 256, linear_num_value_heads=16)
_IMAGENET = {"num_labels": 1000}, (128, 3, 224, 224)
_LLAMA = "LlamaForCausalLM"
CASES = {
    "llama-large": Case("1B Llama, 4 x 4096", _LLAMA, llama(), (4, 4096), 2.4, 56),
    "llama": Case("1B Llama, 2 x 2048", _LLAMA, llama(), (2, 2048), 2.4, 15),
    "qwen3": Case("Qwen3, 12 layers, 1 x 512", "Qwen3ForCausalLM", _QWEN3, (1, 512), 0.7, 3),
    "moe": Case(
        "Qwen3-MoE, 4 layers of 64 experts, 2 x 2048",
        *("Qwen3MoeForCausalLM", _EXPERTS, (2, 2048), 3.0, 14),
    ),
    "gemma3": Case(
        "Gemma 3, 12 layers, 2 x 2048", "Gemma3ForCausalLM", _GEMMA3, (2, 2048), 1.2, 21
    ),
    "hybrid": Case(
        "Qwen3.5 (delta rule), 4 layers, 8 x 512",
        *("Qwen3_5ForCausalLM", _HYBRID, (8, 512), 0.7, 19),
    ),
    "lora": Case("LoRA on Llama, 8 layers, 2 x 2048", _LLAMA, llama(8), (2, 2048), 1.5, 14, True),
    "vit": Case("ViT-B, batch 128", "ViTForImageClassification", *_IMAGENET, 0.2, 9),
    "convnext": Case("ConvNeXt-T, batch 128", "ConvNextForImageClassification", *_IMAGENET, 0.1, 9),
    "resnet": Case("ResNet-50, batch 128", "ResNetForImageClassification", *_IMAGENET, 0.1, 7),
}
_TINY = {
    **_decoder(64, 32, 32, 1, 2, 1, 16, sliding_window=None),
    "num_experts": 8,
    "moe_intermediate_size": 16,
    "image_size": 32,
    "hidden_sizes": [8, 16],
    "depths": [1, 1],
    "num_stages": 2,
}


def tiny(case: Case) -> Case:
    """To try the benchmark with no GPU."""
    config = {**case.config, **_TINY, "sliding_window": case.config.get("sliding_window")}
    if "linear_num_value_heads" in config:
        config |= {"num_hidden_layers": 2, "full_attention_interval": 2}
    return case._replace(config=config, batch=(2, 8) if case.is_language else (4, 3, 32, 32))


def model_of(case: Case, device: str) -> Any:
    kind = getattr(transformers, case.model)
    # PyTorch 2.11 says that it exports when it compiles, and the delta rule then unrolls a solve.
    vars(sys.modules[kind.__module__])["is_torchdynamo_exporting"] = lambda: False
    torch.manual_seed(0)
    with torch.device(device):
        model = kind._from_config(kind.config_class(**case.config), dtype=torch.bfloat16)
        if case.lora:
            import peft

            adapters = peft.LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False)
            model = peft.get_peft_model(model, adapters)
    return model.to(memory_format=torch.channels_last).train()


def batch_of(case: Case, device: str) -> dict[str, torch.Tensor]:
    torch.manual_seed(1)
    if case.is_language:
        text = torch.randint(case.config["vocab_size"], case.batch, device=device)
        return {"input_ids": text, "labels": text.clone()}
    images = torch.randn(case.batch, dtype=torch.bfloat16, device=device)
    return {
        "pixel_values": images.contiguous(memory_format=torch.channels_last),
        "labels": torch.randint(case.config["num_labels"], case.batch[:1], device=device),
    }
