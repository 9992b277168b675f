"""Regular expressions as automata, and their limits."""

import itertools
import json
import re
import time

import numpy as np
import pytest

import baracuda_core as bc
from baracuda_core.text import Grammar

pytest.importorskip("outlines_core")
BYTES = [*(bytes([b]) for b in range(256)), b""]


def state_after(grammar, tokens):
    state = 0
    for token in tokens:
        state = grammar.after(state, token)
    return state


def accepts(grammar, text):
    return state_after(grammar, [*text.encode(), 256]) >= 0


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
        "ab1|ab|a|abé|b1|",
        "(a?b?){2,}1{,1}",
        "(a*)*(|b){3}é{0}",
        r"\A(?P<first>\x61)(?i:É|B)[]\w]\Z",
        "(?x) a + # and then\n b",
        "a{b|1}?",
        r"(a$b|é\W^1|b)+",
    ],
)
def test_a_grammar_accepts_what_re_does(pattern):
    letters = "abé1"
    grammar = Grammar(pattern, [b"", *(x.encode() for x in letters)], [0])
    for length in range(5):
        for tokens in itertools.product(range(1, 5), repeat=length):
            state, text = 0, "".join(letters[n - 1] for n in tokens)
            for token in (*tokens, 0):
                state = grammar.after(state, token)
            assert (state >= 0) == bool(re.fullmatch(pattern, text)), text


def test_a_grammar_masks_logits(device):
    pieces = [b"<end>", b"a", b"\xc3", b"\xa9", b"", b"\xff", b"a\xc3\xa9", b"b"]
    grammar = Grammar("aé?", pieces, [0], size=9)
    after_a = grammar.after(0, 1)
    states = np.array([0, after_a, grammar.after(after_a, 2)])
    tables = grammar.transitions, states, grammar.token_bytes, grammar.token_offsets
    inputs = (bc.asarray(x, device=device) for x in (np.zeros((3, 9), "float32"), *tables))
    masked = bc.ops.grammar_mask_logits(*inputs).numpy()
    assert [np.flatnonzero(row == 0).tolist() for row in masked] == [[1, 6], [0, 2], [3]]


@pytest.mark.parametrize(
    "pattern",
    [
        "(",
        "a)(b",
        "(?=a)b",
        r"(a)\1",
        "a^b",
        "[a",
        "a{2,1}",
        "*",
        "\\",
        r"\bx",
        r"\p{No such}",
        "\udc80",
    ],
)
def test_a_bad_pattern_is_named(pattern):
    with pytest.raises(bc.ArgumentValueError, match="regular expression"):
        Grammar(pattern, [b"a"], [])


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"\p{Greek}+[[:digit:]]", "λβ7", "λb7"),
        (r"[a-z&&[^aeiou]]\x{1F642}", "b🙂", "a🙂"),
        (r"\d[0-9]", "\u06f57", "7\u06f5"),
        (r"a(?i)b|c", "C", "Ab"),
        (r"(?-u:\w)(?s:.)", "a\n", "é\n"),
        ("a$\n^b", "a\nb", "ab"),
        (r"[\w🙂]🙃|\w|.x", "🙃x", "🙃🙃"),
    ],
)
def test_classes_flags_and_lines(pattern, good, bad):
    grammar = Grammar(pattern, BYTES, [256])
    assert accepts(grammar, good) and not accepts(grammar, bad)


def test_no_byte_leads_to_a_dead_end():
    grammar = Grammar("a|b$c|🙂$x|🙃|é^", BYTES, [256])
    assert np.flatnonzero(grammar.transitions[0] >= 0).tolist() == [ord("a"), 0xF0]
    assert state_after(grammar, "🙂".encode()) == -1 and accepts(grammar, "🙃")


def test_large_json_schemas():
    from outlines_core.json_schema import build_regex_from_schema

    def of(**schema):
        return Grammar(build_regex_from_schema(json.dumps(schema)), BYTES, [256])

    optional = of(type="object", properties={f"p{n}": {"type": "string"} for n in range(100)})
    assert accepts(optional, '{"p3": "é", "p99": ""}') and not accepts(optional, '{"p3": 1}')
    long = of(type="array", items={"type": "string", "maxLength": 2000}, maxItems=2)
    assert accepts(long, f'["{"é" * 2000}"]') and not accepts(long, f'["{"é" * 2001}"]')
    free = of(type="object")
    assert accepts(free, '{"a": [1, null], "b": {"c": "d"}}') and not accepts(free, '{"a"}')


PAST_THE_LIMITS = {
    "((a{1000}){1000}){1000}": "250,000 states",
    r"\w{1000}": "250,000 states",
    r"\p{L}{0,9999}": "250,000 states",
    "[ab]*a[ab]{24}": "steps",
    "((a{0,1000}){0,1000}){0,1000}": "steps",
    "(){999999999}": "steps",
    "a{" + "9" * 9999 + "}": "digits",
    "(" * 9999 + ")" * 9999: "250 groups",
    "a" * 10**6: "500,000 characters",
    "{" + " " * 400_000: "250,000 states",
    "(?i)[" + r"\p{L}" * 50_000 + "]": "steps",
}


@pytest.mark.parametrize("pattern", PAST_THE_LIMITS, ids=lambda pattern: pattern[:30])
def test_past_a_limit(pattern):
    began = time.process_time()
    with pytest.raises(bc.ArgumentValueError, match=PAST_THE_LIMITS[pattern]) as caught:
        Grammar(pattern, [b"a"], [])
    assert time.process_time() - began < 10 and len(str(caught.value)) < 500


@pytest.mark.parametrize("size", [-1, 10**12])
def test_a_size_past_the_limit(size):
    with pytest.raises(bc.ArgumentValueError, match="size is"):
        Grammar("a", [b"a"], [], size)
