"""The settings of sentence-transformers' files, against transformers and the modules' formulas."""

import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

import baracuda_core as bc
from models.bert import SentenceEncoder
from models.frameworks import Core
from references.models import TEXT, small_model

TEXTS = ["The Lamp", TEXT[:90]]
POOLING, ENCODER = "1_Pooling/config.json", "sentence_bert_config.json"
MODEL = "config_sentence_transformers.json"
PROMPTED = {"prompts": {"query": "wind from", "other": "x"}, "default_prompt_name": "query"}


def modules(*kinds):
    paths = ["", *(f"{n}_{kind}" for n, kind in enumerate(kinds, 1))]
    names = (f"sentence_transformers.models.{kind}" for kind in ("Transformer", *kinds))
    return {"modules.json": [{"path": at, "type": name} for at, name in zip(paths, names)]}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    small_model(folder := tmp_path_factory.mktemp("bert"), "bert")
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(exist_ok=True)
        content = json.loads(path.read_text()) | content if path.exists() else content
        path.write_text(json.dumps(content))


def states(folder, edit=str, limit=None):
    model = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = (torch.tensor([tokenizer.encode(edit(text)).ids[:limit]]) for text in TEXTS)
    return [model(x).last_hidden_state[0] for x in ids]


def assert_embeds(folder, rows, device="cpu"):
    found = SentenceEncoder(Core(device), str(folder))(TEXTS).numpy()
    np.testing.assert_allclose(found, F.normalize(torch.stack(rows)), atol=1e-5)


def mean(x):
    return x.mean(0)


def by_position(x):
    weights = torch.arange(1.0, len(x) + 1)
    return weights @ x / weights.sum()


@pytest.mark.parametrize(
    ("files", "options", "pool"),
    [
        ({POOLING: {"pooling_mode_lasttoken": True}}, {}, lambda x: x[-1]),
        ({POOLING: {"pooling_mode": "weightedmean"}}, {}, by_position),
        (
            {POOLING: {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}},
            {},
            lambda x: torch.cat([x[0], x.mean(0)]),
        ),
        (
            {POOLING: {"pooling_mode": ["mean_sqrt_len_tokens", "max"]}},
            {},
            lambda x: torch.cat([x.sum(0) / len(x) ** 0.5, x.amax(0)]),
        ),
        ({ENCODER: {"max_seq_length": 5, "do_lower_case": False}}, {"limit": 5}, mean),
        ({"tokenizer_config.json": {"model_max_length": 6}}, {"limit": 6}, mean),
        ({"tokenizer_config.json": {"model_max_length": 10**30}}, {}, mean),
        ({ENCODER: {"do_lower_case": True}}, {"edit": str.lower}, mean),
        ({MODEL: {"truncate_dim": 10}}, {}, lambda x: x.mean(0)[:10]),
        ({MODEL: PROMPTED}, {"edit": "wind from".__add__}, mean),
        ({MODEL: PROMPTED | {"default_prompt_name": None}}, {}, mean),
        ({"config.json": {"is_decoder": True}}, {}, mean),
        ({"config.json": {"hidden_act": "gelu_new", "pooler_num_attention_heads": 12}}, {}, mean),
    ],
)
def test_a_setting_is_followed(folder, files, options, pool):
    write(folder, files)
    assert_embeds(folder, [*map(pool, states(folder, **options))])


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_modules_after_pooling_without_the_prompt(folder, device):
    dense, size = torch.nn.Linear(128, 24).requires_grad_(False), {"in_features": 128}
    files = {MODEL: PROMPTED | {"truncate_dim": 16}, POOLING: {"include_prompt": False}}
    files["3_Dense/config.json"] = size | {"out_features": 24, "bias": True}
    write(folder, files | modules("Pooling", "Normalize", "Dense"))
    weights = {f"linear.{name}": x for name, x in dense.state_dict().items()}
    save_file(weights, folder / "3_Dense/model.safetensors")
    skipped = len(Tokenizer.from_file(str(folder / "tokenizer.json")).encode("wind from"))
    pooled = (x[skipped:].mean(0) for x in states(folder, "wind from".__add__))
    assert_embeds(folder, [dense(x / x.norm()).tanh()[:16] for x in pooled], device)


def test_old_names_in_a_folder_of_their_own(original, tmp_path):
    shutil.copytree(original, tmp_path / "0_BERT")
    tensors = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
        for name, x in load_file(original / "model.safetensors").items()
    }
    unused = {
        "cls.predictions.bias": torch.ones(3),
        "bert.embeddings.position_ids": torch.arange(9),
    }
    save_file(tensors | unused, tmp_path / "0_BERT/model.safetensors")
    files = modules("Pooling") | {POOLING: {}}
    files["modules.json"][0]["path"] = "0_BERT"
    write(tmp_path, files)
    assert_embeds(tmp_path, [*map(mean, states(original))])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": {"position_embedding_type": "relative_key"}}, "'relative_key'"),
        ({"config.json": {"add_cross_attention": True}}, "add_cross_attention"),
        ({"config.json": {"pruned_heads": {"0": [1]}}}, "pruned_heads"),
        ({"config.json": {"num_hidden_layers": 1}}, "not BERT's: it has encoder.layer.1"),
        ({"config.json": {"num_hidden_layers": 3}}, "no tensor encoder.layer.2"),
        ({POOLING: {"pooling_mode_median": True}}, "pooling_mode_median"),
        ({POOLING: {"pooling_mode": "median"}}, "the pooling 'median'"),
        ({ENCODER: {"config_args": {"is_decoder": True}}}, "config_args"),
        ({ENCODER: {"max_seq_length": "128"}}, "max_seq_length is '128'"),
        ({MODEL: {"default_prompt_name": "query"}}, "prompts lacks 'query'"),
        ({MODEL: {"model_type": "SparseEncoder"}}, "'SparseEncoder'"),
        (modules("Pooling"), r"1_Pooling/config\.json is missing"),
        (modules(), "only a Transformer, then Pooling"),
        (modules("LSTM"), "the module 'LSTM'"),
        ({"modules.json": [{"type": "own.Transformer"}]}, "the module 'own.Transformer'"),
        ({"modules.json": {}}, "not a list of modules"),
    ],
)
def test_a_setting_is_refused_by_name(folder, files, message):
    write(folder, files)
    with pytest.raises(bc.BaracudaError, match=message):
        SentenceEncoder(Core("cpu"), str(folder))
