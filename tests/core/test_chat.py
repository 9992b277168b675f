"""Chat templates, against transformers."""

import dataclasses
import json
from datetime import datetime

import numpy as np
import pytest

import baracuda_core as bc
from baracuda_core.text import Tokenizer
from references.models import byte_tokenizer

TOOL = {"name": "tide", "description": "It's <low> & 3 °C", "parameters": {"z": 1, "a": None}}
CALL = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Århus", "at": 6}}}
CHAT = [
    {"role": "user", "content": "When's <low> tide?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "6 °C"},
    {"role": "assistant", "content": "At six "},
]
TEMPLATES = [
    "{{ tools | tojson }}{{ messages[1].tool_calls[0].function.arguments | tojson }}",
    "{{ tools | tojson(indent=2, sort_keys=true) }}{{ messages | tojson(true) }}",
    "{{ messages | tojson(separators=(',', ':'), ensure_ascii=false) + '<' }}",
    "{{ tools is none }} {{ documents is none }} {{ documents }} {{ mood }} {{ lost is defined }}",
    "{{ bos_token }}{{ eos_token }}{{ pad_token }}{{ image_token }}{{ sep_token is defined }}",
    "{% for m in messages %}\n  {% if m.role == 'user' %}{% continue %}{% endif %}\n"
    "{{ m.role }}\n{% if m.role == 'tool' %}{% break %}{% endif %}\n{% endfor %}\n",
    "{% set a = 1 %}{% for m in messages %}{% generation %}{% set a = 2 %}{{ loop.index }}"
    "{{ m.content }}{%- endgeneration %}{{ a }}{% endfor %}{{ add_generation_prompt }}",
]
OPTIONS = [
    {},
    {"tools": [TOOL], "documents": [{"title": "é", "text": "x"}], "mood": "calm"},
    {"add_generation_prompt": False, "bos_token": "mine"},
]


def both(folder, template, **saving):
    import transformers
    from tokenizers.processors import TemplateProcessing

    inner = byte_tokenizer(show_progress=False)
    inner.post_processor = TemplateProcessing("<|end|> $A", None, [("<|end|>", 0)])
    named = {"bos_token": "<|end|>", "eos_token": "</s>", "pad_token": "<pad>"}
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        chat_template=template,
        extra_special_tokens={"image_token": "<image>"},
        **named,
    ).save_pretrained(folder, **saving)
    return Tokenizer.from_folder(folder), transformers.AutoTokenizer.from_pretrained(folder)


def agree(ours, theirs, **options):
    asked = {"add_generation_prompt": "continue_final_message" not in options, **options}
    text, ids = (
        theirs.apply_chat_template(CHAT, tokenize=tokenize, return_dict=False, **asked)
        for tokenize in (False, True)
    )
    assert (ours.render_chat(CHAT, **options), ours.encode_chat(CHAT, **options)) == (text, ids)


def rendered(template, messages=CHAT, **options):
    inner = byte_tokenizer(show_progress=False)
    return Tokenizer(inner, (), template).render_chat(messages, **options)


@pytest.mark.parametrize("template", TEMPLATES, ids=range(len(TEMPLATES)))
def test_as_transformers_renders(tmp_path, template):
    pair = both(tmp_path, template)
    for options in OPTIONS:
        agree(*pair, **options)


@pytest.mark.parametrize("content", ["m.content", "m.content | trim"])
def test_continuing_the_last_message(tmp_path, content):
    template = "{% for m in messages %}{{ " + content + " }}{{ eos_token }}{% endfor %}"
    agree(*both(tmp_path, template), continue_final_message=True)
    assert CHAT[-1]["content"] == "At six "


@pytest.mark.parametrize("files", [True, False])
def test_named_templates(tmp_path, files):
    templates = {"default": "plain", "tool_use": "{{ tools | length }} tools", "rag": "cited"}
    pair = both(tmp_path, templates, save_jinja_files=files)
    settings = json.loads((tmp_path / "tokenizer_config.json").read_text())
    assert ("chat_template" in settings) != files
    for options in ({}, {"tools": []}, {"chat_template": "rag"}, {"chat_template": "{{ 1 }}"}):
        agree(*pair, **options)
    with pytest.raises(bc.ArgumentValueError, match="no chat template is named 'rga'"):
        pair[0].render_chat(CHAT, chat_template="rga")


def test_a_template_as_windows_saves_it(tmp_path):
    both(tmp_path, "x")
    (tmp_path / "chat_template.jinja").write_text(
        "{% if 1 %}\né{% endif %}\n", "utf-8-sig", newline="\r\n"
    )
    assert Tokenizer.from_folder(tmp_path).render_chat(CHAT) == "é"


def test_messages_as_apis_give_them():
    @dataclasses.dataclass
    class Message:
        role: str
        content: str | None
        reasoning: str

    text = rendered("{{ messages | tojson(sort_keys=true) }}", [Message("assistant", None, "hm")])
    thoughts = dict.fromkeys(["reasoning", "reasoning_content", "thinking"], "hm")
    assert json.loads(text) == [{"role": "assistant", **thoughts}]
    assert rendered("{{ [on, n] | tojson }}", on=np.False_, n=np.int64(3)) == "[false, 3]"


def test_the_date():
    before = datetime.now().year
    assert before <= int(rendered("{{ strftime_now('%Y') }}")) <= datetime.now().year


@pytest.mark.parametrize(
    "template",
    [
        "{{ ''.__class__.__mro__ }}",
        "{{ raise_exception.__globals__.json }}",
        "{{ messages.pop() }}",
        "{% include 'other' %}",
        "{% set ns = namespace(__html__=1) %}",
        "{{ image.tofile('never written') }}",
        "{{ 1 + 'a' }}",
        "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
        "{% if %}",
    ],
)
def test_a_template_reaches_only_data(template, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(bc.FormatError, match="the chat template fails"):
        rendered(template, image=np.zeros(2))
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("template", "options", "message"),
    [
        ("{{ raise_exception('no tools') }}", {}, "refuses these messages: no tools"),
        (None, {}, "no chat template"),
        ({"rag": "x"}, {}, r"pass one of \['rag'\]"),
        ("x", {"messages": []}, "no messages"),
        ("x", {"messages": "hello"}, "list of dicts"),
        ("x", {"tools": [len]}, "JSON schemas"),
        ("x", {"continue_final_message": True}, "leaves out the text"),
        ("x", {"continue_final_message": True, "add_generation_prompt": True}, "cannot go with"),
    ],
)
def test_bad_calls(template, options, message):
    with pytest.raises(bc.BaracudaError, match=message):
        rendered(template, **options)
