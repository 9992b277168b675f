"""Calls whose first arguments have a row for each member of a batch, and what they should give."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves, tree_map_only

import baracuda_core as bc
import baracuda_torch as bt
from references import dynamic, fp8, gemm, loss, moe, norm, packed, packed_samples, softmax

INVARIANT = bc.Preference(batch_invariant=True)
BF16, F16, F32, E4M3 = torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn


class Case(NamedTuple):
    ours: Callable  # of the rows, the shared arguments and `prefer`
    exact: Callable
    rows: tuple
    shared: tuple = ()
    differentiable: bool = True

    def mapped(self, function):
        rows, shared = tree_map_only(torch.Tensor, function, (self.rows, self.shared))
        return self._replace(rows=rows, shared=shared)

    def part(self, rows):
        return self._replace(rows=tuple(x[rows] for x in self.rows))

    def results(self, function, cotangent=None):
        """The first result and, given its cotangent, the gradients of the rows. Weights ask for
        theirs too, since that changes the kernels."""
        if cotangent is None or not self.differentiable:
            return tree_leaves(function(*self.rows, *self.shared))[:1]
        case = self.mapped(lambda x: x.detach().requires_grad_(x.is_floating_point()))
        (output,) = case.results(function)
        output.backward(cotangent.to(output))
        return [output.detach(), *(x.grad for x in case.rows if x.requires_grad)]


def t(*shape, dtype=F32):
    return torch.randn(shape).to(dtype)


def weight(*shape, dtype):
    return (torch.randn(shape) / shape[-1] ** 0.5).to(dtype)


def _named(name, exact, rows, *shared, differentiable=True, **options):
    ours = partial(getattr(bt, name), **options)
    return Case(ours, partial(exact, **options), rows, shared, differentiable)


def _fused(function, rows, *shared):
    """`function` takes a namespace that PyTorch's functions can stand in for."""

    def ours(*arguments, prefer):
        return bt.fuse(lambda *given: function(bt, *given), prefer=prefer)(*arguments)

    return Case(ours, partial(function, F), rows, shared)


def _pooled(ops, x, w):
    return ops.rms_norm(x, w.shape, w, 1e-5).mean(1)


def _block(ops, x, residual, w, scale):
    return ops.rms_norm(ops.silu(ops.linear(x, w)) + residual, scale.shape, scale, 1e-5)


def _layer(name, m, k, dtype):
    return _named(
        name, getattr(F, name), (t(m, k, dtype=dtype),), (k,), t(k, dtype=dtype), eps=1e-5
    )


def _added(name, m, k):
    return _named(name, getattr(norm, name), (t(m, k), t(m, k)), t(k), eps=1e-5)


def _summed(x, prefer=None):
    return bt.sum(x, (1, 2), prefer=prefer) if prefer else x.sum((1, 2))


def _binned(x, at, prefer=None):
    zeros = x.new_zeros(len(x), 3)
    return bt.scatter_add(zeros, 1, at, x, prefer=prefer) if prefer else zeros.scatter_add(1, at, x)


# Each takes the count of rows, and a row's length.
ROW_PROGRAMS = {
    "rms_norm": lambda m, k: _layer("rms_norm", m, k, F32),
    "rms_norm bf16": lambda m, k: _layer("rms_norm", m, k, BF16),
    "rms_norm, odd length": lambda m, k: _layer("rms_norm", m, k + 1, F32),
    "layer_norm": lambda m, k: _layer("layer_norm", m, k, F32),
    "layer_norm f64": lambda m, k: _layer("layer_norm", m, 96, torch.float64),
    "add_rms_norm": lambda m, k: _added("add_rms_norm", m, k),
    "add_layer_norm": lambda m, k: _added("add_layer_norm", m, k),
    "group_norm": lambda m, k: _named("group_norm", F.group_norm, (t(m, 8, 49),), 2, t(8), t(8)),
    "softmax, padded rows": lambda m, k: _named("softmax", torch.softmax, (t(m, k + 3)[:, :k],), 1),
    "softmax of columns": lambda m, k: _named("softmax", torch.softmax, (t(k, m).T,), 1),
    "softmax of channels": lambda m, k: _named("softmax", torch.softmax, (t(m, 90, 5),), 1),
    "log_softmax": lambda m, k: _named("log_softmax", torch.log_softmax, (t(m, 10 * k),), 1),
    "cross_entropy": lambda m, k: _named(
        "cross_entropy", F.cross_entropy, (t(m, k), torch.randint(k, (m,))), reduction="none"
    ),
    "sum of a window": lambda m, k: Case(_summed, _summed, (t(m, 20, 40)[..., :37],)),
    "fused norm and pooling": lambda m, k: _fused(_pooled, (t(m, 12, 64),), t(64)),
}


