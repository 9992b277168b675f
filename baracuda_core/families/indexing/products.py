"""Products of floats that are combined in no set order.

A partial product may overflow or vanish where the whole does not, and infinity times zero is NaN.
A sum of logarithms cannot, so it stands in wherever the product is not an ordinary number.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from baracuda_core import dtypes
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.families.map import Exact, elementwise

# Of a real number, the imaginary part counts minus signs.
_LOGARITHM = "log(x) if kind == 'complex' else complex(log(abs(x)), cast(signbit(x)))"
_MENDED = """
size = real(logs)
whole = exp(logs) if turns else exp(size) * (1 - 2 * (imag(logs) % 2.0))
rebuilt = (cast(0) if size == -inf else whole if size < inf else cast(y)) if turns else whole
cast(y) if isfinite(y) and y != 0 else rebuilt
"""


def logarithms(p: Builder, factors: Ref) -> Ref:
    logs = p.empty(factors.shape, dtypes.complex128)
    compute = logs.dtype if factors.dtype.kind == "complex" else dtypes.float64
    elementwise(p, _LOGARITHM, logs, compute, x=factors)
    return logs


@contextmanager
def kept_in_range(p: Builder, products: Ref) -> Iterator[Ref]:
    """The block fills what it gets with the sums of the factors' `logarithms`."""
    yield (logs := p.empty(products.shape, dtypes.complex128))
    turns = products.dtype.kind == "complex"
    compute = logs.dtype if turns else dtypes.float64
    elementwise(p, _MENDED, products, compute, y=products, logs=Exact(logs), turns=turns)
