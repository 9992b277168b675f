"""Reads a Llama-family model from a Hugging Face folder or from a GGUF file."""

from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

import baracuda_core as bc
from baracuda_core import formats
from baracuda_core.text import Tokenizer
from models.frameworks import Core
from models.generation_config import Generation, gguf_generation, transformers_generation
from models.llama import Config, Layer, Matrix, Weights, gguf_format
from models.llama_config import MLP, QKV, gguf_config, transformers_config
from models.settings import refuse_adapter
from models.tensors import Tensors

# Parts of a tensor's name in transformers, and in llama.cpp.
GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.layers": "blk",
    "model.norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{x}_proj": f"attn_{x}" for x in "qkv"},
    **{f"mlp.{x}_proj": f"ffn_{x}" for x in ("gate", "up", "down")},
}


def gguf_name(name: str) -> str:
    if name.startswith(("embed_tokens.", "layers.", "norm.")):  # saved without its head
        name = f"model.{name}"
    for theirs, ours in GGUF_NAMES.items():
        name = name.replace(theirs, ours)
    return name


def stacked(matrices: list[Matrix]) -> list[Matrix]:
    if format := gguf_format(*matrices):
        return [bc.QuantTensor(bc.ops.cat([w.data for w in matrices]), format)]
    return matrices if isinstance(matrices[0], bc.QuantTensor) else [bc.ops.cat(matrices)]


def load_weights(f: Core, c: Config, stored: Mapping[str, Any], dtype: str) -> Weights:
    """From tensors under either set of names. Quantised matrices stay packed."""
    tensors = Tensors(stored, gguf_name, dtype, f.device)
    queries, keys = c.heads * c.head_size, c.kv_heads * c.head_size
    shapes = dict(zip(QKV, [(queries, c.width), (keys, c.width), (keys, c.width)]))
    shapes |= dict(zip(MLP, [(c.inner, c.width), (c.inner, c.width), (c.width, c.inner)]))
    shapes |= {"attn_output": (c.width, queries), "output": (c.vocabulary, c.width)}

    def bias(place: str, part: str) -> Any:
        name = f"{place}{part}.bias"
        if part in c.biased:
            return tensors.take(name, *shapes[part][:1])
        # AutoGPTQ gives every layer a bias, of zeros where the model has none.
        if name in tensors and tensors.take(name, *shapes[part][:1]).numpy().any():
            raise bc.FormatError(
                f"the model has {tensors.names[name]}, but its model_type, attention_bias and "
                "mlp_bias give it no such bias"
            )
        return None

    def layer(n: int) -> Layer:
        at = f"blk.{n}."
        qkv = [tensors.take(f"{at}{part}.weight", *shapes[part]) for part in QKV]
        alike = groupby(qkv, lambda w: getattr(w, "format", None))
        qkv = [f.tensor(w) for _, group in alike for w in stacked(list(group))]
        norms = (tensors.take(f"{at}{x}_norm.weight", c.width) for x in ("attn", "ffn"))
        others = (tensors.take(f"{at}{x}.weight", *shapes[x]) for x in ("attn_output", *MLP))
        attention_norm, mlp_norm, output, *mlp = map(f.tensor, (*norms, *others))
        biases = [bias(at, part) for part in (*QKV, "attn_output", *MLP)]
        biases[:3] = [None if biases[0] is None else bc.ops.cat(biases[:3])]
        qkv_bias, *biases = (None if x is None else f.tensor(x) for x in biases)
        return Layer(attention_norm, qkv, qkv_bias, output, mlp_norm, *mlp, *biases)

    layers = [*map(layer, track(range(c.layers), "Loading", console=Console(stderr=True)))]
    # Of two tied tensors, a writer may keep either. If it kept both, each is used as it is.
    ends = ["token_embd.weight", "output.weight"]
    if c.tied:
        ends = [name for name in ends if name in tensors] or ends
    matrices = [tensors.take(name, *shapes["output"]) for name in ends]
    if isinstance(matrices[0], bc.QuantTensor) and not gguf_format(matrices[0]):
        matrices.insert(0, matrices[0].dequantize(dtype))  # its rows cannot be picked while packed
    matrices = [f.tensor(w) for w in matrices]
    norm, head_bias = f.tensor(tensors.take("output_norm.weight", c.width)), bias("", "output")
    tensors.refuse_rest(
        "Llama", r".*\.inv_freq", *["rope_freqs.weight"] * ("long_factor" in c.rope)
    )
    head_bias = None if head_bias is None else f.tensor(head_bias)
    return Weights(matrices[0], layers, norm, matrices[-1], head_bias)


def is_gguf(path: Path, is_local: bool) -> bool:
    """A config.json may lie beside a GGUF file, whose weights it does not describe."""
    if not path.is_dir():
        return path.suffix not in (".safetensors", ".json") or not (
            path.with_name("config.json").exists()
        )
    if is_local and any(path.glob("*.gguf")) and not any(path.glob("*.safetensors")):
        return True
    return not (path / "config.json").exists()


class LlamaFiles:
    """Has the configuration and the tokenizer before any weights are read."""

    def __init__(self, model: str) -> None:
        self.model, path = model, formats.fetch(model, weights=False)
        self._folder = path if path.is_dir() else path.parent
        self._gguf = None
        if is_gguf(path, is_local=path == Path(model).expanduser()):
            self._gguf = formats.open(path)
            self.config = gguf_config(self._gguf)
            self.tokenizer = Tokenizer.from_gguf(self._gguf.metadata)
        else:
            refuse_adapter(self._folder)
            file = self._folder / "config.json"
            self.config = transformers_config(formats.read_json(file), str(file))
            self.tokenizer = Tokenizer.from_folder(self._folder)

    def generation(self) -> Generation:
        if self._gguf is None:
            return transformers_generation(self._folder)
        return gguf_generation(self._gguf.metadata, self._gguf.path)

    def weights(self, framework: Core, dtype: str) -> Weights:
        tensors = self._gguf or formats.open(formats.fetch(self.model))
        return load_weights(framework, self.config, tensors, dtype)
