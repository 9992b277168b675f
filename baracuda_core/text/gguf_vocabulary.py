"""The tokenizer that a GGUF file's metadata describes, built with the tokenizers package."""

from collections.abc import Mapping
from typing import Any

from baracuda_core.errors import UnsupportedError
from baracuda_core.extras import need

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4  # of tokenizer.ggml.token_type
_LLAMA3 = ("llama-bpe", "llama3", "llama-v3")
SPACE = "\u2581"  # as SentencePiece writes it


def _words(digits: str) -> str:
    """How Llama 3 and Qwen 2 split a text, which differs only in the digits of a word."""
    contractions, letters = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?\p{L}+"
    rest = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    return "|".join([contractions, letters, digits, rest])


def _byte_level(t: Any, keys: Mapping[str, Any], vocabulary: dict[str, int]) -> Any:
    style, steps = keys.get("pre", "gpt-2"), t.pre_tokenizers
    if style in (*_LLAMA3, "qwen2"):
        words = t.Regex(_words(r"\p{N}" if style == "qwen2" else r"\p{N}{1,3}"))
        split = [steps.Split(words, "isolated"), steps.ByteLevel(False, use_regex=False)]
    elif style == "smollm":
        split = [steps.Digits(individual_digits=True), steps.ByteLevel(False)]
    elif style in ("gpt-2", "default"):
        split = [steps.ByteLevel(False)]
    else:
        raise UnsupportedError(f"the GGUF pre-tokenizer {style!r} is not supported")
    merges = [tuple(merge.split(" ")) for merge in keys["merges"]]
    tokenizer = t.Tokenizer(t.models.BPE(vocabulary, merges, ignore_merges=style in _LLAMA3))
    tokenizer.pre_tokenizer, tokenizer.decoder = steps.Sequence(split), t.decoders.ByteLevel()
    if style == "qwen2":
        tokenizer.normalizer = t.normalizers.NFC()
    return tokenizer


def _sentencepiece(t: Any, keys: Mapping[str, Any], vocabulary: dict[str, int]) -> Any:
    """SentencePiece stores no merges: it joins whichever pair makes the piece of best score."""
    by_score = sorted(vocabulary, key=lambda piece: -keys["scores"][vocabulary[piece]])
    pairs = ((piece[:n], piece[n:]) for piece in by_score for n in range(1, len(piece)))
    merges = [(a, b) for a, b in pairs if a in vocabulary and b in vocabulary]
    unknown = keys["tokens"][keys.get("unknown_token_id", 0)]
    model = t.models.BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
    tokenizer, steps = t.Tokenizer(model), t.normalizers
    prefix = [steps.Prepend(SPACE)] if keys.get("add_space_prefix", True) else []
    tokenizer.normalizer = steps.Sequence([*prefix, steps.Replace(" ", SPACE)])
    return tokenizer


def build(keys: Mapping[str, Any]) -> Any:
    """`keys` are the metadata under `tokenizer.ggml.`."""
    t, kind, tokens = need("tokenizers"), keys["model"], keys["tokens"]
    if kind not in ("gpt2", "llama"):
        raise UnsupportedError(f"the GGUF tokenizer {kind!r} is not supported")
    vocabulary = {token: n for n, token in enumerate(tokens)}
    tokenizer = (_byte_level if kind == "gpt2" else _sentencepiece)(t, keys, vocabulary)
    tokenizer.add_tokens(
        [
            t.AddedToken(token, special=type != _USER_DEFINED, normalized=False)
            for token, type in zip(tokens, keys.get("token_type", ()))
            if type in (_UNKNOWN, _CONTROL, _USER_DEFINED)
        ]
    )
    if keys.get("add_bos_token", kind == "llama" or keys.get("pre") in _LLAMA3):
        first = {"id": "first", "ids": [keys["bos_token_id"]], "tokens": ["first"]}
        tokenizer.post_processor = t.processors.TemplateProcessing("first $A", None, [first])
    return tokenizer
