"""One use of each dependency, with no framework. scripts/check-lowest runs it on the oldest."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import baracuda_core as bc
from baracuda_core.backends.cuda import cache
from baracuda_core.text import Grammar, Tokenizer

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float8_e4m3fn", "int8"])
def test_arrays_come_and_go(dtype):
    x = bc.asarray([[1, 2], [3, 4]], dtype).numpy()
    x.flags.writeable = False
    assert bc.ops.contiguous(x.T).numpy().astype(float).tolist() == [[1, 3], [2, 4]]
    assert np.from_dlpack(bc.ops.astype(x, "float64")).tolist() == [[1, 2], [3, 4]]


def test_ops_that_call_scipy_and_opt_einsum():
    a = np.array([[2.0, 1], [1, 3]])
    close = np.testing.assert_allclose
    close(bc.ops.erf(a).numpy(), np.vectorize(math.erf)(a))
    close(bc.ops.linalg_inv(a).numpy(), [[0.6, -0.2], [-0.2, 0.4]])
    close(bc.ops.fft_fft(a).numpy(), [[3, 1], [4, -2]])
    close(bc.ops.einsum("ij,jk,kl->il", [a, a, a]).numpy(), a @ a @ a)


def test_sizes_with_units(monkeypatch):
    monkeypatch.setenv("BARACUDA_CACHE_BYTES", "3MiB")
    assert cache.size_limit() == 3 << 20


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        (["--help"], "doctor"),
        (["check", "--help"], "--no-test"),
        (["check", ROOT / "examples/squash", "--arch", "sm_80"], " 0 problems"),
        (["precompile", "neg(f32[8])", "--arch", "sm_80"], "kernel"),
    ],
    ids=["help", "options", "op file", "progress"],
)
def test_the_command(arguments, printed):
    command = [sys.executable, "-m", "baracuda_core.cli", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and printed in done.stdout, done.stdout + done.stderr


def test_model_files(tmp_path):
    gguf, safetensors = pytest.importorskip("gguf"), pytest.importorskip("safetensors.numpy")
    dense, kind = np.arange(-127, 129, 8, np.float32)[None], gguf.GGMLQuantizationType.Q8_0
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_tensor("w", gguf.quantize(dense, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert bc.formats.open(tmp_path / "m.gguf")["w"].dequantize().numpy().tolist() == dense.tolist()
    safetensors.save_file({"w": dense}, tmp_path / "m.safetensors")
    assert bc.formats.open(tmp_path / "m.safetensors")["w"].numpy().tolist() == dense.tolist()


def test_a_model_in_the_hubs_cache(tmp_path, monkeypatch):
    pytest.importorskip("huggingface_hub")
    repository, commit = tmp_path / "models--owner--model", "a" * 40
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    (snapshot / "config.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # both are read on import
    code = "import baracuda_core as bc; print(bc.formats.fetch('owner/model', weights=False))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{snapshot}\n"


def test_tokenizers_and_chat_templates(tmp_path):
    pytest.importorskip("tokenizers")
    template = "{% for m in messages %}{{ m.content }}{% break %}{% endfor %}{{ eos_token }}"
    keys = {"model": "gpt2", "pre": "llama-bpe", "tokens": ["<e>", "a", "Ġ", "Ġa"]}
    keys |= {"merges": ["Ġ a"], "token_type": [3, 1, 1, 1], "bos_token_id": 0, "eos_token_id": 0}
    metadata = {f"tokenizer.ggml.{name}": value for name, value in keys.items()}
    built = Tokenizer.from_gguf({**metadata, "tokenizer.chat_template": template})
    built.inner.save(str(tmp_path / "tokenizer.json"))
    settings = {"eos_token": "<e>", "chat_template": template}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    for tokenizer in built, Tokenizer.from_folder(tmp_path):
        assert tokenizer.pieces == [b"", b"a", b" ", b" a"]
        assert tokenizer.encode_chat([{"role": "user", "content": "a a"}] * 2) == [1, 3, 0]


def test_grammars():
    pytest.importorskip("outlines_core")
    grammar = Grammar("ab+", [b"", b"a", b"b"], [0])
    assert grammar.after(0, 2) < 0 <= grammar.after(grammar.after(grammar.after(0, 1), 2), 0)
