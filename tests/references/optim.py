"""References of the optim family: PyTorch's optimizers, given their state, and LAMB's formula."""

from functools import partial

import torch

from conformance.samples import call


class Lamb(torch.optim.Optimizer):
    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-6, weight_decay=1e-2, **more):
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**defaults, "maximize": False, **more})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for p in (p for p in group["params"] if p.grad is not None):
                state, g = self.state[p], -p.grad if group["maximize"] else p.grad
                t = state.setdefault("step", torch.tensor(0.0)).add_(1).item()
                m = state.setdefault("exp_avg", torch.zeros_like(p)).lerp_(g, 1 - beta1)
                v = state.setdefault("exp_avg_sq", torch.zeros_like(p)).lerp_(g * g, 1 - beta2)
                u = m / (1 - beta1**t) / ((v / (1 - beta2**t)).sqrt() + group["eps"])
                u += group["weight_decay"] * p
                p -= group["lr"] * u * (p.norm() / u.norm() if p.norm() and u.norm() else 1)


def _step(kind, params, grads, state, master_params=None, grad_scale=1, found_inf=0, **options):
    if found_inf:
        return
    weights = master_params or params
    if options.pop("follow_params", False):
        for param, weight in zip(params, weights):
            weight.copy_(weight.where(weight.half() == param, param))  # as the samples store them
    optimizer = kind(
        weights, **{k: v.item() if torch.is_tensor(v) else v for k, v in options.items()}
    )
    for i, weight in enumerate(weights):
        weight.grad = (grads[i] / grad_scale).to(weight.dtype)
        optimizer.state[weight] = {name: tensors[i] for name, tensors in state.items() if tensors}
    optimizer.step()
    for param, weight in zip(params, weights):
        param.copy_(weight)


def _adam(kind, params, grads, m, v, steps, beta1=0.9, beta2=0.999, max_exp_avg_sqs=None, **more):
    state = {"exp_avg": m, "exp_avg_sq": v, "step": steps, "max_exp_avg_sq": max_exp_avg_sqs}
    _step(kind, params, grads, state, betas=(beta1, beta2), amsgrad=bool(max_exp_avg_sqs), **more)


adam_step = partial(_adam, torch.optim.Adam)
adamw_step = partial(_adam, torch.optim.AdamW)
lamb_step = partial(_adam, Lamb)


def sgd_step(params, grads, momentum_buffers=None, steps=None, **options):
    for i, (param, grad) in enumerate(zip(params, grads)):
        own = {k: [v[i]] if k == "master_params" else v for k, v in options.items()}
        first = steps and steps[i] == 0
        if first:  # PyTorch's first step sets the buffer to the gradient
            momentum_buffers[i].zero_()
            own["dampening"] = 0
        state = {"momentum_buffer": momentum_buffers and [momentum_buffers[i]]}
        _step(torch.optim.SGD, [param], [grad], state, **own)
        if steps:
            steps[i] += 1


def adagrad_step(params, grads, state_sums, steps, **options):
    _step(torch.optim.Adagrad, params, grads, {"sum": state_sums, "step": steps}, **options)


def muon_step(params, grads, momentum_buffers, maximize=False, **options):
    assert all(param.ndim == 2 for param in params)  # even where the step is skipped
    grads = [-grad if maximize else grad for grad in grads]
    _step(torch.optim.Muon, params, grads, {"momentum_buffer": momentum_buffers}, **options)


def grad_unscale_clip(grads, scale=1.0, max_norm=None):
    holders = [torch.zeros_like(grad) for grad in grads]
    for holder, grad in zip(holders, grads):
        holder.grad = grad / scale
    wide = torch.promote_types(grads[0].dtype, torch.float32)
    norm = torch.cat([holder.grad.flatten().to(wide) for holder in holders]).norm()
    if max_norm is not None and norm.isfinite():
        torch.nn.utils.clip_grad_norm_(holders, max_norm)
    return [holder.grad for holder in holders], norm, (~norm.isfinite()).float()


