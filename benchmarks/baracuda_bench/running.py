"""Runs a case's functions, with their backward passes, and compares the results."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from baracuda_bench.workload import Case, Function

_RELATIVE_ERROR = {2: 2e-2, 4: 1e-4, 8: 1e-4}  # of the norm, by the size of an element


def tensors_of(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def agree(ours: Any, reference: Any) -> None:
    for a, b in zip(tensors_of(ours), tensors_of(reference), strict=True):
        if a.shape != b.shape:
            raise AssertionError(f"shape {a.shape}, not {b.shape}")
        if not (a.is_floating_point() or a.is_complex()):
            wrong = not torch.equal(a, b)
        else:
            x, y = (t.float() if t.element_size() < 4 else t for t in (a, b))
            limit = _RELATIVE_ERROR.get(a.element_size(), 1e-1) * torch.linalg.vector_norm(y)
            wrong = not torch.linalg.vector_norm(x - y) <= limit
        if wrong:
            raise AssertionError("the result differs from the reference's")


def agree_in_bf16(*results: Any) -> None:
    """For float32 gradients that have passed through bf16 activations."""
    agree(*tree_map_only(torch.Tensor, torch.Tensor.bfloat16, results))


def agree_in_distribution(ours: Any, reference: Any, another: Any) -> None:
    """Ours must be as large as the reference, and as far from it as `another` draw of it is."""
    for tensors in zip(*map(tensors_of, (ours, reference, another)), strict=True):
        a, b, c = (tensor.float() for tensor in tensors)
        ours_size, size, distance, usual = map(torch.linalg.vector_norm, (a, b, a - b, c - b))
        near = abs(distance - usual) <= 0.1 * usual + _RELATIVE_ERROR[2] * size
        if not (near and abs(ours_size - size) <= 0.05 * size):
            raise AssertionError("the result is not distributed as the reference's is")


def _sources(case: Case, inputs: Sequence[Any]) -> list[torch.Tensor]:
    """Those that take a gradient."""
    return [t for t in tensors_of(inputs[: len(inputs) - case.constants]) if t.is_floating_point()]


def whole(case: Case, function: Function, cotangents: list[torch.Tensor]) -> Function:
    """With the backward pass, if the case has one. The first call fills `cotangents`."""

    def both(*inputs: Any) -> Any:
        # Fresh leaves tie no gradient accumulator to another stream than the capturing one.
        inputs = tree_map_only(torch.Tensor, torch.Tensor.detach, inputs)
        sources = [tensor.requires_grad_() for tensor in _sources(case, inputs)]
        outputs = tensors_of(function(*inputs))[: case.outputs]
        if not cotangents:
            cotangents.extend(map(torch.randn_like, outputs))
        return *(y.detach() for y in outputs), torch.autograd.grad(outputs, sources, cotangents)

    return both if case.backward else function


def whole_in_jax(case: Case, cotangents: list[torch.Tensor]) -> Callable[[], Any]:
    """The same of the JAX peer, jitted and bound to the case's inputs, which must be tensors."""
    import jax

    function = case.jax
    assert function
    wanted = {id(tensor) for tensor in _sources(case, case.inputs)}
    places = [i for i, tensor in enumerate(case.inputs) if id(tensor) in wanted]

    def both(inputs: Sequence[Any], cotangents: list[Any]) -> Any:
        def forward(sources: dict[int, Any]) -> Any:
            results = function(*(sources.get(i, x) for i, x in enumerate(inputs)))
            return jax.tree.leaves(results)[: case.outputs]

        outputs, pullback = jax.vjp(forward, {i: inputs[i] for i in places})
        # As in a model, the cotangents exist only once the outputs do.
        outputs, cotangents = jax.lax.optimization_barrier((outputs, cotangents))
        return outputs, pullback(cotangents)

    arrays = tree_map_only(torch.Tensor, jax.dlpack.from_dlpack, (case.inputs, cotangents))
    return (
        partial(jax.jit(both), *arrays) if case.backward else partial(jax.jit(function), *arrays[0])
    )


def cloned(inputs: Any) -> Any:
    return tree_map_only(torch.Tensor, torch.clone, inputs)


def compiled(case: Case) -> Function:
    torch.compiler.reset()
    return torch.compile(case.reference, dynamic=False)


def compile_peers(case: Case) -> None:
    cotangents: list[torch.Tensor] = []
    whole(case, compiled(case) if case.compiles else case.reference, cotangents)(*case.inputs)
    if case.jax:
        whole_in_jax(case, cotangents)()


def checked(case: Case, cotangents: list[torch.Tensor]) -> Any:
    """Our results, if they are the reference's."""

    def run(function: Function) -> Any:
        return whole(case, function, cotangents)(*cloned(case.inputs))

    expected, actual = run(case.reference), run(case.ours)
    if case.random:
        agree_in_distribution(actual, expected, run(case.reference))
    else:
        (case.check or agree)(actual, expected)
    return actual
