"""Tokenizers from GGUF metadata and from folders, their stop tokens and tokens' bytes."""

import io
import json

import pytest

import baracuda_core as bc
from baracuda_core.text import Tokenizer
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


def with_tokens(*more, metadata=(), **keys):
    """Byte-level, with `more` from token 256 on."""
    from tokenizers.pre_tokenizers import ByteLevel

    usual = {"model": "gpt2", "tokens": [*sorted(ByteLevel.alphabet()), *more], "merges": []}
    keys = {f"tokenizer.ggml.{k}": v for k, v in (usual | {"eos_token_id": 0} | keys).items()}
    return Tokenizer.from_gguf(keys | dict(metadata))


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        (None, "myHTTP|'|S| |123|45|$+|é| | x"),
        ("default", "myHTTP|'|S| |123|45|$+|é| | x"),
        ("gpt-2", "myHTTP|'|S| 12345|$+|é| | x"),
        ("smollm", "myHTTP|'|S| |1|2|3|4|5|$+|é| | x"),
        ("falcon3", "myHTTP|'S| |123|45|$+|é| | x"),
        ("deepseek-r1-qwen", "myHTTP|'S| |1|2|3|4|5|$+|é| | x"),
        ("tekken", "my|HTTP|'S| |1|2|3|4|5|$+|é| | x"),
        ("gpt-4o", "my|HTTP'S| |123|45|$+|é| | x"),
    ],
)
def test_words_as_llama_cpp_splits_them(pre, words):
    text, keys = words.replace("|", ""), {"pre": pre} if pre else {}
    found = with_tokens(bos_token_id=1, **keys).inner.pre_tokenizer.pre_tokenize_str(text)
    assert "|".join(text[start:end] for _, (start, end) in found) == words


@pytest.mark.parametrize(
    ("tokens", "keys", "stops"),
    [
        ("<|eot_id|> <|eom_id|> <|im_end|> <|im_start|>", {}, "<|eot_id|> <|eom_id|> <|im_end|>"),
        ("<|fim_prefix|> <|fim_pad|> <|file_sep|>", {}, "<|fim_pad|> <|file_sep|>"),
        ("<mine> <|fim_pad|> <reponame>", {"fim_pad_token_id": 256}, "<mine> <reponame>"),
        ("<turn> <message>", {"eot_token_id": 256, "eom_token_id": 2**32 - 1}, "<turn>"),
        ("<|end|> <|return|>", {}, "<|end|> <|return|>"),
        ("<|end|> <|return|> <|call|>", {}, "<|return|> <|call|>"),
        ("<|end|> <|flush|> <|calls|>", {"eot_token_id": 256}, "<|flush|> <|calls|>"),
        ("</s> <eos>", {}, "</s> <eos>"),
        ("</s> <eos> <|tool_response>", {}, "<eos> <|tool_response>"),
    ],
)
def test_stops_as_llama_cpp_does(tokens, keys, stops):
    tokenizer = with_tokens(*tokens.split(), **keys)
    assert tokenizer.stop_tokens == {0, *(256 + tokens.split().index(t) for t in stops.split())}


def test_keys_that_change_tokens():
    a, b = with_tokens().encode("ab")
    ends = {"bos_token_id": 5, "eos_token_id": 6}
    assert with_tokens(pre="llama-bpe", add_eos_token=True, **ends).encode("a") == [5, a, 6]
    assert with_tokens("ab", pre="llama-bpe", add_bos_token=False).encode("ab") == [256]
    assert with_tokens("ab", pre="dbrx").encode("ab") == [a, b]
    normal = with_tokens(**{"normalizer.nfc": True, "normalizer.lowercase": True})
    assert normal.encode("E\u0301") == with_tokens().encode("é")
    # An end of turn is special, though the file calls it plain. Unused tokens have no bytes.
    odd = with_tokens("<|im_end|>", "[PAD9]", "‼", token_type=[1] * 257 + [5])
    assert odd.encode("a<|im_end|>") == [a, 256] and odd.pieces[256:] == [b"", b"", "‼".encode()]
    phi = with_tokens("<|end|>", metadata={"general.name": "Phi-3-mini"})
    assert phi.encode("<|end|>\n a") == [256, a]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("suppress_tokens", [3]),
        ("remove_extra_whitespaces", True),
        ("precompiled_charsmap", [1, 2]),
        ("normalizer.strip_accents", True),
        ("metaspace.prepend_scheme", "first"),
        ("merges", ["no such"]),
        ("tokens", []),
    ],
)
def test_other_keys_are_refused_by_name(key, value):
    with pytest.raises(bc.BaracudaError, match=f"tokenizer.ggml.{key}"):
        with_tokens(**{key: value})


