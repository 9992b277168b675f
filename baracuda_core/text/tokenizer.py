"""A model's tokenizer, from its folder or from a GGUF file's metadata."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from baracuda_core.errors import ArgumentValueError, FormatError, require
from baracuda_core.extras import need
from baracuda_core.formats.mapping import read_json
from baracuda_core.text import gguf_vocabulary

# Byte-level BPE writes a printable byte as its Latin-1 character, and the others from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {0x100 + n: b for n, b in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}


def _sentencepiece_bytes(token: str) -> bytes:
    if re.fullmatch("<0x[0-9A-F]{2}>", token):
        return bytes.fromhex(token[3:5])
    return token.replace(gguf_vocabulary.SPACE, " ").encode()


class Tokenizer:
    """`inner` is the tokenizers package's. `named` has the texts of `bos_token` and `eos_token`."""

    def __init__(
        self,
        inner: Any,
        stop_tokens: Collection[int] = (),
        chat_template: str | None = None,
        named: Mapping[str, str] | None = None,
    ) -> None:
        self.inner, self.stop_tokens = inner, frozenset(stop_tokens)
        self._chat_template, self._named = chat_template, named or {}
        inner.no_padding()
        inner.no_truncation()

    @classmethod
    def from_folder(cls, folder: str | os.PathLike[str]) -> Self:
        """Of a Hugging Face model, which must have a tokenizer.json."""
        folder, tokenizers = Path(folder), need("tokenizers")
        try:
            inner = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # the package raises nothing narrower
            raise FormatError(f"{folder / 'tokenizer.json'}: {error}") from None
        settings = read_json(folder / "tokenizer_config.json")
        given = {name: settings.get(name) or "" for name in ("bos_token", "eos_token")}
        named = {name: x if isinstance(x, str) else x["content"] for name, x in given.items()}
        config = read_json(folder / "config.json") | read_json(folder / "generation_config.json")
        stops = config.get("eos_token_id", inner.token_to_id(named["eos_token"]))
        stops = [] if stops is None else stops if isinstance(stops, list) else [stops]
        file = folder / "chat_template.jinja"
        template = file.read_text("utf-8") if file.exists() else settings.get("chat_template")
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}.get("default")
        return cls(inner, stops, template, named)

    @classmethod
    def from_gguf(cls, metadata: Mapping[str, Any]) -> Self:
        keys = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
        try:
            inner = gguf_vocabulary.build(keys)
        except KeyError as error:
            raise FormatError(f"the GGUF file has no tokenizer.ggml.{error.args[0]}") from None
        ids = {
            n: keys[f"{n}_token_id"]
            for n in ("bos", "eos", "eot", "eom")
            if f"{n}_token_id" in keys
        }
        named = {f"{name}_token": keys["tokens"][token] for name, token in ids.items()}
        stops = [token for name, token in ids.items() if name != "bos"]
        return cls(inner, stops, metadata.get("tokenizer.chat_template"), named)

    def _plain(self, text: str) -> Any:
        # Python reads bytes that are not UTF-8, as in a command's arguments, as lone surrogates.
        require(not re.search("[\ud800-\udfff]", text), "the text is not valid UTF-8")
        return self.inner.encode(text, add_special_tokens=False)

    def encode(self, text: str, limit: int | None = None) -> list[int]:
        """With the special tokens that the model expects. The text is cut to fit `limit`."""
        encoding = self._plain(text)
        if limit is not None:
            encoding.truncate(max(limit - self.inner.num_special_tokens_to_add(False), 0))
        return list(self.inner.post_process(encoding).ids)

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """Messages with a `role` and a `content`, up to where the assistant's reply starts."""
        if not self._chat_template:
            raise ArgumentValueError("this model has no chat template")
        jinja = need("jinja2.sandbox")
        sandbox = jinja.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )

        def refuse(message: str) -> None:
            raise ArgumentValueError(f"the chat template refuses these messages: {message}")

        helpers = {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
        try:
            template = sandbox.from_string(self._chat_template, helpers)
            text = template.render(messages=messages, add_generation_prompt=True, **self._named)
        except need("jinja2").TemplateError as error:
            raise FormatError(f"the chat template fails: {error}") from None
        return list(self._plain(text).ids)

    @cached_property
    def pieces(self) -> list[bytes]:
        """Each token's bytes, which may be part of a character. A special token has none."""
        added = self.inner.get_added_tokens_decoder()
        byte_level = "ByteLevel" in repr(self.inner.decoder)

        def piece(n: int) -> bytes:
            token: str = self.inner.id_to_token(n) or ""
            if n in added:
                return b"" if added[n].special else token.encode()
            if byte_level:
                return token.translate(_BYTE_OF).encode("latin-1", "ignore")
            return _sentencepiece_bytes(token)

        return [piece(n) for n in range(max(self.inner.get_vocab().values()) + 1)]
