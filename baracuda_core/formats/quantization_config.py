"""What a quantiser recorded beside its weights."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from baracuda_core.base.errors import require
from baracuda_core.formats.mapping import read_json, reading

RAW = "raw=True gives the stored tensors"
# Their files may mix formats, so their settings are checked by the readers of single layers.
_MIXED_METHODS = ("fp8", "fbgemm_fp8", "compressed-tensors", "modelopt", "mxfp4")

_SYNONYMS = {"w_bit": "bits", "wbits": "bits", "q_group_size": "group_size"}
_SYNONYMS |= {"method": "quant_method", "checkpoint_format": "format", "version": "format"}
_READ = {"quant_method", "bits", "group_size", "format", "desc_act", "dynamic", "meta", "backend"}
# How the codes were found, which layers have them, what the tensors also show, and which kernel
# to use: from AutoGPTQ, GPTQModel, optimum, AutoRound, AutoAWQ and transformers.
_HARMLESS = {
    *("sym", "zero_point", "pack_dtype", "scale_dtype", "lm_head", "static_groups", "mse"),
    *("damp_percent", "damp_auto_increment", "true_sequential", "act_group_aware", "hyb_act"),
    *("dataset", "tokenizer", "batch_size", "pad_token_id", "model_seqlen", "max_input_length"),
    *("model_name_or_path", "model_file_base_name", "cache_block_outputs", "provider"),
    *("block_name_to_quantize", "module_name_preceding_first_block", "to_quant_block_names"),
    *("modules_in_block_to_quantize", "modules_to_not_convert", "quant_block_list"),
    *("use_cuda_fp16", "use_exllama", "disable_exllama", "exllama_config", "use_exllama_v2"),
    *("do_fuse", "fuse_max_seq_len", "modules_to_fuse", "autoround_version", "iters", "lr"),
    *("minmax_lr", "nsamples", "seqlen", "amp", "gradient_accumulate_steps", "train_bs"),
    *("enable_minmax_tuning", "enable_quanted_input", "enable_norm_bias_tuning"),
    *("low_gpu_mem_usage", "load_in_4bit", "load_in_8bit", "_load_in_4bit", "_load_in_8bit"),
}
_NEUTRAL = {"data_type": "int", "act_bits": 16}


class QuantizationConfig:
    """The settings of config.json and of the quantiser's own files, under one name each."""

    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self._folder, text = folder, config.get("text_config")
        holders = [config, text] if isinstance(text, dict) else [config]
        sources = [("config.json", holder.get("quantization_config") or {}) for holder in holders]
        for name in ("quantize_config.json", "quant_config.json"):
            sources.append((name, read_json(folder / name)))
        self._given: dict[str, list[tuple[Any, str]]] = {}
        for file, settings in sources:
            with reading(folder / file):
                require(isinstance(settings, dict), "its quantization_config is not a JSON object")
            if settings.get("quant_method") == "compressed-tensors":
                settings = settings | {"version": None}  # its release, whereas AWQ's is a layout
            for key, value in settings.items():
                if value is not None:
                    value = value.lower() if isinstance(value, str) else value
                    said = value, f"{file}'s {key} is {value!r:.80}"
                    self._given.setdefault(_SYNONYMS.get(key, key), []).append(said)

    def __bool__(self) -> bool:
        return bool(self._given)

    def get(self, key: str, default: Any = None) -> Any:
        (value, first), *others = self._given.get(key, [(default, "")])
        for other, second in others:
            require(other == value, f"{first}, but {second}; {RAW}")
        return value

    def _all(self, key: str) -> list[Any]:
        return [value for value, _ in self._given.get(key, ())]

    @property
    def activation_order(self) -> bool:
        return any(value not in (False, "false") for value in self._all("desc_act"))

    @property
    def per_layer(self) -> bool:
        return any(self._all("dynamic"))

    @property
    def by_gptqmodel(self) -> bool:
        metas = (meta for meta in self._all("meta") if isinstance(meta, dict))
        return any("gptqmodel" in str(meta.get("quantizer")).lower() for meta in metas)

    @cached_property
    def modelopt_algorithms(self) -> set[str]:
        """ModelOpt's own file may stand beside config.json, or in its place."""
        own = read_json(self._folder / "hf_quant_config.json").get("quantization")
        holders = (each for each in (own, *self._all("quantization")) if isinstance(each, dict))
        found = [*self._all("quant_algo"), *(holder.get("quant_algo") for holder in holders)]
        return {str(name).upper() for name in found if name}

    @cached_property
    def schemes(self) -> list[dict[str, Any]]:
        """How each of compressed-tensors' groups of layers has its weights quantised."""
        groups = _members(self.get("config_groups"))
        found = (group.get("weights") for group in groups)
        return [{key: integral(value) for key, value in s.items()} for s in _members([*found])]

    def require_plain_weights(self) -> None:
        """compressed-tensors can save sparse weights, and ones that expect rotated activations."""
        for sparsity in self._all("sparsity_config"):
            kind = sparsity.get("format", "dense") if isinstance(sparsity, dict) else sparsity
            require(kind == "dense", f"its sparsity_config, {kind!r:.80}, is not supported; {RAW}")
        for config in _members(self._all("transform_config")):
            for group in _members(config.get("config_groups")):
                for place in (each.get("location") for each in _members(group.get("apply"))):
                    require(
                        place in ("weight_input", "weight_output"),
                        f"its transform_config acts on {place!r:.80} as the model runs, which is "
                        f"not supported; {RAW}",
                    )

    def check(self) -> None:
        """Refuses a setting that is neither applied nor known to leave the weights as they are."""
        method = self.get("quant_method")
        if method in _MIXED_METHODS:
            return
        known = None, "awq", "gptq", "bitsandbytes"
        require(method in known, f"its quant_method, {method}, is unknown; {RAW}")
        require("llm-awq" not in self._all("backend"), f"its backend, llm-awq, is unknown; {RAW}")
        for key, values in self._given.items():
            if key not in _READ and not key.startswith(("bnb_4bit_", "llm_int8_")):
                for value, said in values:
                    require(_is_harmless(key, value), f"{said}, which is not supported; {RAW}")
        # Settings for single layers. Their bits and groups are read from their tensors.
        for dynamic in self._all("dynamic"):
            require(isinstance(dynamic, dict), "its 'dynamic' is not a JSON object")
            for layers, own in dynamic.items():
                for key, value in own.items() if isinstance(own, dict) else ():
                    require(
                        key in ("bits", "group_size", "desc_act") or _is_harmless(key, value),
                        f"'dynamic' sets {key} for {layers!r}, which is not supported; {RAW}",
                    )


def integral(value: Any) -> Any:
    """128.0 and "128" as 128, in a list too. Anything else as it is."""
    if isinstance(value, list):
        return [item if isinstance(item, list) else integral(item) for item in value]
    whole = re.fullmatch(r"(-?[0-9]{1,18})(\.0)?", str(value))
    return int(whole[1]) if whole else value


def _members(whole: Any) -> list[dict[str, Any]]:
    """The objects in a JSON object or array."""
    items = whole.values() if isinstance(whole, dict) else whole if isinstance(whole, list) else ()
    return [item for item in items if isinstance(item, dict)]


def _is_harmless(key: str, value: Any) -> bool:
    return not value or key in _HARMLESS or value == _NEUTRAL.get(key)
