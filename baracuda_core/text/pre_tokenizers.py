"""How byte-level BPE splits a text into words, by the name in `tokenizer.ggml.pre`.

Each pattern cuts the pieces that the one before it left.
"""

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _gpt4(digits: str, letters: str = r"\p{L}") -> str:
    signs = rf" ?[^\s{letters}\p{{N}}]+[\r\n]*"
    return "|".join([_SUFFIX, f"{_LEAD}[{letters}]+", digits, signs, _SPACES])


def _by_case(digits: str, suffix: str = "") -> str:
    """A word also ends where a capital follows a small letter."""
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = [f"{_LEAD}{upper}*{lower}+{suffix}", f"{_LEAD}{upper}+{lower}*{suffix}"]
    return "|".join([*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*", _SPACES])


def _punctuation_first(signs: str, *digits: str) -> list[str]:
    return [rf"[\p{{P}}{signs}]+", _GPT2, *digits, "[0-9]{3}"]


TEKKEN = _by_case(_DIGIT)
_LLAMA3 = "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 jina-v5-nano lfm2"
_BY_NAMES = {
    "default": _punctuation_first("$+<=>^~|", r"\p{N}+"),
    "falcon": _punctuation_first("$+<=>^~|`"),
    "gpt-2 phi-2 mpt olmo jais trillion granite-docling gigachat a.x-4.0 mellum exaone4": [_GPT2],
    "smollm starcoder refact command-r codeshell exaone minerva-7b mellum2": [_DIGIT, _GPT2],
    f"{_LLAMA3} dbrx smaug-bpe chatglm-bpe glm4 glm5": [_gpt4(_THREE_DIGITS)],
    "qwen2 deepseek-r1-qwen kormo f2llmv2 domyn-edge megrez": [_gpt4(_DIGIT)],
    "stablelm2 hunyuan solar-open grok-2": [_gpt4(_DIGIT)],
    "qwen35": [_gpt4(_DIGIT, r"\p{L}\p{M}")],
    "minicpm5": [_THREE_DIGITS, _gpt4(r"\p{N}+")],
    "tekken pixtral": [TEKKEN],
    "gpt-4o llama4 kanana2 talkie minimax-m2": [_by_case(_THREE_DIGITS, f"{_SUFFIX}?")],
    "deepseek-coder": [
        r"[\r\n]",
        r"\s?\p{L}+",
        r"\s?\p{P}+",
        "[\u0800-\u9fa5\uac00-\ud7ff]+",
        _DIGIT,
    ],
}

PATTERNS = {name: patterns for names, patterns in _BY_NAMES.items() for name in names.split()}
# What holds for these unless a key of the file says otherwise.
ADDS_BOS = {*_LLAMA3.split(), "tekken", "pixtral"}
NFC = {"qwen2", "deepseek-r1-qwen"}
# A word that is in the vocabulary is one token, whether or not merges lead to it.
WHOLE_WORDS = {*ADDS_BOS, "glm4", "glm5", "minicpm5"}
