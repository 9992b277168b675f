"""baracuda_torch.optim against PyTorch's optimizers, over whole runs."""

import copy

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt
from references.optim import Lamb

SHAPES = (4, 3, 2, 5), (7,), ()
PAIRS = {
    "adamw": ("AdamW", torch.optim.AdamW, {"lr": 1e-2}),
    "adam": ("Adam", torch.optim.Adam, {"lr": 1e-2, "weight_decay": 0.1, "amsgrad": True}),
    "sgd": ("SGD", torch.optim.SGD, {"lr": 1e-2, "momentum": 0.9, "dampening": 0.3}),
    "nesterov": ("SGD", torch.optim.SGD, {"lr": 1e-2, "momentum": 0.9, "nesterov": True}),
    "lamb": ("LAMB", Lamb, {"lr": 1e-2}),
}


def parameters(device="cpu", dtype=torch.float32):
    torch.manual_seed(0)
    made = [torch.randn(shape).bfloat16().to(device, dtype) for shape in SHAPES]
    made[0] = made[0].contiguous(memory_format=torch.channels_last)
    return [torch.nn.Parameter(tensor) for tensor in made]


def train(optimizer, steps):
    """On gradients that depend on the step alone. The second parameter has none at times."""
    for step in steps:
        torch.manual_seed(step)
        for i, param in enumerate(optimizer.param_groups[0]["params"]):
            grad = torch.randn(param.shape).bfloat16().to(param)
            param.grad = None if i == 1 and step % 3 == 0 else grad
        optimizer.step()


