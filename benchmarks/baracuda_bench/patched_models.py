"""Training steps in which the host's time counts. A patched model must be no slower than plain."""

import gc
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
import transformers

import baracuda_torch as bt
from baracuda_bench.cost import Cost, against
from baracuda_bench.training import LLAMA_1B

_SIZES = "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"
_HEADS = "num_attention_heads", "num_key_value_heads"


def _decoder(kind: Any, *sizes: int, **rest: Any) -> Any:
    return kind(
        **dict(zip(_SIZES + _HEADS, sizes)), tie_word_embeddings=True, use_cache=False, **rest
    )


class Case(NamedTuple):
    config: Any
    batch: tuple[int, ...]  # of tokens, or of images
    autocast: bool = False  # with float32 weights; else they are bfloat16
    lora: bool = False


def cases() -> dict[str, Case]:
    qwen = _decoder(transformers.Qwen3Config, 151936, 1024, 3072, 12, 16, 8, head_dim=128)
    small = _decoder(transformers.LlamaConfig, 49152, 576, 1536, 30, 9, 3)
    large = transformers.LlamaConfig(num_hidden_layers=16, **LLAMA_1B)
    return {
        "12-layer Qwen3, 512 tokens": Case(qwen, (1, 512)),
        "ResNet-50, batch 128": Case(transformers.ResNetConfig(), (128, 3, 224, 224), True),
        "1B Llama, 2 x 2048": Case(large, (2, 2048)),
        "135M Llama, 2 x 512": Case(small, (2, 512)),
        "135M Llama, 2 x 512, autocast": Case(small, (2, 512), autocast=True),
        "135M Llama, 2 x 512, LoRA": Case(small, (2, 512), lora=True),
    }


def _step(case: Case, patched: bool, device: str) -> Callable[[], None]:
    torch.manual_seed(0)
    auto: Any = transformers.AutoModelForCausalLM
    with torch.device(device):
        if len(case.batch) == 2:
            text = torch.randint(case.config.vocab_size, case.batch)
            given = {"input_ids": text, "labels": text}
        else:
            auto = transformers.AutoModelForImageClassification
            images = torch.randn(case.batch).contiguous(memory_format=torch.channels_last)
            given = {"pixel_values": images, "labels": torch.randint(2, case.batch[:1])}
        model = auto.from_config(
            case.config, dtype=torch.float32 if case.autocast else torch.bfloat16
        )
    model.to(memory_format=torch.channels_last).train()
    if case.lora:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear"))
    if patched:
        bt.patch(model)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)

    def step() -> None:
        with torch.autocast(device, torch.bfloat16, case.autocast):
            loss = model(**given).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def step_cost(name: str, case: Case, device: str = "cuda") -> Cost:
    ours, plain = (_step(case, patched, device) for patched in (True, False))
    return against(f"a step of {name}", ours, plain, 1.0, calls=2, rounds=10)


def model_costs() -> Iterator[Cost]:
    for name, case in cases().items():
        if not case.lora or find_spec("peft"):
            yield step_cost(name, case)
            gc.collect()
            torch.cuda.empty_cache()
