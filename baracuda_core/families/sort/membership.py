"""isin: a few test elements are each compared, and more are sorted and searched."""

from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.spec import Spec
from baracuda_core.families.sort.ranks import take_ranks
from baracuda_core.families.sort.search import as_tensor, search_rows
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.schedules.formulas import elementwise

_MOST_COMPARED = 8


def infer(elements: Any, test_elements: Any) -> Spec:
    if not isinstance(elements, Spec) and not isinstance(test_elements, Spec):
        raise ArgumentTypeError("'elements' must be a tensor if 'test_elements' is not")
    return Spec(elements.shape, dtypes.bool_)


def plan(p: Builder, elements: Any, test_elements: Any, invert: bool, output: Ref) -> None:
    dtype, count = dtypes.result_type((elements, test_elements)), prod(test_elements.shape)
    x, tests = as_tensor(p, elements, dtype), as_tensor(p, test_elements, dtype).reshape(count)
    if count <= _MOST_COMPARED:
        each = {f"test{k}": tests.select(0, k) for k in range(count)}
        found = " or ".join([*(f"x == {name}" for name in each), "False"])
        elementwise(p, f"({found}) != invert", output, x=x, invert=invert, **each)
        return
    ordered = p.empty((count,), dtype)
    take_ranks(p, tests, 0, ordered, None)
    # Past all but the last, an element can only be the last, so no place is out of range.
    line, row = ordered.view((1, count - 1)), x.reshape(1, x.size)
    places = p.empty(row.shape, dtypes.int32 if count <= 2**31 else dtypes.int64)
    search_rows(p, line, row, places)
    values = {"x": row, "i": Exact(places), "tests": Table(ordered, 0, p.bad_index("elements"))}
    elementwise(p, "(tests[i] == x) != invert", output.view(row.shape), invert=invert, **values)
