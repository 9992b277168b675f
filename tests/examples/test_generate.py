"""examples/generate.py on small random models, against transformers."""

import json
import re
import shutil

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import baracuda_core as bc
import generate as script
import llama_benchmark
from baracuda_core.backends.builder import Builder
from models import command
from models.decoding import Sampling, generate, start
from models.frameworks import FRAMEWORKS, Core
from models.llama import Batch, forward
from models.llama_files import LlamaFiles
from references.models import greedy, run_alone, small_model, write_gguf
from references.packed import awq_dequantize

gpu = pytest.mark.gpu
DEVICES = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=gpu)])
PROMPTS = [list(range(5, 34)), [7], list(range(300, 316))]
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e4, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 3.0}
YARN |= {"original_max_position_embeddings": 32}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, small_model(folder, rope_parameters=dict(LLAMA3))


def texts(f, path, prompts, count, sampling=Sampling(), stops=()):  # noqa: B008
    files, found = LlamaFiles(str(path)), [[] for _ in prompts]
    weights = files.weights(f, "float32")
    for tokens in generate(f, files.config, weights, prompts, count, sampling, stops):
        for row, token in tokens.items():
            found[row].append(token)
    return found


def assert_same_logits(f, path, model):
    files, prompt = LlamaFiles(str(path)), PROMPTS[0]
    weights = files.weights(f, "float32")
    cache, batch, _ = start(f, files.config, weights, [prompt], [len(prompt)])
    ours = forward(f.ops, files.config, weights, cache, batch._replace(wanted=None))
    expected = model(torch.tensor([prompt])).logits[0].detach()
    np.testing.assert_allclose(bc.asarray(ours).numpy(), expected, rtol=0, atol=1e-4)


def assert_same_texts(f, path, model, count=20):
    expected = [[n for n in greedy(model, prompt, count) if n] for prompt in PROMPTS]
    assert texts(f, path, PROMPTS, count, stops=[0]) == expected


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *((name, "cpu") for name in ("core", "torch", "jax")),
        ("core", "simulator"),
        *(pytest.param(name, "cuda", marks=gpu) for name in FRAMEWORKS),
    ],
)
def test_a_ragged_batch_in_each_framework(llama, name, backend, device):
    f = FRAMEWORKS[name](device)
    assert_same_texts(f, *llama, count=3 if backend == "simulator" else 20)


@DEVICES
@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("llama", {"rope_parameters": YARN, "head_dim": 48}),
        ("mistral", {"sliding_window": 12}),
        ("qwen2", {"tie_word_embeddings": True}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 12, "max_window_layers": 1}),
        ("llama", {"attention_bias": True, "mlp_bias": True}),
    ],
)
def test_architectures(tmp_path, device, model_type, options):
    model = small_model(tmp_path, model_type, **options)
    assert_same_logits(Core(device), tmp_path, model)
    assert_same_texts(Core(device), tmp_path, model)


@DEVICES
def test_gguf_with_llama3_scaling(llama, tmp_path, device):
    folder, model = llama
    write_gguf(tmp_path / "m.gguf", model, folder / "tokenizer.json", "gpt-2", lambda _: "F32")
    assert_same_logits(Core(device), tmp_path / "m.gguf", model)


@DEVICES
@pytest.mark.parametrize("name", ["core", "jax"])
def test_gguf_of_mixed_formats(tmp_path, name, device):
    formats = {"attn_v": "Q8_0", "blk.1.ffn_up": "Q5_0", "blk.0.attn_k": "F32"}
    path, model = tmp_path / "m.gguf", small_model(tmp_path)

    def format_of(name):
        return next((format for part, format in formats.items() if part in name), "Q4_0")

    write_gguf(path, model, tmp_path / "tokenizer.json", "gpt-2", format_of)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for key, x in model.named_parameters():
        if x.ndim == 2:
            format = gguf.GGMLQuantizationType[format_of(names.get_name(key, [".weight"]))]
            x.copy_(torch.tensor(gguf.dequantize(gguf.quantize(x.numpy(), format), format)))
    assert_same_texts(FRAMEWORKS[name](device), path, model, count=6)


