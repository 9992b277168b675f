"""The modules of sentence-transformers that follow the encoder."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import baracuda_core as bc
from baracuda_core import formats
from baracuda_core.formats.mapping import json_value, reading
from models.command import supported
from models.frameworks import Core
from models.settings import Settings
from models.tensors import Tensors

# Older files have a switch for each mode, and the vectors are joined in this order.
POOLINGS = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean"}
POOLINGS |= {"mean_sqrt_len_tokens": "mean_sqrt_len_tokens", "weightedmean_tokens": "weightedmean"}
POOLINGS |= {"lasttoken": "lasttoken"}
ACTIVATIONS = {"activation.Tanh": "tanh", "linear.Identity": None, "activation.ReLU": "relu"}
ACTIVATIONS |= {"activation.GELU": "gelu", "activation.Sigmoid": "sigmoid"}


def listed(folder: Path) -> list[tuple[str, Path]]:
    """Each module's class, and its folder within the model's: an encoder, pooling, and the rest."""
    if not (file := folder / "modules.json").exists():
        return [("Transformer", Path()), ("Pooling", Path("1_Pooling"))]
    with reading(file):
        entries = json_value(file.read_bytes(), "the file")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise bc.FormatError(f"{file} is not a list of modules")
    modules = []
    for entry in (Settings(entry, file) for entry in entries):
        name, place = entry.get("type", str), Path(entry.get("path", str, ""))
        kind = name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name
        supported("the module", kind, "Transformer", "Pooling", "Dense", "Normalize", "Dropout")
        if place.anchor or ".." in place.parts:
            raise entry.invalid("path", "it must be within the model's folder")
        if kind in ("Pooling", "Dense") and not (folder / place / "config.json").exists():
            raise bc.FormatError(f"{folder / place / 'config.json'} is missing")
        entry.refuse_rest("idx", "name")
        modules += [(kind, place)] * (kind != "Dropout")
    kinds = [kind for kind, _ in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not {*kinds[2:]} <= {"Dense", "Normalize"}:
        raise bc.UnsupportedError(
            f"{file}: the modules are {', '.join(kinds)}; only a Transformer, then Pooling, then "
            "any of Dense and Normalize are supported"
        )
    return modules


class Pooling:
    def __init__(self, f: Core, folder: Path) -> None:
        self.f, c = f, Settings.of(folder / "config.json")
        on = [mode for key, mode in POOLINGS.items() if c.get(f"pooling_mode_{key}", bool, False)]
        if isinstance(c.values.get("pooling_mode"), list):
            self.modes = c.get("pooling_mode", list) or ["mean"]
        else:
            self.modes = [mode] if (mode := c.get("pooling_mode", str, None)) else on or ["mean"]
        for mode in self.modes:
            supported("the pooling", mode, *POOLINGS.values())
        self.include_prompt = c.get("include_prompt", bool, True)
        c.refuse_rest("(word_)?embedding_dimension")

    def __call__(self, mode: str, x: Any, lengths: NDArray[Any], skipped: int) -> Any:
        """Over the tokens of each text but its first `skipped`."""
        f, ops, texts = self.f, self.f.ops, len(lengths)
        ends, owners = np.cumsum(lengths), np.repeat(np.arange(texts), lengths)
        if (lengths <= skipped).any():
            raise bc.ArgumentValueError("a text has no tokens to pool")
        if mode in ("cls", "lasttoken"):
            rows = ends - lengths + skipped if mode == "cls" else ends - 1
            return ops.index_select(x, 0, f.ints(rows))
        positions = np.arange(ends[-1]) - (ends - lengths)[owners]
        if skipped:
            (rows,) = np.nonzero(positions >= skipped)
            x, owners, positions = (
                ops.index_select(x, 0, f.ints(rows)),
                owners[rows],
                positions[rows],
            )
        if mode == "max":
            return ops.segment_max(x, f.ints(owners), texts, indices_are_sorted=True)
        weights = positions + 1.0 if mode == "weightedmean" else np.ones(len(owners))
        totals = np.bincount(owners, weights) ** (0.5 if mode == "mean_sqrt_len_tokens" else 1)
        x = ops.mul(x, f.tensor((weights / totals[owners]).astype(np.float32)[:, None]))
        return ops.segment_sum(x, f.ints(owners), texts, indices_are_sorted=True)


def settings_of_embedding(folder: Path) -> Settings:
    """A module can also be pointed at the tokens' vectors."""
    c = Settings.of(folder / "config.json")
    c.only("module_input_name", "sentence_embedding")
    c.only("module_output_name", "sentence_embedding")
    return c


class Normalize:
    def __init__(self, f: Core, folder: Path) -> None:
        self.f = f
        settings_of_embedding(folder).refuse_rest()

    def __call__(self, x: Any) -> Any:
        return self.f.ops.normalize(x)


class Dense:
    def __init__(self, f: Core, folder: Path) -> None:
        self.f, c = f, settings_of_embedding(folder)
        classes = {f"torch.nn.modules.{name}": op for name, op in ACTIVATIONS.items()}
        self.activation = classes[c.only("activation_function", *classes)]
        shape, biased = (
            (c.positive("out_features"), c.positive("in_features")),
            c.get("bias", bool, True),
        )
        c.refuse_rest()
        tensors = Tensors(formats.open(folder), str, "float32", f.device)
        self.weight = f.tensor(tensors.take("linear.weight", *shape))
        self.bias = f.tensor(tensors.take("linear.bias", shape[0])) if biased else None
        tensors.refuse_rest("a Dense module")

    def __call__(self, x: Any) -> Any:
        y = self.f.ops.linear(x, self.weight, self.bias)
        return getattr(self.f.ops, self.activation)(y) if self.activation else y
