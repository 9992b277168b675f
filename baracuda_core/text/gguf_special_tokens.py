"""The special tokens of a GGUF file. llama.cpp knows many by their text, whatever the file says."""

from collections.abc import Mapping
from typing import Any

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED = range(1, 6)  # of tokenizer.ggml.token_type

_BAR, _GAP = "\uff5c", "\u2581"  # DeepSeek's | and space
_ENDS = f"""
    </s> <eos> [EOS] <|endoftext|> <|end_of_text|> <{_BAR}end{_GAP}of{_GAP}sentence{_BAR}>
    <EOT> _<EOT> [EOT] <|eot|> <|eot_id|> <|eom_id|> <|end|> <|im_end|> <|ifm|im_end|> [e~[
    <end_of_turn> <end_of_utterance> <turn|> <|tool_response>
    <|return|> <|call|> <|calls|> <|flush|>
""".split()
_HARMONY_MARKS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>")


def _part_of_code(part: str, short: str, deepseek: str) -> str:
    long = f"<|fim_{part}|> <fim-{part}> <fim_{part}> <|code_{part}|> <|{part}|>"
    return (
        f"{long} <|plamo:fim_{part}|> <{short}> {_GAP}<{short}> <{_BAR}fim{_GAP}{deepseek}{_BAR}>"
    )


# The texts that stand for a fill-in-the-middle token that has no key.
_FILLING = {
    "fim_pre": _part_of_code("prefix", "PRE", "begin"),
    "fim_suf": _part_of_code("suffix", "SUF", "hole"),
    "fim_mid": _part_of_code("middle", "MID", "end"),
    "fim_pad": "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]",
    "fim_rep": "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>",
    "fim_sep": "<|file_sep|> <|plamo:file_separator|>",
}
_OTHER_NAMES = {"unknown": "unk", "padding": "pad", "seperator": "sep"}
_OTHER_NAMES |= {"prefix": "fim_pre", "suffix": "fim_suf", "middle": "fim_mid"}
_STOPPING = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
_USUAL_IDS = {"llama": {"unk": 0, "bos": 1, "eos": 2}, "gpt2": {"eos": 11}}


class SpecialTokens:
    """`ids` are by role, such as `bos`. `types` has each token's type, and `stops` end a text."""

    def __init__(self, keys: Mapping[str, Any], vocabulary: Mapping[str, int]) -> None:
        tokens, suffix = keys["tokens"], "_token_id"
        given = {key.removesuffix(suffix): n for key, n in keys.items() if key.endswith(suffix)}
        roles = [*_USUAL_IDS[keys["model"]].items(), *given.items()]
        # Converters write -1 as an unsigned number for a token that the model lacks.
        self.ids = {_OTHER_NAMES.get(r, r): n for r, n in roles if 0 <= n < len(tokens)}
        self.types = list(keys.get("token_type", ()))[: len(tokens)]
        self.types += [NORMAL] * (len(tokens) - len(self.types))

        def retype(type: int, *texts: str) -> list[int]:
            found = [vocabulary[text] for text in texts if text in vocabulary]
            for n in found:
                self.types[n] = type
            return found

        for role, texts in _FILLING.items():
            present = [text for text in texts.split() if text in vocabulary]
            if present and role not in self.ids:
                (self.ids[role],) = retype(CONTROL, present[0])
        self.stops = {*retype(CONTROL, *_ENDS), *(self.ids[r] for r in _STOPPING if r in self.ids)}
        retype(USER_DEFINED, *_HARMONY_MARKS)

        ends = {tokens[n] for n in self.stops}
        # In gpt-oss and Solar Open, <|end|> closes one message of a turn that goes on.
        if ends & {"<|call|>", "<|calls|>"} and ends & {"<|return|>", "<|flush|>"}:
            self.stops.difference_update(retype(USER_DEFINED, "<|end|>"))
        # In Gemma 4, PLaMo and Beam, </s> is HTML.
        if ends & {"<|tool_response>", "<|plamo:eos|>"} or '<rfl:parameter name="' in vocabulary:
            self.stops.difference_update(retype(NORMAL, "</s>"))
