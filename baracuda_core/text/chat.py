"""Chat templates, which render as in transformers. They come with models, so they are sandboxed."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

import numpy as np

from baracuda_core.base.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    BaracudaError,
    FormatError,
    require,
)
from baracuda_core.base.extras import need

_REASONING = ("reasoning_content", "thinking", "reasoning")
# Follows the text that is to be continued. Its space tells whether the template trims that text.
_CUT = "BARACUDA_CONTINUES_HERE "


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter sorts keys and escapes for HTML, which no model was trained on."""
    layout = {"indent": indent, "separators": separators}
    return json.dumps(value, ensure_ascii=ensure_ascii, sort_keys=sort_keys, **layout)


def _refuse(message: str) -> None:
    raise ArgumentValueError(f"the chat template refuses these messages: {message}")


@cache
def _sandbox() -> Any:
    nodes = need("jinja2.nodes")

    class Generation(need("jinja2.ext").Extension):  # type: ignore[misc]
        """The tag marks the assistant's text for training. Here it is only a scope."""

        tags = frozenset({"generation"})

        def parse(self, parser: Any) -> Any:
            line = next(parser.stream).lineno
            body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
            return nodes.Scope(body, lineno=line)

    class Namespace(need("jinja2.utils").Namespace):  # type: ignore[misc]
        """Its items are its attributes, so with a private name one would pose as Python's own."""

        def __init__(self, /, *pairs: Any, **items: Any) -> None:
            super().__init__()
            for name, value in dict(*pairs, **items).items():
                self[name] = value

        def __setitem__(self, name: str, value: Any) -> None:
            if name.startswith("_"):
                raise NameError(f"a namespace takes no name such as {name}")
            super().__setitem__(name, value)

    sandbox = need("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, "jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = _tojson
    sandbox.globals.update(namespace=Namespace, raise_exception=_refuse)
    sandbox.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
    return sandbox


@lru_cache(maxsize=32)
def _compiled(source: str) -> Any:
    return _sandbox().from_string(source)


def _data(value: Any) -> Any:
    """A copy in built-in types: the sandbox would let a template call any other's methods."""
    match value:
        case None | bool():
            return value
        case np.generic():
            return _data(value.item())
        case str():
            return str.__str__(value)  # an enum's value, where str() gives its name
        case int() | float():
            return int(value) if isinstance(value, int) else float(value)
        case Mapping():
            return {_data(key): _data(item) for key, item in value.items()}
        case list() | tuple():
            return (list if isinstance(value, list) else tuple)(map(_data, value))
    if dataclasses.is_dataclass(type(value)):
        return {f.name: _data(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return _data(value.model_dump())
    return f"<{type(value).__name__}>"


def _dicts(given: Any, message: str) -> list[dict[str, Any]]:
    found = _data(given)
    if not isinstance(found, list | tuple) or not all(isinstance(item, dict) for item in found):
        raise ArgumentTypeError(message)
    return list(found)


def _message(given: Mapping[str, Any]) -> dict[str, Any]:
    """APIs write None for what is absent, and templates know the reasoning by two names."""
    message = {key: value for key, value in given.items() if value is not None}
    if thoughts := [message[key] for key in _REASONING if key in message]:
        return {"thinking": thoughts[0]} | message | {"reasoning_content": thoughts[0]}
    return message


def _mark_the_end(message: dict[str, Any], field: str) -> None:
    value = message.get(field)
    if isinstance(value, str):
        for name in _REASONING if field in _REASONING else [field]:
            if message.get(name) == value:
                message[name] += _CUT
        return
    parts = [part for part in value or () if isinstance(part, dict) and "text" in part]
    require(parts, f"the last message has no {field} to continue")
    parts[-1]["text"] += _CUT


def _chosen(templates: Mapping[str, str], given: str | None, with_tools: bool) -> str:
    if given is not None:
        known = given in templates or "{" in given
        require(known, f"no chat template is named {given!r}; this model has {sorted(templates)}")
        return templates.get(given, given)
    require(templates, "this model has no chat template")
    name = "tool_use" if with_tools and "tool_use" in templates else "default"
    require(name in templates, f"pass one of {sorted(templates)} as chat_template")
    return templates[name]


def render(
    templates: Mapping[str, str],
    messages: Sequence[Any],
    /,
    *,
    tools: Sequence[Any] | None = None,
    documents: Sequence[Any] | None = None,
    chat_template: str | None = None,
    add_generation_prompt: bool | None = None,
    continue_final_message: bool | str = False,
    **variables: Any,
) -> str:
    source, go_on = _chosen(templates, chat_template, tools is not None), continue_final_message
    chat = [*map(_message, _dicts(messages, "messages must be a list of dicts"))]
    require(chat, "there are no messages")
    require(
        not (go_on and add_generation_prompt),
        "add_generation_prompt starts a message, so continue_final_message cannot go with it",
    )
    if go_on:
        _mark_the_end(chat[-1], go_on if isinstance(go_on, str) else "content")
    prompt = not go_on if add_generation_prompt is None else bool(add_generation_prompt)
    scope = _data(variables) | {"messages": chat, "add_generation_prompt": prompt}
    for name, given, kind in (("tools", tools, "JSON schemas"), ("documents", documents, "dicts")):
        scope[name] = None if given is None else _dicts(given, f"{name} must be a list of {kind}")
    try:
        text: str = _compiled(source).render(scope)
    except BaracudaError:
        raise
    except Exception as error:  # a template is a program, and may fail as Python does
        raise FormatError(f"the chat template fails: {error}") from None
    if not go_on:
        return text
    head, found, tail = text.rpartition(_CUT.rstrip())
    require(found, "the chat template leaves out the text that is to be continued")
    return head if tail.startswith(" ") else head.rstrip()
