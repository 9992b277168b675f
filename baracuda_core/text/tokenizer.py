"""A model's tokenizer, from its folder or from a GGUF file's metadata."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from baracuda_core.base.errors import require
from baracuda_core.text import chat, gguf_vocabulary
from baracuda_core.text.folder import Folder
from baracuda_core.text.gguf_special_tokens import UNUSED

# Byte-level BPE writes a printable byte as its Latin-1 character, and the others from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {0x100 + n: b for n, b in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}


def _byte_level_bytes(token: str) -> bytes:
    try:
        return token.translate(_BYTE_OF).encode("latin-1")
    except UnicodeEncodeError:  # some vocabularies hold emoji as plain text
        return token.encode()


def _sentencepiece_bytes(token: str) -> bytes:
    if re.fullmatch("<0x[0-9A-F]{2}>", token):
        return bytes.fromhex(token[3:5])
    return token.replace(gguf_vocabulary.SPACE, " ").encode()


class Tokenizer:
    """`inner` is the tokenizers package's. `chat_template` is one, or several by name. `named` has
    the texts of `bos_token`, `eos_token` and the other special tokens that templates use."""

    def __init__(
        self,
        inner: Any,
        stop_tokens: Collection[int] = (),
        chat_template: str | Mapping[str, str] | None = None,
        named: Mapping[str, str] | None = None,
    ) -> None:
        self.inner, self.stop_tokens = inner, frozenset(stop_tokens)
        given = chat_template or {}
        self._templates = {"default": given} if isinstance(given, str) else given
        self._named = dict(named or {})
        self._truncation_side = "right"
        self._unused: Collection[int] = ()
        inner.no_padding()
        inner.no_truncation()

    @classmethod
    def from_folder(cls, folder: str | os.PathLike[str]) -> Self:
        """Of a Hugging Face model, which must have a tokenizer.json."""
        found = Folder(Path(folder))
        made = cls(found.inner, found.stop_tokens(), found.templates, found.named)
        made._truncation_side = found.truncation_side
        return made

    @classmethod
    def from_gguf(cls, metadata: Mapping[str, Any]) -> Self:
        inner, special, named = gguf_vocabulary.build(metadata)
        made = cls(inner, special.stops, gguf_vocabulary.chat_templates(metadata), named)
        made._unused = {n for n, type in enumerate(special.types) if type == UNUSED}
        return made

    def _plain(self, text: str) -> Any:
        # Python reads bytes that are not UTF-8, as in a command's arguments, as lone surrogates.
        require(not re.search("[\ud800-\udfff]", text), "the text is not valid UTF-8")
        return self.inner.encode(text, add_special_tokens=False)

    def encode(self, text: str, limit: int | None = None) -> list[int]:
        """With the special tokens that the model expects. The text is cut to fit `limit`."""
        encoding = self._plain(text)
        if limit is not None:
            room = max(limit - self.inner.num_special_tokens_to_add(False), 0)
            encoding.truncate(room, direction=self._truncation_side)
        return list(self.inner.post_process(encoding).ids)

    def render_chat(self, messages: Sequence[Any], **options: Any) -> str:
        """Messages with a `role` and a `content`, up to where the assistant's reply starts.

        The options are those of transformers' `apply_chat_template`: `tools`, `documents`,
        `chat_template`, `add_generation_prompt`, `continue_final_message`, and any variable of the
        template, such as `enable_thinking`.
        """
        options = self._named | options
        return chat.render(self._templates, messages, **options)

    def encode_chat(self, messages: Sequence[Any], **options: Any) -> list[int]:
        """The tokens of `render_chat`. The template writes all special tokens, so none is added."""
        return list(self._plain(self.render_chat(messages, **options)).ids)

    @cached_property
    def pieces(self) -> list[bytes]:
        """Each token's bytes, which may be part of a character. A special token has none."""
        added = self.inner.get_added_tokens_decoder()
        byte_level = "ByteLevel" in repr(self.inner.decoder)

        def piece(n: int) -> bytes:
            token: str = self.inner.id_to_token(n) or ""
            if n in self._unused:
                return b""
            if n in added:
                return b"" if added[n].special else token.encode()
            return (_byte_level_bytes if byte_level else _sentencepiece_bytes)(token)

        return [piece(n) for n in range(max(self.inner.get_vocab().values()) + 1)]
