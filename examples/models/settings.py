"""A model's settings, each of which is read, known to be harmless, or refused by name."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import baracuda_core as bc
from baracuda_core import formats
from models.command import supported

REQUIRED: Any = object()
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_KINDS |= {list: "a list", dict: "an object"}
# Tools add notes of their own to transformers' files. A name with one of these words is no note.
COMPUTATION = (
    "(?!_)(.*_)?(rope|rotary|alibi|position|pos|attn|attention|causal|bidirectional|window|sliding"
    "|head|qk|qkv|norm|layernorm|ln|eps|epsilon|scale|scaling|multiplier|mup|cap|softcap"
    "|softcapping|logit|clip|clamp|bias|act|activation|mlp|ffn|expert|moe|layer|residual|parallel"
    "|embed|embedding|emb|hidden|weight|quant|quantization|compression|sparsity|lora|adapter"
    "|penalty|cutoff|top)s?(_.*)?"
)


class Settings:
    def __init__(self, values: Mapping[str, Any], source: str | Path) -> None:
        self.values, self.source, self._seen = values, str(source), set[str]()

    @classmethod
    def of(cls, file: Path) -> Self:
        """Empty where there is no such file."""
        return cls(formats.read_json(file), file)

    def get(self, key: str, kind: type, default: Any = REQUIRED) -> Any:
        """Null counts as absent."""
        self._seen.add(key)
        if (value := self.values.get(key)) is None:
            if default is REQUIRED:
                raise bc.FormatError(f"{self.source} lacks {key!r}")
            return default
        if kind in (int, float) and type(value) in (int, float):
            if abs(value) < 2**63 and math.isclose(kind(value), value, rel_tol=1e-15):
                return kind(value)
        elif type(value) is kind:
            return value
        raise self.invalid(key, f"it must be {_KINDS[kind]}")

    def positive(self, key: str, kind: type = int, default: Any = REQUIRED) -> Any:
        value = self.get(key, kind, default)
        if value is not default and value <= 0:
            raise self.invalid(key, "it must be positive")
        return value

    def section(self, key: str) -> "Settings":
        return Settings(self.get(key, dict, {}), f"{self.source}: {key}")

    def only(self, key: str, *known: Any, what: str | None = None) -> Any:
        """One of `known`, of which the first is the default."""
        self._seen.add(key)
        value = known[0] if self.values.get(key) is None else self.values[key]
        supported(f"{self.source}: {what or key}", value, *known)
        return value

    def invalid(self, key: str, reason: str) -> bc.FormatError:
        return bc.FormatError(f"{self.source}: {key} is {self.values.get(key)!r:.80}; {reason}")

    def unsupported(self, key: str) -> bc.UnsupportedError:
        return bc.UnsupportedError(
            f"{self.source}: {key} is {self.values[key]!r:.80}, which is not supported"
        )

    def refuse_rest(self, *harmless: str, among: str = ".*") -> None:
        """Refuses the first key that is switched on, and was not read. Both are patterns."""
        for key, value in self.values.items():
            matters = value and key not in self._seen and re.fullmatch(among, key)
            if matters and not any(re.fullmatch(pattern, key) for pattern in harmless):
                raise self.unsupported(key)


def refuse_rest_of_config(c: Settings, *harmless: str) -> None:
    """For the config.json of any architecture."""
    if any(name.startswith("AutoModel") for name in c.get("auto_map", dict, {})):
        raise c.unsupported("auto_map")  # the model has code of its own
    c.section("quantization_config").only("quant_method", "gptq", "awq", "bitsandbytes")
    training = ".*dropout.*", "output_.*", "(use_)?flash_att.*", "attn_implementation"
    c.refuse_rest(*harmless, *training, among=COMPUTATION)


def refuse_adapter(folder: Path) -> None:
    if (file := folder / "adapter_config.json").exists():
        raise bc.UnsupportedError(f"{file}: adapters are not supported; merge it into the model")
