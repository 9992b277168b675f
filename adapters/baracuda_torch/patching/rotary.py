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

_MADE = WeakTensorKeyDictionary()  # a table -> its version, and `_angles` if it has no history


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
        for table in tables:
            # A view of the table itself would keep its key alive.
            _MADE[table] = table._version, None if table.requires_grad else _angles(table.detach())
        return tables

    return {"forward": forward}


def _angles(table: Tensor) -> Tensor:
    """The first half of each row of [batch or 1, tokens, size]."""
    return table.flatten(0, -2)[:, : table.shape[-1] // 2]


def _unedited_angles(table: Tensor) -> Tensor | None:
    version, angles = _MADE.get(table, (None, None))
    if version is None or version != table._version:
        return None
    return _angles(table) if angles is None or table.requires_grad else angles


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, rows: Tensor | None) -> Any:
    """x is [batch, heads, tokens, size]."""
    if x.dtype != cos.dtype:
        x = x.to(torch.promote_types(x.dtype, cos.dtype))
    return bt.rope(x.transpose(1, 2), cos, sin, rows).transpose(1, 2)


def rotation(home: ModuleType) -> Callable[..., Any]:
    """In the place of `home.apply_rotary_pos_emb`."""
    originals = [Original(home, name) for name in ("apply_rotary_pos_emb", "rotate_half")]

    def rotate(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> Any:
        fuses = (
            not torch.compiler.is_compiling()  # which cannot see where a table came from
            and all(original.is_in_place() for original in originals)
            and are_plain(q, k, cos, sin)
            and cos.shape == sin.shape
            and cos.shape in ((1, *q.shape[2:]), (len(q), *q.shape[2:]))
        )
        cosines, sines = map(_unedited_angles, (cos, sin)) if fuses else (None, None)
        if cosines is None or sines is None:
            return home.apply_rotary_pos_emb(q, k, cos, sin)
        batch, tokens, _ = cos.shape
        rows = (
            None
            if batch == 1
            else torch.arange(batch * tokens, device=q.device).view(batch, tokens)
        )
        return _rotated(q, cosines, sines, rows), _rotated(k, cosines, sines, rows)

    return rotate
