"""`jax.default_matmul_precision`, as a preference. JAX keys its own caches by that setting."""

from typing import Any

import jax

from baracuda_core import Preference
from baracuda_core.api.front import Values
from baracuda_core.catalog.op import Op
from baracuda_core.planning import program as programs

# These keep more of a float32's bits than TF32 does. On a GPU, XLA takes "high" for TF32.
_EXACT = ("highest", "float32", "F32_F32_F32", "F64_F64_F64", "TF32_TF32_F32_X3", "BF16_BF16_F32_X")
_IEEE, _TF32 = Preference(), Preference(allow_tf32=True)


def preference(op: Op, values: Values) -> Preference:
    """As in JAX, linear algebra and its gradients never round their products."""
    config: Any = jax.config
    ops = [call.op for call in programs.read(values[0]).calls] if op.name == "fused" else [op]
    is_exact = (config.jax_default_matmul_precision or "").startswith(_EXACT)
    return _IEEE if is_exact or any(x.family == "linalg" for x in ops) else _TF32
