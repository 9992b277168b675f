"""Models for the examples' tests: downloads, small random ones, and llama.cpp's GGUF layout."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = (
    "The lighthouse keeper woke at 5:30, long before the gulls. He climbed the 112 steps, trimmed "
    "the lamp, and wrote the weather in his book: wind from the west, rain by noon.\nIn the "
    "village below, the baker was already at work, and the smell of bread drifted over the bay."
)
ODD_TEXTS = ["It's 12345.67!\n\n  two  spaces\t", "naïve café 你好 🙂", " lead", "a <|end|>b"]


@cache
def _hub_answers():
    import huggingface_hub

    try:
        huggingface_hub.get_session().head(
            huggingface_hub.hf_hub_url(SMOLLM, "config.json"), timeout=10
        )
    except Exception:
        return False
    return True


def need_hub():
    if not _hub_answers():
        pytest.skip("Hugging Face cannot be reached")


def run_alone(example, *arguments):
    """In a process that can import no framework."""
    code = f"""
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "jax", "cupy", "transformers"]))
sys.path.insert(0, {str(Path(__file__).parents[2] / "examples")!r})
runpy.run_module({example!r}, run_name="__main__")"""
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True)


def byte_tokenizer(**options):
    """Byte-level BPE with GPT-2's splitting, learnt from TEXT. Token 0 is <|end|>."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer, split = Tokenizer(models.BPE()), pre_tokenizers.ByteLevel(False)
    tokenizer.pre_tokenizer, tokenizer.decoder = split, decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=380, special_tokens=["<|end|>"], initial_alphabet=split.alphabet(), **options
    )
    tokenizer.train_from_iterator([TEXT, *ODD_TEXTS], trainer)
    return tokenizer


def small_model(folder, model_type="llama", **options):
    """Saves a random model, whose logits are far from ties, and returns it."""
    import transformers

    sizes = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 96}
    sizes |= {"vocab_size": 384, "eos_token_id": 0, "pad_token_id": 0, "initializer_range": 0.1}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **sizes | options)
    kind = transformers.AutoModel if model_type == "bert" else transformers.AutoModelForCausalLM
    model = kind.from_config(config).eval().requires_grad_(False)
    for vector in (x for x in model.parameters() if x.ndim == 1):
        vector += 0.2 * torch.randn_like(vector)
    model.save_pretrained(folder)
    byte_tokenizer(show_progress=False).save(str(folder / "tokenizer.json"))
    return model


def greedy(model, prompt, count):
    ids = torch.tensor([prompt])
    made = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False
    )
    return made[0, len(prompt) :].tolist()


def write_gguf(path, model, tokenizer_file, pre, format_of=lambda name: "Q8_0", keys=()):
    """As llama.cpp's converter writes a Llama. `keys` are added to its metadata."""
    import gguf

    c, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(c.num_hidden_layers)
    writer.add_context_length(c.max_position_embeddings)
    writer.add_embedding_length(c.hidden_size)
    writer.add_feed_forward_length(c.intermediate_size)
    writer.add_head_count(c.num_attention_heads)
    writer.add_head_count_kv(c.num_key_value_heads)
    writer.add_layer_norm_rms_eps(c.rms_norm_eps)
    writer.add_rope_freq_base(c.rope_parameters["rope_theta"])
    writer.add_rope_dimension_count(c.head_dim)
    writer.add_vocab_size(c.vocab_size)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    for key, value in dict(keys).items():
        kind = gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if type(value) is int else kind)

    saved = json.loads(tokenizer_file.read_text())
    tokens = {n: token for token, n in saved["model"]["vocab"].items()}
    special = {token["id"] for token in saved["added_tokens"]}
    every = range(c.vocab_size)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([tokens.get(n, f"[PAD{n}]") for n in every])
    writer.add_token_types([3 if n in special else 1 if n in tokens else 5 for n in every])
    merges = saved["model"]["merges"]
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(c.bos_token_id)
    writer.add_eos_token_id(c.eos_token_id)
    writer.add_add_bos_token(False)

    if c.rope_parameters["rope_type"] == "llama3":
        plain = c.rope_parameters["rope_theta"] ** (-torch.arange(0, c.head_dim, 2) / c.head_dim)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq).numpy())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, c.num_hidden_layers)
    for name, tensor in model.named_parameters():  # a tied head is not among them
        name, x = names.get_name(name, [".weight", ".bias"]), tensor.detach().float().numpy()
        if "attn_q" in name or "attn_k" in name:  # rows i and i + half of a head become neighbours
            x = x.reshape(-1, 2, c.head_dim // 2, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)
        format = gguf.GGMLQuantizationType[format_of(name) if x.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize(x, format), raw_dtype=format)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