def test_gguf_chat_templates():
    name, chat = "tokenizer.chat_template", [{"role": "user", "content": ""}]
    templates = {name: "{{ bos_token }}", f"{name}.tool_use": "{{ pad_token }}{{ unk_token }}"}
    keys = {"bos_token_id": 256, "padding_token_id": 257, "unknown_token_id": 258}
    keys |= {"pre": "llama-bpe", "token_type": [1] * 256 + [3] * 3}
    metadata = templates | {f"{name}s": ["tool_use"]}
    tokenizer = with_tokens("<b>", "<p>", "<u>", metadata=metadata, **keys)
    assert tokenizer.encode_chat(chat) == [256]
    assert tokenizer.encode_chat(chat, tools=[{}]) == [257, 258]


def saved(folder, kind, **files):
    import tokenizers as t

    inner = byte_tokenizer(show_progress=False)
    if kind == "Llama":
        inner = t.Tokenizer(t.models.BPE(unk_token="<unk>", byte_fallback=True))
        inner.normalizer = t.normalizers.Sequence(
            [t.normalizers.Prepend("\u2581"), t.normalizers.Replace(" ", "\u2581")]
        )
        special = ["<unk>", "<s>", "</s>"]
        trainer = t.trainers.BpeTrainer(vocab_size=150, special_tokens=special, show_progress=False)
        inner.train_from_iterator([*TEXT.split(), *SETTING_TEXTS], trainer)
    if kind == "Bert":
        inner = t.BertWordPieceTokenizer()
        inner.train_from_iterator([TEXT], 200, show_progress=False)
    inner.save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


SETTING_TEXTS = ["The café is open", " the</s>a <|end|> the<new> <other>a"]
NEW = {"content": "<new>", "special": False, "rstrip": True}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Llama", {}),
        ("Llama", {"legacy": True}),
        ("Llama", {"add_prefix_space": False}),
        ("GPT2", {"add_prefix_space": True}),
        ("GPT2", {"split_special_tokens": True, "truncation_side": "left"}),
        ("GPT2", {"added_tokens_decoder": {"380": NEW}, "additional_special_tokens": ["<other>"]}),
        ("Bert", {"do_lower_case": False}),
        ("Bert", {"strip_accents": False}),
    ],
)
def test_a_folders_settings(tmp_path, kind, settings):
    import transformers

    named = dict.fromkeys(["bos_token", "eos_token", "unk_token"] * (kind == "GPT2"), "<|end|>")
    saved(
        tmp_path, kind, tokenizer_config={"tokenizer_class": f"{kind}Tokenizer"} | named | settings
    )
    ours, theirs = (
        Tokenizer.from_folder(tmp_path),
        transformers.AutoTokenizer.from_pretrained(tmp_path),
    )
    if kind == "Bert" and "do_lower_case" not in settings and not theirs.do_lower_case:
        pytest.skip("early releases of transformers 5 lost BERT's default of lower case")
    plain = {"add_special_tokens": False}
    for text in SETTING_TEXTS:
        assert ours.encode(text) == theirs.encode(text, **plain)
        assert ours.encode(text, 2) == theirs.encode(text, truncation=True, max_length=2, **plain)


@pytest.mark.parametrize(
    ("files", "stops"),
    [
        ({"config": {"eos_token_id": 1}, "generation_config": {"eos_token_id": [2, 3]}}, {2, 3}),
        ({"config": {"eos_token_id": 1}, "generation_config": {"eos_token_id": None}}, {1}),
        ({"config": {"text_config": {"eos_token_id": 4}}}, {4}),
        ({"special_tokens_map": {"eos_token": {"content": "<|end|>"}}}, {0}),
        ({}, set()),
    ],
)
def test_a_folders_stop_tokens(tmp_path, files, stops):
    assert Tokenizer.from_folder(saved(tmp_path, "GPT2", **files)).stop_tokens == stops


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("generation_config", "stop_strings", ["\n\n"]),
        ("generation_config", "eos_token_id", "</s>"),
        ("tokenizer_config", "sanitize_control_tokens", True),
        ("tokenizer_config", "truncation_side", "middle"),
    ],
)
def test_other_settings_are_refused_by_name(tmp_path, file, key, value):
    with pytest.raises(bc.BaracudaError, match=key):
        Tokenizer.from_folder(saved(tmp_path, "GPT2", **{file: {key: value}}))
