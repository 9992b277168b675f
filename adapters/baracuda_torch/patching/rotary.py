"""A decoder's rotary embedding.

transformers' tables hold each angle twice, once in each half, and `rope` reads only the first.
So it serves only tables that transformers' own code made, and that nothing has edited since.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

import baracuda_torch as bt
from baracuda_torch.patching.plain import Original, are_plain, is_unhooked

_MADE_AT = WeakTensorKeyDictionary()  # a table -> its version


def methods(cls: Any) -> dict[str, Any]:
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not is_unhooked(self):
            return None
        if isinstance(self.attention_scaling, Tensor):  # which might scale the halves apart
            return None
        tables = cls.forward(self, *args, **kwargs)
        if torch.is_inference_mode_enabled():  # whose tensors have no version
            with torch.inference_mode(False):
                tables = tuple(table.clone() for table in tables)
        _MADE_AT.update({table: table._version for table in tables})
        return tables

    return {"forward": forward}


def _repeats_its_angles(table: Tensor) -> bool:
    return table in _MADE_AT and _MADE_AT[table] == table._version


def _rotated(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    """q and k are [batch, heads, tokens, size]; cos and sin [batch or 1, tokens, size]."""
    batch, tokens, size = cos.shape
    q, k = (x.to(torch.promote_types(x.dtype, cos.dtype)) for x in (q, k))
    cos, sin = (table.reshape(batch * tokens, size)[:, : size // 2] for table in (cos, sin))
    rows = None if batch == 1 else torch.arange(batch * tokens, device=q.device).view(batch, tokens)
    return tuple(bt.rope(x.transpose(1, 2), cos, sin, rows).transpose(1, 2) for x in (q, k))


def rotation(home: ModuleType) -> Callable[..., Any]:
    """In the place of `home.apply_rotary_pos_emb`."""
    originals = [Original(home, name) for name in ("apply_rotary_pos_emb", "rotate_half")]

    def rotate(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> Any:
        fuses = (
            not torch.compiler.is_compiling()  # which cannot see where a table came from
            and all(original.is_in_place() for original in originals)
            and are_plain(q, k, cos, sin)
            and all(map(_repeats_its_angles, (cos, sin)))
            and cos.shape == sin.shape
            and cos.shape in ((1, *q.shape[2:]), (len(q), *q.shape[2:]))
        )
        return (_rotated if fuses else home.apply_rotary_pos_emb)(q, k, cos, sin)

    return rotate
