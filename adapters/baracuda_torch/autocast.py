"""torch.autocast, by the entry's `autocast` field."""

import torch

from baracuda_core.api.front import Values
from baracuda_core.base import dtypes
from baracuda_core.catalog.op import Op
from baracuda_core.planning.flat import flatten_arguments
from baracuda_torch.tensors import OUR_DTYPES

_ELIGIBLE = (dtypes.float16, dtypes.bfloat16, dtypes.float32)


def cast_arguments(op: Op, values: Values) -> Values:
    """Its tensors are Values."""
    flat = flatten_arguments(op, values)
    kind = "cpu" if all(x.device == "cpu" for x in flat.tensors) else "cuda"
    policy = next((p for device, p in op.entry.autocast.items() if device == kind), None)
    if not policy or not torch.is_autocast_enabled(kind):
        return values
    exempt = {*op.entry.mutates, *(parameter.name for parameter in op.of_type("Scalar"))}
    exempt.update(op.entry.uncast)
    chosen = [
        x.dtype in _ELIGIBLE and x.device.startswith(kind) and owner not in exempt
        for owner, x in zip(flat.owners, flat.tensors)
    ]
    found = {x.dtype for x, on in zip(flat.tensors, chosen) if on}
    dtype = OUR_DTYPES[torch.get_autocast_dtype(kind)] if policy == "lower" else dtypes.float32
    if found <= {dtype} or (policy == "widest" and len(found) == 1):
        return values
    if policy == "float32" and "dtype" in op.names:  # the op widens as it loads
        return [dtype if n == "dtype" and v is None else v for n, v in zip(op.names, values)]
    return flat.filled([x.to(dtype) if on else x for x, on in zip(flat.tensors, chosen)])