@DEVICES
@pytest.mark.parametrize("name", ["core", "jax"])
def test_awq_checkpoint(tmp_path, name, device):
    model = small_model(tmp_path)
    tensors, settings = dict(model.state_dict()), {"quant_method": "awq", "group_size": 64}
    for key in [key for key in tensors if "proj" in key]:
        n, k = tensors[key].shape
        words = (torch.randint(-(2**31), 2**31, (rows, n // 8)).int() for rows in (k, k // 64))
        parts = *words, torch.full((k // 64, n), 1 / 64).half()
        tensors.pop(key).copy_(awq_dequantize(*parts, torch.float32))
        for part, x in zip(("qweight", "qzeros", "scales"), parts):
            tensors[key.replace("weight", part)] = x
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    config = model.config.to_dict() | {"quantization_config": settings | {"bits": 4}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_same_texts(FRAMEWORKS[name](device), tmp_path, model, count=4)


@DEVICES
def test_each_sequence_ends_by_itself(llama, device):
    """The first meets a stop token, the second the end of the context, and the last goes on."""
    (folder, model), prompts = llama, [PROMPTS[0], list(range(1, 95)), PROMPTS[2]]
    first, second, third = map(greedy, [model] * 3, prompts, (8, 3, 8))
    assert first[3] not in [*first[:3], *second, *third]
    assert texts(Core(device), folder, prompts, 8, stops=[first[3]]) == [first[:3], second, third]


@DEVICES
def test_a_seed_repeats_whatever_the_batch(llama, device):
    def sampled(prompts, seed):
        return texts(Core(device), llama[0], prompts, 12, Sampling(1.5, 100, 0.95, seed))[0]

    assert sampled(PROMPTS, 1) == sampled(PROMPTS[:1], 1) != sampled(PROMPTS[:1], 2)


@pytest.mark.parametrize("backend", ["simulator"])
@pytest.mark.parametrize("format", [None, "Q4_K"])
def test_a_layer_of_one_token_is_nine_early_launches(device, format, monkeypatch):
    """Launches are listed as they are planned, and not run."""
    launches, sizes = [], {"hidden_size": 1024, "intermediate_size": 1280, "num_attention_heads": 8}

    def launch(p, kernel, *arguments, overlaps=False, **options):
        launches.append((kernel.template, overlaps))

    monkeypatch.setattr(Builder, "launch", launch)
    shape = llama_benchmark.LLAMA_3_8B | SMALL | sizes | {"num_hidden_layers": 1}
    model = llama_benchmark.RandomLlama(format, shape, device)
    cache, _, _ = start(model.f, model.config, model.weights, [[1]], [200])
    launches.clear()
    batch = Batch(*bc.ops.chunk(np.zeros(4, np.int32), 4))
    forward(bc.ops, model.config, model.weights, cache, batch)
    # Both of the layer's norms have one plan. The head's product follows them.
    layer = launches[[name for name, _ in launches].index("row_program") + 1 : -1]
    assert len(layer) == 8 and all(early for _, early in layer), launches


@pytest.mark.parametrize(
    ("name", "backend"),
    [("core", "cpu"), ("jax", "cpu"), *(pytest.param(n, "cuda", marks=gpu) for n in FRAMEWORKS)],
)
def test_repetition_penalty(llama, name, device):
    folder, model = llama

    def expected(prompt, penalty):
        options = {"max_new_tokens": 12, "repetition_penalty": penalty, "eos_token_id": None}
        return model.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist()

    # A penalty below 1 favours repeats, which a random model otherwise seldom makes.
    found = texts(FRAMEWORKS[name](device), folder, PROMPTS, 12, Sampling(repetition_penalty=0.7))
    assert found == [expected(x, 0.7) for x in PROMPTS] != [expected(x, 1.0) for x in PROMPTS]


def test_a_penalty_on_the_last_tokens(llama):
    (folder, model), tokens = llama, list(PROMPTS[0])
    penalise = transformers.RepetitionPenaltyLogitsProcessor(0.6)
    for _ in range(8):
        ids = torch.tensor([tokens])
        tokens.append(penalise(ids[:, -3:], model(ids).logits[:, -1]).argmax().item())
    sampling = Sampling(repetition_penalty=0.6, penalty_window=3)
    assert texts(Core(), folder, PROMPTS[:1], 8, sampling) == [tokens[-8:]]


def run(monkeypatch, *arguments):
    """The exit status, or the error."""
    monkeypatch.setattr("sys.argv", ["generate.py", *map(str, arguments)])
    with pytest.raises(SystemExit) as ended:
        command.run(script.main)
    return ended.value.code


@DEVICES
@pytest.mark.parametrize("dtype", ["float32", "bf16"])
def test_text_matches_the_regex(llama, device, dtype, monkeypatch, capsys):
    pytest.importorskip("outlines_core")
    pattern, prompts = r"(yes|no|café), [0-9]{2,4}", ["--prompt", "a", "--prompt", "The lamp"]
    options = "--regex", pattern, "--temperature", 2, "--device", device, "--dtype", dtype
    assert not run(monkeypatch, llama[0], *prompts, *options, "--seed", 0)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 2 and all(re.fullmatch(pattern, line) for line in lines)


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_the_model_chooses_its_tokens_unless_told(llama, tmp_path, monkeypatch, capsys, file):
    (folder, model), own = llama, {"repetition_penalty": 0.6, "max_new_tokens": 9}
    for name in ("tokenizer.json", "model.safetensors", "config.json"):
        shutil.copy(folder / name, tmp_path)
    kept = json.loads((folder / file).read_text())
    sampled = {"do_sample": True, "temperature": 50, "top_k": 1}
    (tmp_path / file).write_text(json.dumps(kept | own | sampled))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    ids = torch.tensor([tokenizer.encode("The lamp")])

    def theirs(**options):
        return (
            tokenizer.decode(model.generate(ids, **own | options)[0, ids.shape[1] :], True) + "\n"
        )

    def ours(*options):
        assert not run(monkeypatch, tmp_path, "--prompt", "The lamp", "--dtype", "f32", *options)
        return capsys.readouterr().out

    assert ours() == ours("--top-k", 300, "--temperature", 0) == theirs()
    assert ours("--repetition-penalty", 1) == theirs(repetition_penalty=1.0) != theirs()
    assert ours("--top-k", 300, "--seed", 0) != theirs()


def test_the_core_alone_streams_the_text(llama):
    folder, model = llama
    done = run_alone(
        "generate", folder, "--prompt", "The lamp", "--max-tokens", 12, "--dtype", "f32"
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    expected = tokenizer.decode(greedy(model, tokenizer.encode("The lamp"), 12), True)
    assert done.stdout.decode() == f"{expected}\n", done.stderr.decode()
    assert b"Loading" in done.stderr


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"model_type": "gpt2"}, [], "the architecture 'gpt2' is not supported"),
        ({"num_hidden_layers": 1}, [], "not Llama's: it has model.layers.1."),
        ({"num_hidden_layers": 3}, [], "no tensor blk.2."),
        ({"rope_parameters": {"rope_type": "dynamic"}}, [], "RoPE scaling 'dynamic'"),
        (
            {},
            ["--prompt", "~" * 97],
            "prompt 2 has 97 tokens, but the model's context takes 1 to 96",
        ),
        ({}, ["--prompt", ""], "prompt 2 has 0 tokens"),
        ({}, ["--dtype", "int8"], "the dtype 'int8' is not supported"),
        ({}, ["--prompt", "\udcff"], "not valid UTF-8"),
        ({}, ["--chat"], "no chat template"),
    ],
)
def test_errors_are_one_line(llama, tmp_path, monkeypatch, capsys, changes, options, message):
    for name in ("tokenizer.json", "model.safetensors"):
        (tmp_path / name).symlink_to(llama[0] / name)
    config = json.loads((llama[0] / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | changes))
    error = run(monkeypatch, tmp_path, "--prompt", "a", *options)
    assert message in error and "\n" not in error and not capsys.readouterr().out


@pytest.mark.parametrize("name", ["missing.gguf", "empty", "bare.safetensors"])
def test_a_missing_model_is_one_line(llama, tmp_path, monkeypatch, capsys, name):
    (tmp_path / "empty").mkdir()
    (tmp_path / "bare.safetensors").symlink_to(llama[0] / "model.safetensors")
    error = run(monkeypatch, tmp_path / name, "--prompt", "a")
    assert str(tmp_path / name) in error and "\n" not in error and not any(capsys.readouterr())


SMALL = {"vocab_size": 512, "hidden_size": 256, "intermediate_size": 256}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2}


@pytest.mark.parametrize(
    ("backend", "cut"), [("cpu", SMALL), pytest.param("cuda", {"vocab_size": 8192}, marks=gpu)]
)
def test_logits_of_two_layers(device, cut):
    """On a GPU, at the width of Llama 3 8B."""
    shape = llama_benchmark.LLAMA_3_8B | {"num_hidden_layers": 2} | cut
    errors = llama_benchmark.logit_errors(shape, device)
    assert errors["our float32"] < 1e-4, errors
    assert errors["our bf16"] < 1.25 * errors["transformers bf16"], errors


@pytest.mark.parametrize(("format", "bits"), [(None, 16), ("Q4_K", 4.5)])
def test_the_benchmark_counts_the_weights_that_a_step_reads(format, bits, monkeypatch):
    monkeypatch.setattr(llama_benchmark, "STEPS", 7)
    model = llama_benchmark.RandomLlama(
        format, llama_benchmark.LLAMA_3_8B | SMALL | {"num_hidden_layers": 1}
    )
    assert model.bytes == (512 + 6 * 256) * 256 * bits / 8 + 3 * 256 * 2
    assert model.step_ms(2) > 0 and model.first_token_ms(9) > 0