def assert_follows(ours, theirs, tolerance=1e-5):
    for a, b in zip(ours, theirs, strict=True):
        torch.testing.assert_close(a.cpu().double(), b.double(), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("case", PAIRS)
def test_200_steps(device, case):
    name, reference, options = PAIRS[case]
    ours, theirs = parameters(device), parameters(dtype=torch.float64)
    for optimizer in getattr(bt.optim, name)(ours, **options), reference(theirs, **options):
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        for start in range(0, 200, 50):
            train(optimizer, range(start, start + 50))
            schedule.step()
    assert_follows(ours, theirs)


def test_200_steps_of_adagrad(device):
    ours, theirs = [p.detach() for p in parameters(device)], parameters(dtype=torch.float64)
    reference = torch.optim.Adagrad(theirs, lr_decay=0.01, weight_decay=0.1)
    sums = [torch.zeros_like(p) for p in ours]
    steps = [torch.zeros((), device=device) for _ in ours]
    for _ in range(200):
        for param in theirs:
            param.grad = torch.randn(param.shape).double()
        grads = [param.grad.to(device, torch.float32) for param in theirs]
        reference.step()
        bt.adagrad_step(ours, grads, sums, steps, lr_decay=0.01, weight_decay=0.1)
    assert_follows(ours, theirs)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("case", ["adamw", "adam", "sgd"])
def test_state_passes_to_and_from_pytorch(device, case):
    name, reference, options = PAIRS[case]
    mixed, theirs, state = parameters(device), parameters(), None
    for turn, kind in enumerate([reference, getattr(bt.optim, name)] * 2):
        optimizer = kind(mixed, **options)
        if state:
            optimizer.load_state_dict(state)
        train(optimizer, range(5 * turn, 5 * turn + 5))
        state = optimizer.state_dict()
    train(reference(theirs, **options), range(20))
    assert_follows(mixed, theirs)


def test_master_weights_survive_a_checkpoint(device):
    ours, theirs = parameters(device, torch.bfloat16), parameters(dtype=torch.float64)
    first, second = (bt.optim.AdamW(ours, 1e-4, master_weights=True) for _ in range(2))
    train(first, range(10))
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    train(second, range(10, 20))
    train(torch.optim.AdamW(theirs, 1e-4), range(20))
    masters = [second.state[param]["master_param"] for param in ours]
    assert_follows(masters, theirs, 1e-6)
    assert all(torch.equal(param, master.bfloat16()) for param, master in zip(ours, masters))


def prune(params):
    for param in params:
        param.data.mul_(param.data > 0)


def fill(params):
    with torch.no_grad():
        params[1].fill_(5)


def load(params):
    holder = torch.nn.ParameterList(params)
    holder.load_state_dict({k: torch.full_like(v, 9) for k, v in holder.state_dict().items()})


def rebind(params):
    params[0].data = torch.full_like(params[0], -7)


@pytest.mark.parametrize("case", ["adamw", "sgd", "lamb"])
def test_master_weights_follow_edits_and_keep_the_other_digits(device, case):
    name, reference, options = PAIRS[case]
    ours, theirs = parameters(device, torch.bfloat16), parameters(dtype=torch.float64)
    ours[1].data = ours[1].data.half()
    optimizer = getattr(bt.optim, name)(ours, **options, master_weights=True)
    plain = reference(theirs, **options)
    for turn, edit in enumerate([prune, fill, rebind, load]):
        for params, each in (ours, optimizer), (theirs, plain):
            train(each, [3 * turn + 1])
            edit(params)
            train(each, [3 * turn + 2])
        assert_follows([optimizer.state[param]["master_param"] for param in ours], theirs)


@pytest.mark.gpu
def test_a_captured_step_follows_an_edit():
    param = torch.ones(5000, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    param.grad, optimizer = torch.ones_like(param), bt.optim.SGD([param], 0.25, master_weights=True)
    optimizer.step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        optimizer.step()
    param.data[::2] = 4
    graph.replay()
    assert param.tolist() == [3.75, 0.5] * 2500


def test_a_group_of_adamw_may_couple_its_decay():
    ours, theirs = parameters(), parameters()
    for params, kind in (ours, bt.optim.AdamW), (theirs, torch.optim.AdamW):
        optimizer = kind([{"params": params, "decoupled_weight_decay": False}], 0.1, weight_decay=1)
        train(optimizer, range(3))
        optimizer.load_state_dict(optimizer.state_dict())  # which decouples it
        train(optimizer, range(3))
    assert_follows(ours, theirs)


def test_complex_parameters():
    ours, theirs = (parameters(dtype=torch.complex64) for _ in range(2))
    train(bt.optim.Adam(ours, 0.1), range(5))
    train(torch.optim.Adam(theirs, 0.1), range(5))
    torch.testing.assert_close(ours, theirs)


def test_grad_scaler_skips_a_step_that_overflowed(device):
    ours, theirs = parameters(device), parameters()
    for params, kind in (ours, bt.optim.AdamW), (theirs, torch.optim.AdamW):
        optimizer, scaler = kind(params, 0.1), torch.amp.GradScaler(params[0].device.type)
        for factor in 1e38, 1, 2, 1e38, 3:
            optimizer.zero_grad()
            scaler.scale(sum((param**2).sum() for param in params) * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        assert optimizer.state[params[0]]["step"] == 3
    assert_follows(ours, theirs)
    assert_follows([param.grad for param in ours], [param.grad for param in theirs])


def test_a_step_reads_float16_gradients_before_they_are_unscaled(device):
    param = torch.zeros(3, device=device, dtype=torch.float16, requires_grad=True)
    optimizer = bt.optim.SGD([param], 2.0**20, master_weights=True)
    scaler = torch.amp.GradScaler(param.device.type)
    scaler.scale(param.float() @ torch.tensor([2**-30, 2**-10, 0], device=device)).backward()
    scaler.step(optimizer)
    assert param.tolist() == [-(2**-10), -(2**10), 0]
    assert param.grad.tolist() == [0, 2**-10, 0]


def test_clipping_in_place(device):
    grads = [torch.tensor([6.0], device=device), torch.tensor([0.0, 8.0], device=device)]
    norm, found = torch.ones((), device=device), torch.ones((), device=device)
    bt.grad_unscale_clip(grads, 2.0, 1.0, out=(grads, norm, found))
    assert (norm.item(), found.item()) == (5, 0)
    torch.testing.assert_close(torch.cat(grads).cpu(), torch.tensor([0.6, 0, 0.8]))


@pytest.mark.gpu
def test_a_captured_step_counts_and_reads_its_rate():
    ours, theirs = parameters("cuda"), parameters()
    rate = torch.tensor(0.1, device="cuda")
    optimizer, reference = bt.optim.AdamW(ours, rate), torch.optim.AdamW(theirs, 0.1)
    train(optimizer, [1])
    train(reference, [1])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        optimizer.step()
    for value in 0.05, 0.02, 0.3:
        rate.fill_(value)
        graph.replay()
        reference.param_groups[0]["lr"] = value
        reference.step()
    assert_follows(ours, theirs)


def matrices(device="cpu"):
    """At 0, so that they are their updates."""
    made = [torch.zeros(shape, device=device) for shape in [(16, 40), (40, 16), (16, 40), (24, 24)]]
    return [torch.nn.Parameter(tensor) for tensor in (*made[:3], made[3].T)]


def assert_updated_alike(ours, theirs):
    """Muon's iteration amplifies the roundings of bfloat16."""
    assert all((a.cpu() - b).norm() < 0.02 * b.norm() for a, b in zip(ours, theirs, strict=True))


@pytest.mark.parametrize(
    "options", [{}, {"lr": 0.5, "nesterov": False, "adjust_lr_fn": "match_rms_adamw"}]
)
def test_muon_passes_its_state_to_and_from_pytorch(device, options):
    mixed, theirs, state = matrices(device), matrices(), None
    for turn, kind in enumerate([bt.optim.Muon, torch.optim.Muon] * 2):
        optimizer = kind(mixed) if state else kind(mixed, **options)
        if state:
            optimizer.load_state_dict(state)
        train(optimizer, range(3 * turn, 3 * turn + 3))
        state = optimizer.state_dict()
    train(reference := torch.optim.Muon(theirs, **options), range(12))
    assert_updated_alike(mixed, theirs)
    torch.testing.assert_close(state["state"], reference.state_dict()["state"], check_device=False)


def test_muon_cuts_a_large_batch(monkeypatch):
    monkeypatch.setattr("baracuda_core.families.optim.muon._BATCH_ELEMENTS", 2 * 9 * 20)
    ours, theirs = ([torch.zeros(9, 20, requires_grad=True) for _ in range(5)] for _ in range(2))
    train(bt.optim.Muon(ours), [1])
    train(torch.optim.Muon(theirs), [1])
    assert_updated_alike(ours, theirs)


def test_muon_refuses_what_pytorchs_does():
    optimizer = bt.optim.Muon(matrices())
    for bad in torch.ones(3), torch.ones(3, 3, dtype=torch.complex64):
        with pytest.raises(ValueError, match="only real matrices"):
            optimizer.add_param_group({"params": [bad]})
    assert len(optimizer.param_groups) == 1
    for name, bad in {"ns_steps": 100, "ns_coefficients": (1, 2), "adjust_lr_fn": "rms"}.items():
        with pytest.raises(ValueError, match=f"'{name}'"):
            bt.optim.Muon(matrices(), **{name: bad})
    with pytest.raises(ValueError, match=r"'params\[0\]' has shape \(3,\)"):
        bt.muon_step(*([torch.ones(3)] for _ in range(3)))


def test_bad_arguments():
    x, step = [torch.ones(3)], [torch.zeros(())]
    with pytest.raises(bc.BaracudaError, match=r"'grads\[0\]' has shape \(2,\)"):
        bt.sgd_step(x, [torch.ones(2)])
    with pytest.raises(ValueError, match="'state_sums' has 2 tensors"):
        bt.adagrad_step(x, x, x * 2, step)
    with pytest.raises(ValueError, match=r"'betas\[1\]' is 1"):
        bt.optim.Adam(x, betas=(0.9, 1))
    with pytest.raises(TypeError, match="no option 'momentum'"):
        bt.optim.AdamW(x, momentum=0.9)
    assert step[0] == 0 and x[0].tolist() == [1, 1, 1]
