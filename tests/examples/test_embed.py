"""examples/embed.py on a small random model, against transformers."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import baracuda_core as bc
import embed
from models.bert import SentenceEncoder
from models.frameworks import FRAMEWORKS
from references.models import ODD_TEXTS, TEXT, small_model

TEXTS = [*ODD_TEXTS, TEXT * 2]  # the last is past the model's 96 positions
POOLS = {"mean": lambda x: x.mean(0), "cls": lambda x: x[0], "max": lambda x: x.amax(0)}


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    from tokenizers import Tokenizer

    folder = tmp_path_factory.mktemp("bert")
    model, tokenizer = (
        small_model(folder, "bert"),
        Tokenizer.from_file(str(folder / "tokenizer.json")),
    )
    states = [
        model(torch.tensor([tokenizer.encode(x).ids[:96]])).last_hidden_state[0] for x in TEXTS
    ]
    return folder, {k: F.normalize(torch.stack([*map(f, states)])) for k, f in POOLS.items()}


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *((name, "cpu") for name in ("core", "torch", "jax")),
        *(pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in FRAMEWORKS),
    ],
)
def test_a_ragged_batch_in_each_framework(bert, name, device):
    encoder = SentenceEncoder(FRAMEWORKS[name](device), str(bert[0]))
    for pooling, expected in bert[1].items():
        np.testing.assert_allclose(bc.asarray(encoder(TEXTS, pooling)).numpy(), expected, atol=1e-5)


def test_texts_from_arguments_and_a_file(bert, tmp_path, capsys):
    (tmp_path / "texts").write_text("\ufeff" + "\r\n".join(TEXTS[1:4]), "utf-8")
    embed.main(TEXTS[:1], tmp_path / "texts", str(bert[0]), batch_size=3)
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [line["text"] for line in lines] == TEXTS[:4]
    np.testing.assert_allclose([x["embedding"] for x in lines], bert[1]["mean"][:4], atol=1e-5)


def test_errors(tmp_path):
    small_model(tmp_path)
    with pytest.raises(bc.UnsupportedError, match="the architecture 'llama'"):
        embed.main(["a"], model=str(tmp_path))
    with pytest.raises(bc.ArgumentValueError, match="nothing to embed"):
        embed.main()
