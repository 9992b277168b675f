"""Jobs on DTensors. Each takes a mesh of two dimensions, and gives what it found and what PyTorch
finds on whole tensors."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.checkpoint import state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module
from torch.utils._pytree import tree_leaves, tree_map_only

import baracuda_torch as bt
from baracuda_core import catalog
from conformance import runners
from conformance.check import check
from conformance.samples import own_samples
from references.networks import decoder, scrambled
from references.optim import Lamb
from test_conformance import usual_dtype

R, P, S0, S1, S2 = Replicate(), Partial(), Shard(0), Shard(1), Shard(2)
TARGETS = torch.tensor([-100, -100, 1, 0, 4, -100, 2, 3])  # a rank with none, and one with fewer


def whole(tree):
    gathered = tree_map_only(DTensor, DTensor.full_tensor, tree)
    return tree_map_only(torch.Tensor, lambda x: x.detach().cpu().clone(), gathered)


def block(ops, x, residual, weight, matrix):
    h = x + residual
    y = ops.linear(ops.rms_norm(h, (8,), 1 + weight, 1e-6), matrix)
    return ops.softmax(y, 1) * y.mean(), h.sum(0)


def head(ops, x, weight, target):
    if ops is F:
        return F.cross_entropy(x @ weight.T, target)
    return bt.linear_cross_entropy(x, weight, target)


def norm(ops, x, weight):
    return ops.rms_norm(x, (8,), weight, 1e-6)


def attention(ops, q, k, v):
    return ops.scaled_dot_product_attention(q, k, v, is_causal=True)


def batch_norm(ops, x, weight, mean, variance):
    return ops.batch_norm(x, mean, variance, weight, training=True), mean, variance


def methods(ops):
    return torch if ops is F else ops


ROWS, WEIGHT = ((4, 6, 8), S0, S1), ((8,), R, R)
BLOCK = ROWS, ((4, 6, 8), R, S1), WEIGHT, ((6, 8), S0, R)
LOGITS = ((8, 5), S0, S0), (TARGETS, S0, S0)
# A function of a namespace, and a shape or a constant for each operand, with its placements.
OPS = {
    "norm of rows": (norm, ROWS, WEIGHT),
    "norm of split rows": (norm, ((4, 6, 8), S2, S0), ((8,), S0, R)),
    "norm of uneven shards": (norm, ((3, 6, 8), S0, S1), WEIGHT),
    "norm of partial sums": (norm, ((4, 8), P, S0), ((8,), R, P)),
    "column parallel": (lambda o, x, w: o.linear(x, w), ((4, 8), S0, R), ((6, 8), R, S0)),
    "row parallel": (lambda o, x, w: methods(o).matmul(x, w), ((4, 8), S0, S1), ((8, 6), R, S0)),
    "mean": (lambda o, x: methods(o).mean(x, 1), ROWS),
    "maximum": (lambda o, x: methods(o).amax(x, 0), ROWS),
    "list": (lambda o, *xs: methods(o).cat(xs, 1), ROWS, ((4, 2, 8), R, S2)),
    "sort": (lambda o, x: tuple(methods(o).sort(x, 1)), ROWS),
    "nonzero": (lambda o, x, m: (o.relu(x), methods(o).nonzero(m)), ROWS, (TARGETS, S0, R)),
    "attention": (attention, *[((2, 4, 6, 8), S0, S1)] * 3),
    "loss": (lambda o, x, t: o.cross_entropy(x, t), *LOGITS),
    "summed loss": (lambda o, x, t: o.cross_entropy(x, t, reduction="sum"), *LOGITS),
    "head": (head, ((8, 8), S0, S0), ((5, 8), R, R), LOGITS[1]),
    "batch norm": (batch_norm, ROWS, ((6,), R, R), (torch.ones(6), R, S0), (torch.ones(6), S0, R)),
    "block": (block, *BLOCK),
    "fused block": (lambda o, *xs: (block if o is F else bt.fuse(block))(o, *xs), *BLOCK),
    "fused head": (
        lambda o, *xs: (head if o is F else bt.fuse(head))(o, *xs),
        *(((8, 8), S0, S0), ((5, 8), R, R), LOGITS[1]),
    ),
}
# Some have a gradient that counts the whole batch, or none for an operand; the last one mutates.
CONFORMING = "embedding", "embedding_bag", "histogram", "einsum", "group_norm", "rope", "adamw_step"


def placed(x, mesh, placements):
    """A Partial tensor is made of equal terms."""
    x = distribute_tensor(x, mesh, [R if each == P else each for each in placements])
    if P not in placements:
        return x
    terms = x.to_local() / mesh.size(placements.index(P))
    return DTensor.from_local(terms, mesh, placements)


def results_and_gradients(function, tensors):
    results = tree_leaves(function(*tensors))
    wholes = [y.full_tensor() if isinstance(y, DTensor) else y for y in results if y.requires_grad]
    torch.manual_seed(1)
    cotangents = [torch.randn(y.shape).to(y.device) for y in wholes]
    leaves = [x for x in tensors if x.requires_grad]
    return whole([results, torch.autograd.grad(wholes, leaves, cotangents)])


def op(name, mesh, dynamic=None):
    function, *operands = OPS[name]
    torch.manual_seed(0)
    plain = [
        x.clone() if torch.is_tensor(x) else torch.randn(x, requires_grad=True)
        for x, *_ in operands
    ]
    sharded = [
        placed(x.detach().clone(), mesh, placements).requires_grad_(x.requires_grad)
        for x, (_, *placements) in zip(plain, operands)
    ]

    def ours(*tensors):
        return function(bt, *tensors)

    if dynamic is not None:
        torch.compiler.reset()
        ours = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    return results_and_gradients(ours, sharded), results_and_gradients(partial(function, F), plain)


def on_dtensors(mesh, op, sample, _):
    """A runner of the conformance checks. Operands are cut on their first and last even axes."""

    def cut(x):
        even = [Shard(axis) for axis, size in enumerate(x.shape) if size and size % 2 == 0]
        return placed(x.detach().clone(), mesh, [even[0], even[-1]] if even else [R, R])

    flat = runners.flat_arguments(op, sample)
    tensors = [*map(cut, flat.tensors)]
    sources = [tensors[i].requires_grad_() for i in runners.differentiated(op, flat)]
    made = getattr(bt, op.name)(**runners._keywords(op, flat, tensors, mesh.device_type))
    outputs = [y for y in tree_leaves(made) if y is not None]

    def pullback(cotangents):
        pairs = zip(filter(runners.is_inexact, outputs), cotangents)
        ys, cs = zip(*((y.full_tensor(), c.to(y.device)) for y, c in pairs if y.requires_grad))
        return whole(torch.autograd.grad(ys, sources, cs, materialize_grads=True))

    return runners.Outcome(whole(outputs), whole(tensors), pullback)


def conforms(name, mesh):
    op = catalog.find(name)
    for sample in [*own_samples(op, usual_dtype(op))][:4]:
        check(op, sample, partial(on_dtensors, mesh), mesh.device_type)
    return [], []


def shards_stay_where_they_are(mesh):
    x, weight = (placed(torch.randn(s), mesh, p).requires_grad_() for s, *p in (ROWS, WEIGHT))
    found = []
    for function in norm, bt.fuse(lambda ops, x, weight: 2 * norm(ops, x, weight)):
        with CommDebugMode() as transfers:
            y = function(bt, x, weight)
            grads = torch.autograd.grad(y, [x, weight], y)
        found.append([transfers.get_total_counts(), *(t.placements for t in (y, *grads))])
    assert found == [[0, (S0, S1), (S0, S1), (P, P)]] * 2, found
    return [], []


def replicas_draw_alike(mesh):
    torch.manual_seed(mesh.get_rank())
    y = bt.dropout(placed(torch.ones(8, 8), mesh, [S0, R]), 0.5).full_tensor()
    every = DTensor.from_local(y[None], mesh, [S0, S0]).full_tensor()
    return whole([every, y.unique()]), [y.cpu().expand_as(every), torch.tensor([0.0, 2.0])]


def out(mesh):
    x = torch.arange(16.0).view(4, 4)
    target = placed(torch.zeros(4, 4), mesh, [S1, R])
    bt.add(placed(x, mesh, [S0, S1]), torch.tensor(2.0), out=target)
    return whole(target), x + 2


def bad_calls_are_refused(mesh):
    x = placed(torch.ones(4, 8), mesh, [S0, R])
    with pytest.raises(TypeError, match="rms_norm: 'weight' is a plain tensor among DTensors"):
        norm(bt, x, torch.ones(8, device=x.device))
    with pytest.raises(ValueError, match="rms_norm: 'weight' is on DeviceMesh"):
        norm(bt, x, placed(torch.ones(8), mesh["a"], [R]))
    with pytest.raises(ValueError, match="rms_norm: 'weight'"):
        norm(bt, x, placed(torch.ones(6), mesh, [R, R]))
    return [], []


def sequence_parallel(mesh):
    """Patched norms, and an optimizer that is given their Partial gradients."""
    torch.manual_seed(0)
    layers = nn.LayerNorm(32), nn.RMSNorm(32), decoder().model.norm
    plain = scrambled(nn.Sequential(*layers)).to(mesh.device_type)
    ours, x = copy.deepcopy(plain), torch.randn(2, 8, 32).to(mesh.device_type)
    assert bt.patch(ours).keys() >= {"0", "1", "2"}
    parallelize_module(ours, mesh["b"], {"*": SequenceParallel()})
    found = []
    for model, given, optim in (
        (ours, placed(x, mesh["b"], [S1]), bt.optim),
        (plain, x, torch.optim),
    ):
        y = model(given)
        ((y.full_tensor() if model is ours else y) * x).sum().backward()
        optim.SGD(model.parameters(), 0.1).step()
        found.append(whole([y, [(p.data, p.grad) for p in model.parameters()]]))
    return found


OPTIMIZERS = {
    "AdamW": (bt.optim.AdamW, torch.optim.AdamW),
    "SGD": [partial(kind, momentum=0.9, dampening=0.1) for kind in (bt.optim.SGD, torch.optim.SGD)],
    "LAMB": (bt.optim.LAMB, Lamb),
    "Muon": (bt.optim.Muon, torch.optim.Muon),
}


def optimizer(name, mesh, mastered=False):
    """Steps under FSDP2, with a checkpoint between them. Shards are uneven, and one is empty."""
    torch.manual_seed(0)
    plain = nn.Sequential(*(nn.Linear(*sizes, bias=name != "Muon") for sizes in ((8, 5), (5, 1))))
    dtype = torch.bfloat16 if mastered else torch.float32
    model = fully_shard(copy.deepcopy(plain).to(dtype), mesh=mesh)
    make = partial(OPTIMIZERS[name][0], lr=0.01, master_weights=mastered)
    ours, theirs = (
        make(model.parameters()),
        OPTIMIZERS[name][1](plain.to(dtype).float().parameters(), lr=0.01),
    )
    for step in range(3):
        model(torch.randn(4, 8).to(mesh.device_type, dtype)).square().sum().backward()
        for p, sharded in zip(plain.parameters(), model.parameters()):
            p.grad = whole(sharded.grad).float()
        for each in ours, theirs:
            each.step()
            each.zero_grad()
        if step < 2:
            options = state_dict.StateDictOptions(full_state_dict=bool(step))
            saved = state_dict.get_optimizer_state_dict(model, ours, options=options)
            ours = make(model.parameters())
            state_dict.set_optimizer_state_dict(model, ours, saved, options=options)
    weights = [ours.state[p].get("master_param", p) for p in model.parameters()]
    assert all(w.placements == p.placements for w, p in zip(weights, model.parameters()))
    assert all(torch.equal(*whole([w.to(dtype), p])) for w, p in zip(weights, model.parameters()))
    return whole(weights), whole([*plain.parameters()])


JOBS = {
    **{name: partial(op, name) for name in OPS},
    **{
        f"{name}, compiled, {dynamic=}": partial(op, name, dynamic=dynamic)
        for name in ("loss", "fused block")
        for dynamic in (False, True)
    },
    **{
        job.__name__: job
        for job in (shards_stay_where_they_are, replicas_draw_alike, out, bad_calls_are_refused)
    },
    **{name: partial(conforms, name) for name in CONFORMING},
    "sequence parallel": sequence_parallel,
    **{name: partial(optimizer, name) for name in OPTIMIZERS},
    **{f"{name}, masters": partial(optimizer, name, mastered=True) for name in ("AdamW", "LAMB")},
}
