"""Sentence embeddings from a BERT model, as sentence-transformers computes them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from baracuda_core import formats
from baracuda_core.text import Tokenizer
from models import sentence_modules
from models.bert_encoder import Bert
from models.command import supported
from models.frameworks import Core
from models.sentence_modules import POOLINGS, Dense, Normalize, Pooling
from models.settings import Settings

TEXT_ONLY = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}


class SentenceEncoder:
    def __init__(self, f: Core, model: str, dtype: str = "float32") -> None:
        self.f, folder = f, formats.fetch(model, weights=False)
        (_, encoder), (_, pooling), *rest = sentence_modules.listed(folder)
        self.bert, self.pooling = Bert(f, folder / encoder), Pooling(f, folder / pooling)
        self.tokenizer = Tokenizer.from_folder(folder / encoder)
        self._read_encoder_settings(folder / encoder)
        self._read_model_settings(folder)
        folder = formats.fetch(model)
        self.bert.load(formats.open(folder / encoder), dtype)
        self.modules = [
            (Dense if kind == "Dense" else Normalize)(f, folder / at) for kind, at in rest
        ]

    def _read_encoder_settings(self, folder: Path) -> None:
        c = Settings.of(folder / "sentence_bert_config.json")
        # A tokenizer with no limit has 1e30 for one.
        limit = formats.read_json(folder / "tokenizer_config.json").get("model_max_length")
        limit = c.positive("max_seq_length", int, limit if type(limit) in (int, float) else np.inf)
        self.limit = int(min(limit, self.bert.rows["position"]))
        if c.get("do_lower_case", bool, False):
            from tokenizers import normalizers  # Tokenizer has said how to install it, if need be

            inner = self.tokenizer.inner
            steps = normalizers.Lowercase(), inner.normalizer
            inner.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        c.only("transformer_task", "feature-extraction")
        c.only("module_output_name", "token_embeddings")
        c.only("modality_config", TEXT_ONLY)
        c.refuse_rest("unpad_inputs")

    def _read_model_settings(self, folder: Path) -> None:
        c = Settings.of(folder / "config_sentence_transformers.json")
        c.only("model_type", "SentenceTransformer")
        prompts, name = c.section("prompts"), c.get("default_prompt_name", str, None)
        self.prompt = "" if name is None else prompts.get(name, str)
        self.features = c.positive("truncate_dim", int, None)
        c.refuse_rest("__version__", "similarity_fn_name")

    def _skipped(self) -> int:
        """The prompt's tokens, with the special ones before it, if pooling leaves them out."""
        if self.pooling.include_prompt or not self.prompt:
            return 0
        tokens = self.tokenizer.encode(self.prompt, self.limit)
        last = self.tokenizer.inner.get_added_tokens_decoder().get(tokens[-1])
        return len(tokens) - bool(last and last.special)

    def __call__(self, texts: Sequence[str], pooling: str | None = None) -> Any:
        """float32 [texts, features] of unit length. A long text is cut to the model's limit."""
        ops, modes = self.f.ops, [pooling] if pooling else self.pooling.modes
        supported("the pooling", modes[0], *POOLINGS.values())
        encoded = [self.tokenizer.encode(self.prompt + text, self.limit) for text in texts]
        states, lengths = ops.astype(self.bert(encoded), "float32"), np.array([*map(len, encoded)])
        x = ops.cat([self.pooling(mode, states, lengths, self._skipped()) for mode in modes], 1)
        for module in self.modules:
            x = module(x)
        if self.features:
            x = ops.narrow(x, 1, 0, min(self.features, x.shape[1]))
        return ops.normalize(x)