def _linear(name, exact, m, n, k, dtype, **options):
    shared = weight(n, k, dtype=dtype), t(n, dtype=dtype)
    return _named(name, exact, (t(m, k, dtype=dtype),), *shared, **options)


def _mlp(m, n, k):
    weights = weight(n, k, dtype=BF16), weight(n, k, dtype=BF16), weight(k, n, dtype=BF16)
    return _named("gated_mlp", gemm.gated_mlp, (t(m, k, dtype=BF16),), *weights)


def _swiglu(m, n, k):
    def exact(x, gate, up):
        return F.silu(x @ gate.T) * (x @ up.T)

    weights = weight(n, k, dtype=F16), weight(n, k, dtype=F16)
    return _named("linear_swiglu", exact, (t(m, k, dtype=F16),), *weights)


def _addmm(m, n, k):
    ours = partial(bt.addmm, out_dtype=F32, alpha=0.7, beta=1.3)
    rows = t(m, n), t(m, k, dtype=BF16)
    exact = partial(torch.addmm, alpha=0.7, beta=1.3)
    return Case(ours, exact, rows, (weight(n, k, dtype=BF16).T,), differentiable=False)


def _listed(m, n, k, dtype):
    def ours(x, w, prefer):
        return bt.grouped_gemm([x, x[:, :64]], [w.T, w.T[:64]], prefer=prefer)

    return Case(ours, F.linear, (t(m, k, dtype=dtype),), (weight(n, k, dtype=dtype),))


def _routed(m, n, k, format=None):
    def ours(x, ids, scales, experts, prefer):
        return bt.moe_gemm(x, experts, ids, scales, format=format, prefer=prefer)

    def exact(x, ids, scales, experts):
        return moe.gemm(x, experts, ids, scales, format=format)

    experts = moe.gguf_experts(format, 3, n, k) if format else weight(3, n, k, dtype=F16)
    return Case(
        ours, exact, (t(m, k, dtype=F16) / 8, torch.randint(3, (m, 2)), t(m, 2)), (experts,)
    )


def _experts(m, n, k):
    def ours(x, logits, experts, prefer):
        ids, scales = bt.moe_topk_routing(logits, 2, prefer=prefer)
        rows, offsets, places = bt.moe_permute(x, ids, 3, prefer=prefer)
        made = bt.grouped_mm(rows, experts.mT, offs=offsets[1:], prefer=prefer)
        return bt.moe_unpermute(made, places, scales, prefer=prefer)

    def exact(x, logits, experts):
        chosen, ids = logits.topk(2)
        return moe.gemm(x, experts, ids, chosen.softmax(1)).sum(1)

    return Case(ours, exact, (t(m, k, dtype=F16), t(m, 3)), (weight(3, n, k, dtype=F16),))


def _expert_layer(m, n, k):
    def ours(x, ids, scales, gate_up, down, prefer):
        return bt.moe_mlp(x, gate_up, down, ids, scales, prefer=prefer)

    def exact(x, ids, scales, gate_up, down):
        return moe.mlp(x, gate_up, down, ids, scales)

    rows = t(m, k, dtype=F16), torch.randint(3, (m, 2)), t(m, 2)
    return Case(ours, exact, rows, (weight(3, 2 * n, k, dtype=F16), weight(3, k, n, dtype=F16)))


