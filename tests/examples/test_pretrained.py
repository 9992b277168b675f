"""The examples on real models, which are downloaded by name."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers

import baracuda_core as bc
from baracuda_core import formats
from baracuda_core.text import Tokenizer
from models.decoding import start
from models.frameworks import Core
from models.llama import forward
from models.llama_files import LlamaFiles
from references.models import (
    MINILM,
    ODD_TEXTS,
    SMOLLM,
    TEXT,
    greedy,
    need_hub,
    run_alone,
    write_gguf,
)


@pytest.fixture(autouse=True)
def _online():
    need_hub()


def reference(name=SMOLLM, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **options)


def test_smollm_greedy_text():
    prompt, tokenizer = "Once upon a time", transformers.AutoTokenizer.from_pretrained(SMOLLM)
    expected = greedy(reference(), tokenizer.encode(prompt), 32)
    assert len(expected) == 32
    done = run_alone(
        "generate", SMOLLM, "--prompt", prompt, "--max-tokens", 32, "--dtype", "float32"
    )
    assert done.stdout.decode() == tokenizer.decode(expected) + "\n", done.stderr.decode()


def test_smollm_chat_template():
    messages, ours = [{"role": "user", "content": "Why is the sky blue?"}], LlamaFiles(SMOLLM)
    theirs = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    expected = theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert ours.tokenizer.encode_chat(messages) == expected and ours.tokenizer.stop_tokens == {2}


@torch.no_grad()
def test_smollm_as_q8_0(tmp_path):
    path, folder, original = tmp_path / "smollm.gguf", formats.fetch(SMOLLM), reference()
    write_gguf(path, original, folder / "tokenizer.json", "smollm")
    f, files, tokenizer = Core(), LlamaFiles(str(path)), Tokenizer.from_folder(folder)
    for text in (TEXT, *ODD_TEXTS, "<|im_start|>user\nHi<|im_end|>"):
        assert files.tokenizer.encode(text) == tokenizer.inner.encode(text).ids
    tokens, weights = files.tokenizer.encode(TEXT), files.weights(f, "float32")
    assert weights.head.format == weights.layers[0].qkv[0].format == "Q8_0"
    cache, batch, _ = start(f, files.config, weights, [tokens], [len(tokens)])
    ours = forward(f.ops, files.config, weights, cache, batch._replace(wanted=None))
    ours, tokens = torch.from_dlpack(ours).cpu(), torch.tensor(tokens)

    def perplexity(logits):
        return F.cross_entropy(logits[:-1], tokens[1:]).exp().item()

    expected = perplexity(original(tokens[None]).logits[0])
    del original
    theirs = reference(tmp_path, gguf_file=path.name)(tokens[None]).logits[0]
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3)
    print(f"perplexity {perplexity(ours):.3f} as Q8_0, and {expected:.3f} at first")
    assert perplexity(ours) == pytest.approx(expected, rel=0.02)


@torch.no_grad()
def test_minilm():
    texts = ["A cat sleeps.", "", *ODD_TEXTS, TEXT, TEXT * 6]
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    batch = tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")
    states = transformers.AutoModel.from_pretrained(MINILM)(**batch).last_hidden_state
    expected = F.normalize((states * batch["attention_mask"][..., None]).sum(1)).numpy()
    done = run_alone("embed", *texts)
    assert not done.returncode, done.stderr.decode()
    ours = np.array([json.loads(line)["embedding"] for line in done.stdout.splitlines()])
    np.testing.assert_allclose(np.linalg.norm(ours, axis=1), 1, atol=1e-5)
    print(f"least cosine {(ours * expected).sum(1).min():.7f}")
    assert (ours * expected).sum(1).min() >= 0.9999


def test_a_missing_file_and_another_architecture():
    with pytest.raises(bc.FormatError, match=r"^\S+/none.gguf: no such file or folder, and .*$"):
        LlamaFiles(f"{SMOLLM}/none.gguf")
    with pytest.raises(bc.UnsupportedError, match="the architecture 'bert'"):
        LlamaFiles(MINILM)
