"""The several tensors of a quantised layer, gathered into one QuantTensor."""

import re
from collections.abc import Callable
from functools import partial

from baracuda_core.api.quant_tensor import QuantTensor
from baracuda_core.base.errors import require
from baracuda_core.formats.mapping import reading
from baracuda_core.formats.quantization_config import RAW, QuantizationConfig
from baracuda_core.formats.readers import compressed_tensors, fp4, fp8, gptq, nf4
from baracuda_core.formats.readers.untaken import Untaken
from baracuda_core.formats.stored import Stored, Unreadable

# Parts of layers whose codes would pass for plain weights.
_UNREAD = {"SCB": "bitsandbytes' int8"}
_ORPHANS = "qzeros", "quant_map", "weight_scale_2", "weight_global_scale"
# A layer's tensors that leave its weight as it is: those for rounding activations and KV caches.
_BESIDE = re.compile(r"bias|(input|output)_(scale|global_scale|zero_point)|[qkv]_(scale|bias)")


def may_have_codes(tensors: dict[str, Stored | Unreadable]) -> bool:
    stored = Untaken(tensors)
    return any(
        not x.dtype.inexact or fp8.may_be_blocked(stored, name) for name, x in stored.items()
    )


def gathered(
    tensors: dict[str, Stored | Unreadable], settings: QuantizationConfig
) -> dict[str, Stored | Unreadable | QuantTensor]:
    rest = Untaken(tensors)
    weights: dict[str, QuantTensor] = {}
    for name, tensor in list(rest.items()):
        with reading(tensor.file.path, name.partition(nf4.STATE)[0]):
            if name in rest and (found := _reader(rest, name, settings)):
                weight, read = found
                if not weights:
                    settings.check()
                    settings.require_plain_weights()
                made = read()
                require(weight not in rest and weight not in weights, f"the model has {weight} too")
                weights[weight] = made
    _check_leftovers(rest, weights, bool(settings))
    return {**rest, **weights, **rest.unreadable}


def _reader(
    rest: Untaken, name: str, settings: QuantizationConfig
) -> tuple[str, Callable[[], QuantTensor]] | None:
    """If this tensor marks a quantised layer, the name of its weight and a way to read that."""
    part = name.rpartition(".")[2]
    layer = name.removesuffix(part)
    if part == "qweight":
        return f"{layer}weight", partial(gptq.read, rest, layer, settings)
    if part == "weight_packed":
        return f"{layer}weight", partial(compressed_tensors.read, rest, layer, settings)
    if nf4.STATE in name:
        weight = name.partition(nf4.STATE)[0]
        return weight, partial(nf4.read, rest, weight, name)
    if part == "weight" and f"{name}_scale_2" in rest:
        return name, partial(fp4.read_modelopt, rest, name, settings)
    if fp4.is_blocks(rest, name, settings):
        return name[: -len("_blocks")], partial(fp4.read_blocks, rest, name)
    if found := fp8.scales_and_block(rest, name, settings):
        return name, partial(fp8.read, rest, name, *found)
    return None


def _check_leftovers(rest: Untaken, weights: dict[str, QuantTensor], quantised: bool) -> None:
    places = {name: name.rpartition(".")[::2] for name in rest}
    for name, (layer, part) in places.items():
        with reading(rest[name].file.path, name):
            require(part not in _UNREAD, f"its format, {_UNREAD.get(part)}, is unknown; {RAW}")
            require(
                not part.endswith(_ORPHANS),
                f"the rest of its quantised layer is missing; open all the shards, or {RAW}",
            )
            require(
                _BESIDE.fullmatch(part) or not (layer in weights or f"{layer}.weight" in weights),
                f"it is an unknown part of a quantised layer; {RAW}",
            )
    scaled = {layer for layer, part in places.values() if "scale" in part}
    for name, (layer, part) in places.items():
        if part == "weight" and (quantised or layer in scaled):
            with reading(rest[name].file.path, name):
                dtype = rest[name].dtype
                require(dtype.inexact, f"it holds {dtype} codes of an unknown format; {RAW}")
