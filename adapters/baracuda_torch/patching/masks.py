"""transformers' masks as rules, which attention's kernels evaluate for themselves.

A model is handed the additive 4-d mask that eager attention takes, with its rule attached. It is
computed only if the model reads it; a compiler drops it as dead code.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import masking_utils as library
from transformers.utils.import_utils import is_tracing

from baracuda_torch.patching.lazy import LazyTensor
from baracuda_torch.patching.plain import is_unobserved

Window = tuple[int, int]  # the keys seen to the left and the right of a query; -1 is all
ALL: Window = (-1, -1)
CAUSAL: Window = (-1, 0)


class Rule(NamedTuple):
    """Query i of row b sees key j if `sees(b, h, i, j)`. With a `window`, that means: j is within
    it, `padding[b, 0, 0, j]` is true, and, if `packed`, i and j are of one sequence. The last query
    stands at the last of a row's `lengths` keys."""

    sees: Callable[..., Any]
    window: Window | None
    padding: Tensor | None = None
    lengths: Tensor | None = None
    packed: bool = False
    needs_vmap: bool = False

    @property
    def is_window(self) -> bool:
        """And nothing more."""
        return self.window is not None and self.padding is None and not self.packed

    def dense(self, batch: int, queries: int, keys: int, device: Any) -> Any:
        return library.sdpa_mask(
            batch_size=batch,
            q_length=queries,
            cache_position=torch.arange(queries, device=device),  # for q_length, in early releases
            kv_length=keys,
            mask_function=self.sees,
            allow_is_causal_skip=False,
            use_vmap=self.needs_vmap,
            device=device,
        )

    def within(self, boundaries: Tensor, batch: int, length: int) -> "Rule":
        """Confined to sequences that lie end to end, row after row."""
        tokens = torch.arange(batch * length, device=boundaries.device).view(batch, length)
        sequence = torch.bucketize(tokens, boundaries, right=True)
        same = library.packed_sequence_mask_function(sequence)
        return self._replace(sees=library.and_masks(self.sees, same), packed=True)


UNMASKED = Rule(library.bidirectional_mask_function, ALL)
TRIANGLE = Rule(library.causal_mask_function, CAUSAL)


def _band(function: Any) -> tuple[Window, bool] | None:
    """`Rule.window` and `Rule.packed`, if they say all that the mask function does."""
    if function is library.causal_mask_function:
        return CAUSAL, False
    if function is library.bidirectional_mask_function:
        return ALL, False
    # Dynamo cannot read closures. flex_attention finds the same window, in more host time.
    if torch.compiler.is_dynamo_compiling():
        return None
    if getattr(function, "__globals__", None) is not vars(library):
        return None
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    held = {name: cell.cell_contents for name, cell in cells}
    match function.__qualname__.partition(".")[0]:
        case "sliding_window_overlay" if held["sliding_window"] > 0:
            return (held["sliding_window"] - 1, -1), False
        case "sliding_window_bidirectional_overlay" if held["sliding_window"] >= 0:
            return (held["sliding_window"],) * 2, False
        case "packed_sequence_mask_function":
            return ALL, True
        case "remap_positions_for_packed_sequence":  # within a sequence, distances are the same
            return (band := _band(held["mask_function"])) and (band[0], True)
        case "and_masks" if all(bands := [*map(_band, held["mask_functions"])]):
            windows, packed = zip(*bands)
            left, right = (min({*side} - {-1}, default=-1) for side in zip(*windows))
            return (left, right), any(packed)
    return None


def additive(seen: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.where(seen, seen.new_zeros((), dtype=dtype), torch.finfo(dtype).min)


class _Mask(LazyTensor):
    baracuda_rule: Rule | None = None
    untyped_storage = Tensor.untyped_storage

    def __tensor_flatten__(self) -> Any:
        """A compiled function sees no version of its arguments, but is guarded by this result."""
        if self._version:
            self.baracuda_rule = None
        return super().__tensor_flatten__()[0], bool(self._version)

    @staticmethod
    def __tensor_unflatten__(*arguments: Any) -> Tensor:
        made = LazyTensor.__tensor_unflatten__(*arguments)
        made.__class__ = _Mask
        return made

    def contiguous(self, **options: Any) -> Tensor:  # type: ignore[override]
        """Which `generate` calls. A row for one query is small, and suits a CUDA graph."""
        return self if self.shape[2] > 1 else super().contiguous(**options)


def _may_hide(padding: Tensor, keys: int) -> bool:
    """Read back only in decoding, which waits for each token anyway."""
    may_read = not (torch.is_grad_enabled() or is_tracing(padding) or padding.is_meta)
    return not (may_read and padding.shape[1] >= keys and padding.all())


def mask(
    batch_size: int,
    kv_length: int,
    q_length: Any = None,
    q_offset: Any = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = library.causal_mask_function,
    attention_mask: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    use_vmap: bool = False,
    device: Any = "cpu",
    cache_position: Tensor | None = None,
    **_: Any,
) -> Tensor:
    """For transformers' AttentionMaskInterface."""
    if cache_position is not None:
        q_length, q_offset, device = len(cache_position), cache_position[0], cache_position.device
    window, packed = _band(mask_function) or (None, False)
    sees, padding, lengths = mask_function, None, None
    if attention_mask is not None and (
        q_length > 1 or _may_hide(attention_mask, kv_offset + kv_length)
    ):
        kept: Any = library.prepare_padding_mask(attention_mask.bool(), kv_length, kv_offset)
        sees = library.and_masks(sees, library.padding_mask_function(kept))
        padding = kept[:, None, None, kv_offset : kv_offset + kv_length]
    if is_static := isinstance(q_offset, Tensor):
        q_offset = q_offset.clone()  # the cache counts on in place
    if is_static or q_offset or kv_offset:
        sees = library.add_offsets_to_mask_function(sees, q_offset, kv_offset)
    filled = q_offset + (q_length - kv_offset)
    if window not in (None, ALL) and (q_length if is_static else filled) != kv_length:
        if window[1] == 0 and (is_static or 0 <= filled < kv_length):
            lengths = torch.zeros(batch_size, dtype=torch.int32, device=device) + filled
        else:
            window = None
    rule = Rule(sees, window, padding, lengths, packed, use_vmap)

    def compute() -> Tensor:
        return additive(rule.dense(batch_size, q_length, kv_length, device), dtype)

    made: Any
    if torch.compiler.is_compiling() or not is_unobserved():
        made = compute()
    else:
        with torch.inference_mode(False):  # so that it has a version
            made = LazyTensor.of((batch_size, 1, q_length, kv_length), dtype, device, compute)
        made.__class__ = _Mask
    made.baracuda_rule = rule
    return made  # type: ignore[no-any-return]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _edits(mask: Tensor) -> Tensor:
    """Their count is the length of the result, on which Dynamo can branch."""
    return torch.empty(0 if mask.is_inference() else mask._version)


def rule_of(mask: Tensor, query: Tensor, key: Tensor) -> Rule | None:
    """None for a mask that is not ours, was edited, or was made for other queries or keys."""
    rule: Rule | None = getattr(mask, "baracuda_rule", None)
    if rule is None or mask.shape != (query.shape[0], 1, query.shape[2], key.shape[2]):
        return None
    return None if (len(_edits(mask)) if torch.compiler.is_compiling() else mask._version) else rule
