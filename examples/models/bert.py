"""A BERT encoder with pooling. Texts are packed end to end, so a ragged batch has no padding."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

import baracuda_core as bc
from baracuda_core import formats
from baracuda_core.text import Tokenizer
from models.command import supported
from models.frameworks import Core

POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}


class SentenceEncoder:
    def __init__(self, f: Core, model: str, dtype: str = "float32") -> None:
        folder = formats.fetch(model, weights=False)

        self.f, self.tokenizer = f, Tokenizer.from_folder(folder)
        self.config = c = formats.read_json(folder / "config.json")
        supported("the architecture", c.get("model_type"), "bert")
        supported("the activation", c["hidden_act"], "gelu", "relu")
        supported(
            "the position embedding", c.get("position_embedding_type", "absolute"), "absolute"
        )
        modules = folder / "modules.json"
        for module in json.loads(modules.read_bytes()) if modules.exists() else ():
            kind = module["type"].rpartition(".")[2]
            supported("the module", kind, "Transformer", "Pooling", "Normalize")
        limits = formats.read_json(folder / "sentence_bert_config.json")
        self.limit = limits.get("max_seq_length") or c["max_position_embeddings"]
        modes = formats.read_json(folder / "1_Pooling/config.json")
        named = (ours for theirs, ours in POOLINGS.items() if modes.get(f"pooling_mode_{theirs}"))
        self.pooling = modes.get("pooling_mode") or next(named, "mean")
        tensors = formats.open(formats.fetch(model))
        self.w = {
            name.removeprefix("bert."): f.tensor(tensors[name], dtype)
            for name in track(list(tensors), "Loading", console=Console(stderr=True))
        }

    def of(self, layer: str) -> tuple[Any, Any]:
        if f"{layer}.weight" not in self.w or f"{layer}.bias" not in self.w:
            raise bc.FormatError(f"the model lacks the weight or the bias of {layer}")
        return self.w[f"{layer}.weight"], self.w[f"{layer}.bias"]

    def layer(self, name: str, x: Any, starts: Any, longest: int) -> Any:
        ops, c = self.f.ops, self.config

        def add_and_norm(y: Any, x: Any, block: str) -> Any:
            y = ops.linear(y, *self.of(f"{name}.{block}.dense"))
            norm = self.of(f"{name}.{block}.LayerNorm")
            return ops.add_layer_norm(y, x, *norm, c["layer_norm_eps"])[0]

        heads = x.shape[0], c["num_attention_heads"], -1
        q, k, v = (
            ops.reshape(ops.linear(x, *self.of(f"{name}.attention.self.{part}")), heads)
            for part in ("query", "key", "value")
        )
        y = ops.varlen_attn(q, k, v, starts, starts, longest, longest)
        x = add_and_norm(ops.reshape(y, x.shape), x, "attention.output")
        y = ops.linear_activation(x, *self.of(f"{name}.intermediate.dense"), c["hidden_act"])
        return add_and_norm(y, x, "output")

    def __call__(self, texts: Sequence[str], pooling: str | None = None) -> Any:
        """float32 [texts, features] of unit length. A long text is cut to the model's limit."""
        ops, c, pooling = self.f.ops, self.config, pooling or self.pooling
        supported("the pooling", pooling, *POOLINGS.values())
        encoded = [self.tokenizer.encode(text, self.limit) for text in texts]
        lengths = [len(tokens) for tokens in encoded]
        columns = {
            "word": np.concatenate(encoded),
            "position": np.concatenate([np.arange(length) for length in lengths]),
            "token_type": np.zeros(1),
        }
        word, position, kind = (
            ops.embedding(self.ints(ids), self.w[f"embeddings.{name}_embeddings.weight"])
            for name, ids in columns.items()
        )
        norm, starts = self.of("embeddings.LayerNorm"), np.cumsum([0, *lengths])
        x, _ = ops.add_layer_norm(ops.add(word, kind), position, *norm, c["layer_norm_eps"])
        offsets = self.ints(starts)
        for n in range(c["num_hidden_layers"]):
            x = self.layer(f"encoder.layer.{n}", x, offsets, max(lengths))
        x = ops.astype(x, "float32")
        if pooling == "cls":
            return ops.normalize(ops.index_select(x, 0, self.ints(starts[:-1])))
        pool = ops.segment_mean if pooling == "mean" else ops.segment_max
        owners = self.ints(np.repeat(np.arange(len(texts)), lengths))
        return ops.normalize(pool(x, owners, len(texts), indices_are_sorted=True))

    def ints(self, values: Any) -> Any:
        return self.f.tensor(np.asarray(values, np.int32))
