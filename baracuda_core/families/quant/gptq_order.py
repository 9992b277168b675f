"""GPTQ codes with their inputs in another order."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import int32, int64
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.schedules.formulas import elementwise

_WORD = " | ".join(f"(codes[k{i} >> 3] >> 4 * (k{i} & 7) & 15) << {4 * i}" for i in range(8))


def infer_permute(qweight: Spec, order: Spec) -> Spec:
    checks.axes("K / 8, N", qweight=qweight)
    checks.indices(order=order)
    checks.shape((8 * qweight.shape[0],), order=order)
    return Spec(qweight.shape, int32)


def plan_permute(p: Builder, qweight: Ref, order: Ref, output: Ref) -> None:
    eights = order.reshape(qweight.shape[0], 8)
    inputs = {f"k{i}": Exact(eights.narrow(1, i, 1)) for i in range(8)}
    codes = Table(qweight, 0, p.fault("'order' holds an input that 'qweight' lacks"), int64)
    elementwise(p, _WORD, output, int64, codes=codes, **inputs)
