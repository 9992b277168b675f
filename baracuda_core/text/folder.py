"""The tokenizer of a Hugging Face folder: tokenizer.json, and the settings that overrule it."""

from pathlib import Path
from typing import Any

from baracuda_core.base.errors import FormatError, UnsupportedError
from baracuda_core.base.extras import need
from baracuda_core.formats import read_json
from baracuda_core.text.gguf_vocabulary import SPACE
from baracuda_core.text.pre_tokenizers import TEKKEN

_USUAL_TOKENS = {
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "GPT2Tokenizer": dict.fromkeys(["bos_token", "eos_token", "unk_token"], "<|endoftext|>"),
    "Qwen2Tokenizer": dict.fromkeys(["eos_token", "pad_token", "unk_token"], "<|endoftext|>"),
}
_MISTRALS = ("mistral", "mistral3", "ministral", "pixtral", "voxtral")
# For these classes and model types, transformers takes tokenizer.json as it is.
_PLAIN_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
_PLAIN_MODELS = (*_MISTRALS, "mixtral", "ministral3", "phi3", "phimoe", "modernbert")
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise FormatError(f"{path}: {error}") from None


class Folder:
    """`named` has the texts of special tokens, by the names that templates use."""

    def __init__(self, path: Path) -> None:
        self.path, self.t = path, need("tokenizers")
        source = _text(path / "tokenizer.json")
        try:
            self.inner = self.t.Tokenizer.from_str(source)
        except Exception as error:  # the package raises nothing narrower
            raise FormatError(f"{path / 'tokenizer.json'}: {error}") from None
        self.config = read_json(path / "config.json")
        self.settings = read_json(path / "tokenizer_config.json")
        if "added_tokens_decoder" not in self.settings:
            self.settings |= read_json(path / "special_tokens_map.json")
        if self.settings.get("sanitize_control_tokens"):
            raise self._unsupported("tokenizer_config.json", "sanitize_control_tokens")
        try:
            self._follow_the_class()
            self.named = self._add_tokens()
            self.templates = self._templates()
        except (AttributeError, KeyError, TypeError) as error:
            raise FormatError(f"{path / 'tokenizer_config.json'} is malformed: {error!r}") from None
        self.inner.encode_special_tokens = bool(self.settings.get("split_special_tokens"))
        side = (self.inner.truncation or {}).get("direction", "right")
        self.truncation_side = self.settings.get("truncation_side", side)
        if self.truncation_side not in ("left", "right"):
            raise self._unsupported("tokenizer_config.json", "truncation_side")

    def _unsupported(self, file: str, key: str) -> UnsupportedError:
        return UnsupportedError(f"{self.path / file}: its {key} is not supported")

    def _follow_the_class(self) -> None:
        """A model's own class builds its normalizer and pre-tokenizer from the settings."""
        inner, settings, steps = self.inner, self.settings, self.t.pre_tokenizers
        name = settings.get("tokenizer_class") or self.config.get("tokenizer_class") or ""
        name, model = name.removesuffix("Fast"), self.config.get("model_type")
        split, prefix = inner.pre_tokenizer, settings.get("add_prefix_space")
        splits = [*split] if isinstance(split, steps.Sequence) else [split]
        byte_level = [step for step in splits if isinstance(step, steps.ByteLevel)]
        if settings.get("fix_mistral_regex") and model in _MISTRALS and len(splits) > 1:
            inner.pre_tokenizer[0] = steps.Split(self.t.Regex(TEKKEN), "isolated")
        usual = _USUAL_TOKENS.get(name, {}).items()
        self.settings = {k: t for k, t in usual if inner.token_to_id(t) is not None} | settings
        if name in _PLAIN_CLASSES or model in _PLAIN_MODELS:
            return
        if name == "LlamaTokenizer" and not byte_level:
            where = "never" if prefix is False else "always" if settings.get("legacy") else "first"
            inner.normalizer = self.t.normalizers.Sequence([])
            inner.pre_tokenizer = steps.Metaspace(SPACE, where, split=False)
        elif prefix is not None and name not in ("LlamaTokenizer", "T5Tokenizer"):
            self._set_prefix(splits, prefix)
        if isinstance(inner.normalizer, self.t.normalizers.BertNormalizer):
            for key in _BERT_SETTINGS.keys() & settings.keys():
                setattr(inner.normalizer, _BERT_SETTINGS[key], settings[key])

    def _set_prefix(self, splits: list[Any], prefix: bool) -> None:
        steps = self.t.pre_tokenizers
        for step in splits:
            if isinstance(step, steps.ByteLevel) and prefix != step.add_prefix_space:
                if prefix and len(splits) > 1:  # it would go before each word
                    raise self._unsupported("tokenizer_config.json", "add_prefix_space")
                step.add_prefix_space = prefix
            elif isinstance(step, steps.Metaspace) and prefix == (step.prepend_scheme == "never"):
                step.prepend_scheme = "always" if prefix else "never"

    def _token(self, given: Any, **usual: bool) -> Any:
        fields = given if isinstance(given, dict) else {"content": given}
        flags = {flag: fields[flag] for flag in _FLAGS if flag in fields}
        return self.t.AddedToken(fields["content"], **flags | usual)

    def _add_tokens(self) -> dict[str, str]:
        settings = self.settings
        listed = settings.get("added_tokens_decoder") or {}
        self.inner.add_tokens([self._token(listed[n]) for n in sorted(listed, key=int)])
        named = {key: value for key, value in settings.items() if key.endswith("_token")}
        more = settings.get("extra_special_tokens") or []
        if isinstance(more, dict):
            named, more = named | more, []
        named |= settings.get("model_specific_special_tokens") or {}
        more = more or settings.get("additional_special_tokens") or []
        tokens = {
            name: self._token(given, special=True)
            for name, given in named.items()
            if isinstance(given, str | dict)
        }
        known = {token.content for token in self.inner.get_added_tokens_decoder().values()}
        special = [*tokens.values(), *(self._token(given, special=True) for given in more)]
        self.inner.add_tokens([token for token in special if token.content not in known])
        return {name: token.content for name, token in tokens.items()}

    def _templates(self) -> dict[str, str]:
        files = {"default": self.path / "chat_template.jinja"}
        files |= {file.stem: file for file in self.path.glob("additional_chat_templates/*.jinja")}
        if found := {name: _text(file) for name, file in files.items() if file.is_file()}:
            return found
        given = self.settings.get("chat_template") or {}
        if isinstance(given, list):
            return {entry["name"]: entry["template"] for entry in given}
        return {"default": given} if isinstance(given, str) else {**given}

    def stop_tokens(self) -> list[int]:
        generation = read_json(self.path / "generation_config.json")
        if generation.get("stop_strings"):
            raise self._unsupported("generation_config.json", "stop_strings")
        configs = generation, self.config, self.config.get("text_config") or {}
        given = [config.get("eos_token_id") for config in configs]
        given.append(self.inner.token_to_id(self.named.get("eos_token", "")))
        stops: Any = next((ids for ids in given if ids is not None), [])
        stops = stops if isinstance(stops, list) else [stops]
        if not all(type(n) is int for n in stops):
            raise FormatError(f"{self.path}: eos_token_id is {stops}, where token ids belong")
        return list(stops)
