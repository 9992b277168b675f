"""The tokenizer that a GGUF file's metadata describes, built with the tokenizers package."""

from collections.abc import Mapping
from typing import Any

from baracuda_core.base.errors import FormatError, UnsupportedError
from baracuda_core.base.extras import need
from baracuda_core.text import pre_tokenizers
from baracuda_core.text.gguf_special_tokens import CONTROL, UNKNOWN, USER_DEFINED, SpecialTokens

SPACE = "\u2581"  # as SentencePiece writes it
_PREFIX, _TEMPLATE = "tokenizer.ggml.", "tokenizer.chat_template"
# Each changes the tokens of a text, or those that may be generated, unless it is false or empty.
_UNSUPPORTED = (
    "dna_auto_tags",
    "normalizer.strip_accents",
    "precompiled_charsmap",
    "remove_extra_whitespaces",
    "suppress_tokens",
)
_NAMED = ("bos", "eos", "unk", "sep", "pad", "cls", "mask", "eot", "eom")


class _Keys(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise FormatError(f"the GGUF file has no {_PREFIX}{key}")


def _byte_level(t: Any, keys: _Keys, vocabulary: dict[str, int]) -> Any:
    style, steps = keys["pre"], t.pre_tokenizers
    if style not in pre_tokenizers.PATTERNS:
        raise UnsupportedError(f"the GGUF pre-tokenizer {style!r} is not supported")
    # The first of two equal merges counts.
    merges = [tuple(merge.split(" ")) for merge in dict.fromkeys(keys["merges"])]
    try:
        model = t.models.BPE(vocabulary, merges, ignore_merges=style in pre_tokenizers.WHOLE_WORDS)
    except Exception as error:  # the package raises nothing narrower
        raise FormatError(f"{_PREFIX}merges: {error}") from None
    splits = [steps.Split(t.Regex(words), "isolated") for words in pre_tokenizers.PATTERNS[style]]
    tokenizer = t.Tokenizer(model)
    tokenizer.pre_tokenizer = steps.Sequence([*splits, steps.ByteLevel(False, use_regex=False)])
    tokenizer.decoder = t.decoders.ByteLevel()
    return tokenizer


def _sentencepiece(t: Any, keys: _Keys, vocabulary: dict[str, int], unknown: int) -> Any:
    """SentencePiece stores no merges: it joins whichever pair makes the piece of best score."""
    scores, unknown_token = keys["scores"], keys["tokens"][unknown]
    if len(scores) < len(keys["tokens"]):
        raise FormatError(f"{_PREFIX}scores has fewer entries than there are tokens")
    by_score = sorted(vocabulary, key=lambda piece: -scores[vocabulary[piece]])
    pairs = ((piece[:n], piece[n:]) for piece in by_score for n in range(1, len(piece)))
    merges = [(a, b) for a, b in pairs if a in vocabulary and b in vocabulary]
    fallback = {"unk_token": unknown_token, "fuse_unk": True, "byte_fallback": True}
    return t.Tokenizer(t.models.BPE(vocabulary, merges, **fallback))


def _normalizer(steps: Any, keys: _Keys) -> Any:
    pieces = keys["model"] == "llama"
    wanted = [
        (keys.get("normalizer.nfc", keys["pre"] in pre_tokenizers.NFC), steps.NFC()),
        (keys.get("normalizer.lowercase"), steps.Lowercase()),
        (pieces and keys.get("add_space_prefix", True), steps.Prepend(SPACE)),
        (pieces, steps.Replace(" ", SPACE)),
    ]
    return steps.Sequence([step for on, step in wanted if on])


def _added_tokens(t: Any, keys: _Keys, special: SpecialTokens, model_name: str) -> list[Any]:
    # No key says that Phi-3's special tokens take the spaces after them.
    phi3 = "phi-3" in model_name.lower() or "phi3" in model_name.lower()
    return [
        t.AddedToken(
            token,
            special=type != USER_DEFINED,
            normalized=False,
            rstrip=phi3 and token not in ("<unk>", "<s>", "<|endoftext|>"),
        )
        for token, type in zip(keys["tokens"], special.types)
        if type in (UNKNOWN, CONTROL, USER_DEFINED)
    ]


def _post_processor(t: Any, keys: _Keys, ids: Mapping[str, int]) -> Any:
    usual = keys["model"] == "llama" or keys["pre"] in pre_tokenizers.ADDS_BOS
    first = ["bos"] if keys.get("add_bos_token", usual) else []
    last = ["eos"] if keys.get("add_eos_token") else []
    if missing := [role for role in first + last if role not in ids]:
        raise FormatError(f"the GGUF file has no {_PREFIX}{missing[0]}_token_id of its vocabulary")
    added = [(role, ids[role]) for role in first + last]
    return t.processors.TemplateProcessing([*first, "$A", *last], None, added)


def _checked_keys(metadata: Mapping[str, Any]) -> _Keys:
    keys = _Keys((k.removeprefix(_PREFIX), v) for k, v in metadata.items() if k.startswith(_PREFIX))
    if keys["model"] not in ("gpt2", "llama"):
        raise UnsupportedError(f"the GGUF tokenizer {keys['model']!r} is not supported")
    if not keys["tokens"]:
        raise FormatError(f"{_PREFIX}tokens is empty")
    refused = [key for key in _UNSUPPORTED if keys.get(key)]
    if keys.get("metaspace.prepend_scheme", "never") != "never":
        refused.append("metaspace.prepend_scheme")
    if refused:
        raise UnsupportedError(f"the GGUF file sets {_PREFIX}{refused[0]}, which is not supported")
    keys["pre"] = keys["model"] == "gpt2" and (keys.get("pre") or "default")
    return keys


def build(metadata: Mapping[str, Any]) -> tuple[Any, SpecialTokens, dict[str, str]]:
    """The tokenizer, its special tokens, and their texts by the names that templates use."""
    t, keys = need("tokenizers"), _checked_keys(metadata)
    vocabulary = {token: n for n, token in enumerate(keys["tokens"])}
    special = SpecialTokens(keys, vocabulary)
    if keys["model"] == "gpt2":
        tokenizer = _byte_level(t, keys, vocabulary)
    else:
        tokenizer = _sentencepiece(t, keys, vocabulary, special.ids["unk"])
    tokenizer.normalizer = _normalizer(t.normalizers, keys)
    tokenizer.add_tokens(_added_tokens(t, keys, special, metadata.get("general.name", "")))
    tokenizer.post_processor = _post_processor(t, keys, special.ids)
    named = {f"{r}_token": keys["tokens"][n] for r, n in special.ids.items() if r in _NAMED}
    return tokenizer, special, named


def chat_templates(metadata: Mapping[str, Any]) -> dict[str, str]:
    return {
        key[len(_TEMPLATE) + 1 :] or "default": source
        for key, source in metadata.items()
        if source and f"{key}.".startswith(f"{_TEMPLATE}.")
    }