def _scaled(m, n, k, recipe):
    """Sums in float32, which show their order."""
    blocks = recipe != "RowWise"

    def through(function):
        def call(a, of_a, b, of_b, **options):
            return function(a, b.T, of_a, recipe, of_b, recipe, output_dtype=F32, **options)

        return call

    rows = t(m, k).to(E4M3), t(m, k // 128 if blocks else 1)
    shared = t(n, k).to(E4M3), t(n, k // 128) if blocks else t(1, n)
    return Case(through(bt.scaled_mm), through(gemm.scaled_mm), rows, shared, False)


def _packed(name, m, k, dtype, *parts):
    return _named(name, getattr(packed, name), (t(m, k, dtype=dtype) / 8,), *parts)


def _gguf_swiglu(m, n, k):
    gate, up = (packed_samples.gguf_blocks("Q8_0", n, k) for _ in range(2))
    return _packed("gguf_swiglu", m, k, F16, gate, up, "Q8_0")._replace(differentiable=False)


def _sparse(m, n, k):
    parts = gemm.sparse24_compress(weight(n, k, dtype=F16))
    return _named("sparse24_gemm", gemm.sparse24_gemm, (t(m, k, dtype=F16),), *parts)


def _int8(m, n, k):
    shared = torch.randint(-127, 128, (n, k), dtype=torch.int8), t(n).abs() / k, t(n)
    exact = dynamic.quantized_linear
    return _named("quantized_linear", exact, (t(m, k),), *shared, differentiable=False)


# Each takes the counts of rows, outputs and inputs.
def _log_probs(m, n, k):
    rows = t(m, k // 8, dtype=F16), torch.randint(7 * n, (m,))

    def of(function):
        return lambda x, target, w, **prefer: function(x, w, target, **prefer)

    head = weight(7 * n, k // 8, dtype=F16)
    return Case(of(bt.linear_log_probs), of(loss.linear_log_probs), rows, (head,))


PRODUCTS = {
    "linear": lambda *sizes: _linear("linear", F.linear, *sizes, F16),
    "linear f32": lambda *sizes: _linear("linear", F.linear, *sizes, F32),
    "linear, odd sizes": lambda m, n, k: _linear("linear", F.linear, m, n - 3, k - 5, BF16),
    "linear_activation": lambda *sizes: _linear(
        "linear_activation", gemm.linear_activation, *sizes, F16, activation="gelu"
    ),
    "matmul": lambda m, n, k: _named(
        "matmul", torch.matmul, (t(m, k, dtype=F16),), weight(k, n, dtype=F16)
    ),
    "bmm": lambda m, n, k: _named(
        "bmm", torch.bmm, (t(m, 2, k // 2, dtype=F16), t(m, k // 2, 8, dtype=F16))
    ),
    "addmm": _addmm,
    "linear_log_probs": _log_probs,
    "gated_mlp": _mlp,
    "linear_swiglu": _swiglu,
    "fused block": lambda m, n, k: _fused(
        _block, (t(m, k, dtype=F16), t(m, n, dtype=F16)), weight(n, k, dtype=F16), t(n, dtype=F16)
    ),
    "grouped_gemm": lambda *sizes: _listed(*sizes, F16),
    "moe_gemm": _routed,
    "moe_gemm Q8_0": lambda *sizes: _routed(*sizes, "Q8_0"),
    "experts": _experts,
    "moe_mlp": _expert_layer,
    "scaled_mm by rows": lambda *sizes: _scaled(*sizes, "RowWise"),
    "scaled_mm by blocks": lambda *sizes: _scaled(*sizes, "BlockWise1x128"),
    "fp8_linear": lambda *sizes: _linear("fp8_linear", fp8.linear, *sizes, BF16),
    "gguf_matmul": lambda m, n, k: _packed(
        "gguf_matmul", m, k, F16, packed_samples.gguf_blocks("Q4_K", n, k), "Q4_K"
    ),
    "gguf_matmul f32": lambda m, n, k: _packed(
        "gguf_matmul", m, k, F32, packed_samples.gguf_blocks("Q8_0", n, k), "Q8_0"
    ),
    "gguf_swiglu": _gguf_swiglu,
    "awq_matmul": lambda m, n, k: _packed("awq_matmul", m, k, F16, *packed_samples.awq(n, k, 128)),
    "quantized_linear": _int8,
    "sparse24_gemm": _sparse,
}

# Row programs that only a GPU's kernels make invariant.
ROW_KERNELS = {
    "sparsemax": lambda m, k: _named("sparsemax", softmax.sparsemax, (t(m, k + 1) / k,)),
    "scatter_add": lambda m, k: Case(_binned, _binned, (t(m, k), torch.randint(3, (m, k)))),
}
