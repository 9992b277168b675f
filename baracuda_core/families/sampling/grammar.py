"""Masks the tokens that a byte automaton rejects."""

from typing import Any

import numpy as np

from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.sampling.batch import batch_of, by_row, check_per_row, flat_rows
from baracuda_core.families.uniform import uniform
from baracuda_core.ir.functions import Array

_THREADS = 256


def infer(
    logits: Spec, transitions: Spec, state: Any, token_bytes: Spec, token_offsets: Spec
) -> Spec:
    check_per_row(batch_of("logits", logits), {"state": state}, whole=True)
    checks.shape(("states", 256), transitions=transitions)
    checks.kind("int", transitions=transitions)
    if token_bytes.dtype is not dtypes.uint8 or token_bytes.ndim != 1:
        raise ArgumentTypeError(f"'token_bytes' is {token_bytes}; it must be a vector of uint8")
    checks.indices(token_offsets=token_offsets)
    checks.shape((logits.shape[-1] + 1,), token_offsets=token_offsets)
    return Spec(logits.shape, logits.dtype)


def plan(
    p: Builder,
    logits: Ref,
    transitions: Ref,
    state: Any,
    token_bytes: Ref,
    token_offsets: Ref,
    output: Ref,
) -> None:
    bad_state = p.fault("'state' or 'transitions' holds {}, which is neither a state nor -1")
    bad_offset = p.fault("'token_offsets' gives token {} no range of 'token_bytes'")
    logits, output = flat_rows(logits), flat_rows(output)
    (rows, n), states = logits.shape, transitions.shape[0]

    def on_host(x: Array, table: Array, start: Any, text: Array, offsets: Array, y: Array) -> None:
        begins, ends = offsets[:-1], offsets[1:]
        if (bad := (begins < 0) | (ends < begins) | (ends > len(text))).any():
            raise bad_offset.exception(bad.argmax())
        now = np.array(np.broadcast_to(start, x.shape), np.int64)
        for step in range((ends - begins).max()):
            row, token = np.nonzero((now >= 0) & (now < states) & (begins + step < ends))
            now[row, token] = table[now[row, token], text[begins[token] + step]]
        checks.host_indices(now, states, bad_state, start=-1)
        y[...] = x
        y[now < 0] = -np.inf

    if p.on_host:
        p.host(on_host, logits, transitions, by_row(state, 1), token_bytes, token_offsets, output)
        return
    (start_type, start), blocks = uniform(by_row(state), dtypes.int64), ceil_div(n, _THREADS)
    types = ", ".join(ref.dtype.ctype for ref in (logits, transitions, token_offsets))
    p.launch(
        Kernel("sampling/grammar.cu", f"mask_by_grammar<{types}, {start_type}>"),
        rows * blocks,
        _THREADS,
        *(p.dense(logits), n, i32(blocks), p.dense(transitions), states, start),
        *(p.dense(token_bytes), token_bytes.size, p.dense(token_offsets)),
        *(p.raising(bad_state), p.raising(bad_offset), output),
    )


def gradient(
    ops: Ops, grad: Value, transitions: Value, state: Any, token_bytes: Value, token_offsets: Value
) -> Any:
    automaton = transitions, state, token_bytes, token_offsets
    mask = ops.grammar_mask_logits(filled(ops, grad, 0), *automaton)
    return ops.map("0 if mask < 0 else g", grad.dtype, g=grad, mask=mask)
