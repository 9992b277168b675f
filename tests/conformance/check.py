"""One sample, run by a runner and by the reference in float64, compared in value and gradient."""

from functools import reduce

import torch
from torch.testing._comparison import default_tolerances
from torch.utils._pytree import tree_leaves

from baracuda_core.catalog.op import expand_dtypes
from conformance import runners, samples
from conformance.runners import is_inexact
from conformance.samples import SCOPE, imported, torch_dtype

UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)  # PyTorch has few ops on these


def reference_of(op):
    """A dotted name is called as the op is. Anything else is an expression over the parameters."""
    text = op.entry.reference
    if not text.replace(".", "_").isidentifier():
        return lambda *args, **kwargs: eval(
            text, {**SCOPE, **dict(zip(op.names, op.arguments(*args, **kwargs)))}
        )
    return (
        reduce(getattr, text.split(".")[1:], torch) if text.startswith("torch.") else imported(text)
    )


def _upcast(tensor):
    if tensor.dtype in UNSIGNED:
        return tensor.long()
    if not is_inexact(tensor):
        return tensor.clone()
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64, copy=True)


def _run_reference(op, sample):
    kwargs = dict(sample.kwargs)
    if op.entry.reference.startswith("torch."):
        kwargs.pop("generator", None)
    if kwargs.get("inplace"):
        kwargs["inplace"] = False
    return [
        torch.as_tensor(x)
        for x in tree_leaves(reference_of(op)(*sample.args, **kwargs))
        if x is not None
    ]


def _close(op, what, actual, expected, dtype, gradient_of=None):
    assert actual.shape == expected.shape, f"{what}: shape {actual.shape}, not {expected.shape}"
    rtol, atol = default_tolerances(dtype)
    if dtype in UNSIGNED:  # the reference ran in int64, and did not wrap
        expected = expected.to(dtype)
    actual, expected = _upcast(actual.detach()), _upcast(expected.detach())
    if is_inexact(expected) and dtype.is_floating_point:
        # Overflow is right, and FP8 is held to the correctly rounded value.
        rounded = expected.to(dtype).to(expected.dtype)
        expected = (
            rounded if dtype.itemsize == 1 else torch.where(rounded.isinf(), rounded, expected)
        )
    for widened in op.entry.tolerances if is_inexact(expected) else ():
        only = widened.gradient_only
        applies = gradient_of in only if isinstance(only, list) else gradient_of or not only
        if applies and dtype in map(torch_dtype, expand_dtypes(widened.dtypes)):
            largest = max(expected.abs().nan_to_num(0, 0, 0).flatten().tolist(), default=0)
            rtol = max(rtol, widened.rtol)
            atol = max(
                atol, widened.atol + widened.ulps_of_largest * torch.finfo(dtype).eps * largest
            )
    torch.testing.assert_close(
        actual,
        expected,
        rtol=rtol,
        atol=atol,
        equal_nan=True,
        check_dtype=False,
        msg=lambda text: f"{what}: {text}",
    )


def _same_bits(a, b):
    return torch.equal(
        *(
            x.resolve_conj()
            .resolve_neg()
            .flatten()
            .clone(memory_format=torch.contiguous_format)
            .view(torch.uint8)
            for x in (a, b)
        )
    )


def with_key(op, sample):
    if not op.of_type("Generator"):
        return sample
    key = torch.tensor(samples.KEY, dtype=torch.int32)
    return sample._replace(kwargs={"generator": key, **sample.kwargs})


def _check(op, sample, runner, device):
    sample = with_key(op, sample)
    precise = sample.map(_upcast if op.entry.upcast else torch.clone)
    flat = runners.flat_arguments(op, precise)
    sources = [flat.tensors[i].requires_grad_() for i in runners.differentiated(op, flat)]
    try:
        expected = _run_reference(op, precise)
    except Exception:
        if sample.layout in samples.CHANGES_PROBLEM:
            return
        raise
    try:
        dtypes = [x.dtype for x in _run_reference(op, sample.map(torch.clone))]
    except (RuntimeError, NotImplementedError):  # the reference lacks this dtype on the CPU
        dtypes = None

    outcome = runner(op, sample, device)
    assert len(outcome.outputs) == len(expected), (
        f"{len(outcome.outputs)} outputs, not {len(expected)}"
    )
    assert dtypes in (None, [x.dtype for x in outcome.outputs]), f"the dtypes should be {dtypes}"

    named = samples.named_arguments(op, sample)
    written = [*op.mutated(named), *(op.dynamic[:1] if named.get("inplace") else ())]
    given = runners.flat_arguments(op, sample).tensors
    for name, after, before, exact in zip(flat.owners, outcome.inputs, given, flat.tensors):
        if name not in written:
            assert _same_bits(after, before), f"'{name}' was changed"
        elif name in op.entry.mutates:
            _close(op, f"mutated '{name}'", after, exact, after.dtype)

    # Where a result is not unique, both are brought to a form that is.
    ours = [_upcast(x).requires_grad_(is_inexact(x)) for x in outcome.outputs]
    actual, dtypes = ours, [x.dtype for x in outcome.outputs]
    if op.entry.canonical:
        actual, expected = (imported(op.entry.canonical)(xs, named) for xs in (ours, expected))
        dtypes = [
            next((d for d in dtypes if d.is_floating_point or d.is_complex), x.dtype)
            if is_inexact(x)
            else x.dtype
            for x in actual
        ]
    for i, (a, e, dtype) in enumerate(zip(actual, expected, dtypes, strict=True)):
        _close(op, f"output {i}", a, e, dtype)

    live = [i for i, e in enumerate(expected) if e.requires_grad]
    if not live or not op.differentiable or named.get("inplace"):
        return
    weights = [
        samples.random_tensor(
            dtypes[i] if dtypes[i].is_complex == actual[i].is_complex() else actual[i].dtype,
            actual[i].shape,
        )
        for i in live
    ]

    def pulled(outputs, inputs):
        cotangents = [w.to(outputs[i].dtype) for w, i in zip(weights, live)]
        return torch.autograd.grad(
            [outputs[i] for i in live], inputs, cotangents, materialize_grads=True
        )

    try:
        wanted = pulled(expected, sources)
    except (RuntimeError, NotImplementedError):
        if sample.layout in samples.CHANGES_PROBLEM:
            return
        raise
    stored = filter(is_inexact, outcome.outputs)
    cotangents = [
        c.to(x.dtype) for c, x in zip(pulled(actual, [*filter(is_inexact, ours)]), stored)
    ]
    grads = outcome.pullback([c.resolve_conj().contiguous() for c in cotangents])
    for i, grad, exact in zip(runners.differentiated(op, flat), grads, wanted, strict=True):
        assert grad.dtype == given[i].dtype, f"the gradient of '{flat.owners[i]}' is {grad.dtype}"
        _close(op, f"gradient of '{flat.owners[i]}'", grad, exact, grad.dtype, flat.owners[i])


def check(op, sample, runner=runners.core, device="cpu"):
    """Also for tests that bring a sample of their own: `check(find("sum"), call(x, 1))`."""
    samples.seed(0)
    try:
        _check(op, sample, runner, device)
    except Exception as error:
        error.add_note(f"{op.name} on {sample}")
        raise
