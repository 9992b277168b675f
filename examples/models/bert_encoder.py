"""A BERT encoder. Texts are packed end to end, so a ragged batch has no padding."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

import baracuda_core as bc
from models.frameworks import Core
from models.generation_config import GENERATION_KEYS
from models.settings import Settings, refuse_adapter, refuse_rest_of_config
from models.tensors import Tensors

ACTIVATIONS = {"gelu": "gelu", "gelu_python": "gelu", "relu": "relu", "silu": "silu"}
ACTIVATIONS |= dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu_tanh")
ACTIVATIONS |= {"swish": "silu"}
# Constant buffers, and the heads of transformers' tasks, which come after the encoder.
UNUSED = r"embeddings\.(position|token_type)_ids", r"(pooler|cls|classifier|qa_outputs)\..*"


def current_name(name: str) -> str:
    name = name.removeprefix("bert.")
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


class Bert:
    def __init__(self, f: Core, folder: Path) -> None:
        self.f, c = f, Settings.of(folder / "config.json")
        self.w: dict[str, Any] = {}
        refuse_adapter(folder)
        c.get("model_type", str)
        c.only("model_type", "bert", what="the architecture")
        c.only("position_embedding_type", "absolute")
        self.activation = ACTIVATIONS[c.only("hidden_act", *ACTIVATIONS)]
        self.causal = c.only("is_causal", c.get("is_decoder", bool, False))
        self.eps = c.get("layer_norm_eps", float, 1e-12)
        self.layers, self.heads = c.positive("num_hidden_layers"), c.positive("num_attention_heads")
        self.width, self.inner = c.positive("hidden_size"), c.positive("intermediate_size")
        self.rows = {
            "word": c.positive("vocab_size"),
            "position": c.positive("max_position_embeddings", int, 512),
            "token_type": c.positive("type_vocab_size", int, 2),
        }
        if self.width % self.heads:
            raise c.invalid("num_attention_heads", "it must divide hidden_size")
        c.only("embedding_size", self.width)
        heads = "pooler_.*", "classifier_.*", "sbert_ce_.*", "tie_word_embeddings"
        # Shared key heads would show in the tensors' shapes.
        refuse_rest_of_config(c, *heads, *GENERATION_KEYS, "num_key_value_heads")

    def load(self, stored: Mapping[str, Any], dtype: str) -> None:
        tensors, width = Tensors(stored, current_name, dtype, self.f.device), self.width
        parts = {f"attention.self.{part}": (width, width) for part in ("query", "key", "value")}
        parts |= {"attention.output.dense": (width, width)}
        parts |= {"intermediate.dense": (self.inner, width), "output.dense": (width, self.inner)}
        norms = dict.fromkeys(["attention.output.LayerNorm", "output.LayerNorm"], (width,))
        shapes: dict[str, tuple[int, ...]] = {"embeddings.LayerNorm": (width,)}
        for n in range(self.layers):
            shapes |= {f"encoder.layer.{n}.{k}": v for k, v in (*parts.items(), *norms.items())}
        biases = {f"{name}.bias": shape[:1] for name, shape in shapes.items()}
        shapes |= {f"embeddings.{kind}_embeddings": (n, width) for kind, n in self.rows.items()}
        wanted = {f"{name}.weight": shape for name, shape in shapes.items()} | biases
        for name, shape in track(wanted.items(), "Loading", console=Console(stderr=True)):
            x = tensors.take(name, *shape)
            self.w[name] = self.f.tensor(x.dequantize(dtype) if type(x) is bc.QuantTensor else x)
        tensors.refuse_rest("BERT", *UNUSED)

    def of(self, layer: str) -> tuple[Any, Any]:
        return self.w[f"{layer}.weight"], self.w[f"{layer}.bias"]

    def layer(self, name: str, x: Any, starts: Any, longest: int) -> Any:
        ops = self.f.ops

        def add_and_norm(y: Any, x: Any, block: str) -> Any:
            y = ops.linear(y, *self.of(f"{name}.{block}.dense"))
            return ops.add_layer_norm(y, x, *self.of(f"{name}.{block}.LayerNorm"), self.eps)[0]

        heads, window = (x.shape[0], self.heads, -1), (-1, 0 if self.causal else -1)
        q, k, v = (
            ops.reshape(ops.linear(x, *self.of(f"{name}.attention.self.{part}")), heads)
            for part in ("query", "key", "value")
        )
        y = ops.varlen_attn(q, k, v, starts, starts, longest, longest, window_size=window)
        x = add_and_norm(ops.reshape(y, x.shape), x, "attention.output")
        y = ops.linear_activation(x, *self.of(f"{name}.intermediate.dense"), self.activation)
        return add_and_norm(y, x, "output")

    def __call__(self, encoded: Sequence[Sequence[int]]) -> Any:
        """The last state of each token, [tokens, width]."""
        ops, lengths = self.f.ops, [len(tokens) for tokens in encoded]
        columns = {
            "word": np.concatenate(encoded),
            "position": np.concatenate([np.arange(length) for length in lengths]),
            "token_type": np.zeros(1),
        }
        word, position, kind = (
            ops.embedding(self.f.ints(ids), self.w[f"embeddings.{name}_embeddings.weight"])
            for name, ids in columns.items()
        )
        norm, starts = self.of("embeddings.LayerNorm"), self.f.ints(np.cumsum([0, *lengths]))
        x, _ = ops.add_layer_norm(ops.add(word, kind), position, *norm, self.eps)
        for n in range(self.layers):
            x = self.layer(f"encoder.layer.{n}", x, starts, max(lengths))
        return x
