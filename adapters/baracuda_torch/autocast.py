"""torch.autocast, by the entry's `autocast` field."""

import torch

from baracuda_core.api.front import Front, Values
from baracuda_core.base import dtypes
from baracuda_core.catalog.op import Op
from baracuda_core.planning.flat import flatten_arguments
from baracuda_torch.tensors import OUR_DTYPES

_ELIGIBLE = (torch.float16, torch.bfloat16, torch.float32)


def cast_arguments(front: Front, op: Op, values: Values) -> Values:
    flat = flatten_arguments(op, values)
    tensors = [tensor for tensor in flat.tensors if isinstance(tensor, torch.Tensor)]
    kind = "cuda" if any(tensor.is_cuda for tensor in tensors) else "cpu"
    policy = next((p for device, p in op.entry.autocast.items() if device == kind), None)
    if not policy or not torch.is_autocast_enabled(kind) or len(tensors) < len(flat.tensors):
        return values
    exempt = {*op.entry.mutates, *(parameter.name for parameter in op.of_type("Scalar"))}
    exempt.update(op.entry.uncast)
    chosen = [
        i
        for i, (owner, tensor) in enumerate(zip(flat.owners, tensors))
        if tensor.dtype in _ELIGIBLE and tensor.device.type == kind and owner not in exempt
    ]
    found = {tensors[i].dtype for i in chosen}
    dtype = torch.get_autocast_dtype(kind) if policy == "lower" else torch.float32
    if found <= {dtype} or (policy == "widest" and len(found) == 1):
        return values
    if policy == "float32" and "dtype" in op.names:  # the op widens as it loads
        return [
            dtypes.float32 if n == "dtype" and v is None else v for n, v in zip(op.names, values)
        ]
    ops = front.namespace(None)
    for i in chosen:
        tensors[i] = ops.wrap(tensors[i]).to(OUR_DTYPES[dtype]).data
    return flat.filled(tensors)
