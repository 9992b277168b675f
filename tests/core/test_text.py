"""Tokenizers from GGUF metadata, tokens' bytes, and regular expressions as automata."""

import io
import itertools
import json
import re

import numpy as np
import pytest

import baracuda_core as bc
from baracuda_core.text import Grammar, Tokenizer
from references.models import ODD_TEXTS, TEXT, byte_tokenizer


def from_keys(**keys):
    return Tokenizer.from_gguf({f"tokenizer.ggml.{name}": value for name, value in keys.items()})


def test_sentencepiece_from_gguf():
    sentencepiece, file = pytest.importorskip("sentencepiece"), io.BytesIO()
    options = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
    options |= {"vocab_size": 420, "remove_extra_whitespaces": False, "minloglevel": 2}
    lines = iter(TEXT.splitlines())
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_writer=file, **options)
    theirs, every = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue()), range(420)
    ours = from_keys(
        model="llama",
        tokens=[theirs.id_to_piece(n) for n in every],
        scores=[theirs.get_score(n) for n in every],
        token_type=[2, 3, 3, *(6 if theirs.is_byte(n) else 1 for n in every[3:])],
        bos_token_id=1,
        eos_token_id=2,
    )
    for text in (TEXT, *ODD_TEXTS):
        assert ours.encode(text) == theirs.encode(text, add_bos=True)
        assert b"".join(ours.pieces[n] for n in ours.encode(text)).decode() == f" {text}"
    assert ours.stop_tokens == {2}


def test_byte_level_from_gguf():
    import transformers

    saved = json.loads(byte_tokenizer(show_progress=False).to_str())["model"]
    vocabulary, merges = saved["vocab"], [tuple(pair) for pair in saved["merges"]]
    keys = {"model": "gpt2", "tokens": sorted(vocabulary, key=vocabulary.get), "token_type": [3]}
    keys |= {"merges": [" ".join(pair) for pair in merges], "bos_token_id": 0}
    ours = from_keys(pre="qwen2", **keys)
    theirs = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=merges, eos_token="<|end|>")
    for text in (TEXT, *ODD_TEXTS):
        assert ours.encode(text) == theirs.encode(text)
        assert b"".join(ours.pieces[n] for n in ours.encode(text)).decode() == text.replace(
            "<|end|>", ""
        )
    llama3 = from_keys(pre="llama-bpe", **keys)
    words = llama3.inner.pre_tokenizer.pre_tokenize_str("IT'S 12345.")
    assert [word for word, _ in words] == ["IT", "'S", "Ġ", "123", "45", "."]
    assert llama3.encode(TEXT, limit=2) == [0, llama3.encode(TEXT)[1]]
    with pytest.raises(bc.UnsupportedError, match="pre-tokenizer 'other'"):
        from_keys(pre="other", **keys)
    with pytest.raises(bc.FormatError, match=r"no tokenizer\.ggml\.model"):
        from_keys()


@pytest.mark.parametrize(
    "pattern",
    [
        "a|ab",
        "a*",
        "",
        "^(ab|é)+?1?$",
        "[^a]{2,3}",
        r"(?i)A\d.",
        "(a|b)*abb",
        "^a|^b1",
        "a(bb1)?",
        r"[)a]\)?$",
    ],
)
def test_a_grammar_accepts_what_re_does(pattern):
    pytest.importorskip("outlines_core")
    letters = "abé1"
    grammar = Grammar(pattern, [b"", *(x.encode() for x in letters)], [0])
    for length in range(5):
        for tokens in itertools.product(range(1, 5), repeat=length):
            state, text = 0, "".join(letters[n - 1] for n in tokens)
            for token in (*tokens, 0):
                state = grammar.after(state, token)
            assert (state >= 0) == bool(re.fullmatch(pattern, text)), text


def test_a_grammar_masks_logits(device):
    pytest.importorskip("outlines_core")
    pieces = [b"<end>", b"a", b"\xc3", b"\xa9", b"", b"\xff", b"a\xc3\xa9", b"b"]
    grammar = Grammar("aé?", pieces, [0], size=9)
    after_a = grammar.after(0, 1)
    states = np.array([0, after_a, grammar.after(after_a, 2)])
    tables = grammar.transitions, states, grammar.token_bytes, grammar.token_offsets
    inputs = (bc.asarray(x, device=device) for x in (np.zeros((3, 9), "float32"), *tables))
    masked = bc.ops.grammar_mask_logits(*inputs).numpy()
    assert [np.flatnonzero(row == 0).tolist() for row in masked] == [[1, 6], [0, 2], [3]]


@pytest.mark.parametrize("pattern", ["(", "a)(b", "(?=a)b", r"(a)\1", "a^b"])
def test_a_bad_pattern_is_named(pattern):
    pytest.importorskip("outlines_core")
    with pytest.raises(bc.ArgumentValueError, match="regular expression"):
        Grammar(pattern, [b"a"], [])
