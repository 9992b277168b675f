"""What a caller asks of SKU selection, and what the chosen SKU guarantees."""

from typing import NamedTuple


class Preference(NamedTuple):
    """Narrows the choice of SKU. If none is left, the call is an error."""

    backend: str | None = None
    deterministic: bool = False
    allow_tf32: bool = False
    max_workspace_bytes: int | None = None
    autotune: bool = False  # race what qualifies, and remember the winner on disk
    choice: tuple[str, int] | None = None  # one SKU, as `baracuda explain` names it, and algorithm
    allow_emulation: bool = False  # of f64 products, by integer slices
    batch_invariant: bool = False  # a row's bits do not depend on the rest of its batch


class Precision(NamedTuple):
    math: str  # "ieee", or the shortcut taken, such as "tf32"
    accumulator: str
    deterministic: bool  # the same bits on each run, on one device
    bit_stable: bool  # the same bits on every GPU