def update_loss_scale(scale, tracker, found_inf, growth=2.0, backoff=0.5, interval=2000):
    torch._amp_update_scale_(scale, tracker, found_inf, growth, backoff, interval)


SHAPES = (70, 131), (5,), (0, 3), ()


def _lists(t, *domains, shapes=SHAPES, **dtype):
    return [[t(*shape, domain=domain, **dtype) for shape in shapes] for domain in domains]


def _counters(count=None):
    return [torch.tensor(float(i)) for i in range(count or len(SHAPES))]


def _samples(t, domains, **options):
    """Plain; mixed precision with all but the betas on the device; pruned; too many to launch."""
    yield call(*_lists(t, None, None, *domains), _counters(), lr=0.1, weight_decay=0.3, **options)
    (masters, *state), narrow = (
        _lists(t, None, *domains),
        _lists(t, None, None, dtype=torch.float16),
    )
    on_device = {"lr": 0.1, "grad_scale": 4.0, "found_inf": 0.0}
    on_device = {name: torch.tensor(value) for name, value in on_device.items()}
    yield call(
        *narrow, *state, _counters(), master_params=masters, maximize=True, **on_device, **options
    )
    masters, grads, *state = _lists(t, None, None, *domains)
    pruned = [master.half() * (master > 0) for master in masters]
    following = {"master_params": masters, "follow_params": True}
    yield call(pruned, grads, *state, _counters(), **following, **options)
    yield call(*_lists(t, None, None, *domains, shapes=[(3,)] * 101), _counters(101), **options)


def lamb_samples(t, dtype):
    yield from _samples(t, [None, (0.1, 2)], beta1=0.8)
    yield call(*_lists(t, None, None, None, (0, 1)), _counters(), found_inf=torch.tensor(True))


def adam_samples(t, dtype):
    yield from lamb_samples(t, dtype)
    *lists, peaks = _lists(t, None, None, None, (0.1, 2), (0.1, 2))
    yield call(*lists, _counters(), lr=1, eps=0.1, max_exp_avg_sqs=peaks)


def sgd_samples(t, dtype):
    yield from _samples(t, [None], momentum=0.9, dampening=0.2)
    yield call(*_lists(t, None, None), lr=0.5)
    yield call(*_lists(t, None, None, None), lr=0.5, momentum=0.7, nesterov=True)


def adagrad_samples(t, dtype):
    yield from _samples(t, [(0, 2)], lr_decay=0.1)


def muon_samples(t, dtype):
    shapes = (8, 24), (17, 5), (8, 24), (1, 6), (0, 3)
    yield call(*_lists(t, None, None, None, shapes=shapes), lr=0.01)
    options = {"ns_coefficients": (1.5, -0.5, 0.1), "ns_steps": 2, "eps": 9.0, "momentum": 0.5}
    lists = _lists(t, None, None, None, shapes=shapes)
    yield call(*lists, lr=0.01, nesterov=False, adjust_lr_fn="match_rms_adamw", **options)
    masters, buffers = _lists(t, None, None, shapes=shapes)
    narrow = _lists(t, None, None, shapes=shapes, dtype=torch.float16)
    on_device = {"lr": torch.tensor(0.01), "grad_scale": torch.tensor(4.0)}
    yield call(*narrow, buffers, master_params=masters, maximize=True, **on_device)
    yield call(*_lists(t, None, None, None, shapes=shapes), found_inf=torch.tensor(1.0))


def loss_scale_samples(t, dtype):
    for scale, tracker, found in (8.0, 2, 0.0), (8.0, 1, 0.0), (8.0, 2, 1.0), (3e38, 2, 0.0):
        state = torch.tensor([scale]), torch.tensor([tracker], dtype=torch.int32)
        yield call(*state, torch.tensor([found]), 1.7, 0.3, 3)
