"""Training from PyTorch. Under torchrun, each process takes a share of every batch."""

import os
from typing import Any

import torch
import torch.distributed as dist
from numpy.typing import NDArray

import baracuda_torch as bt
from models.command import require
from training import model


class Trainer:
    def __init__(self, settings: model.Settings, state: model.State, device: str | None) -> None:
        gpus = 0 if device == "cpu" else torch.cuda.device_count()
        require(device != "cuda" or gpus > 0, "PyTorch sees no GPU; pass --device cpu")
        self.device = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % gpus}" if gpus else "cpu"
        if gpus:
            torch.cuda.set_device(self.device)
        if dist.is_torchelastic_launched():
            # NCCL needs a GPU for each process.
            dist.init_process_group(
                "nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo"
            )
            starts = [None] * dist.get_world_size()
            dist.all_gather_object(starts, int(state.steps[0]))
            require(len(set(starts)) == 1, "the processes must read the same checkpoint")
        self.settings, self.tables = settings, model.rope_tables(bt, settings, self.device)
        self.state = state.map(lambda array: torch.tensor(array, device=self.device))
        for weight in self.state.weights:
            weight.requires_grad_()

    def step(self, rows: NDArray[Any], lr: float) -> Any:
        weights, batch = self.state.weights, torch.tensor(rows, device=self.device)
        loss = model.loss(bt, self.settings, weights, self.tables, batch)
        grads = list(torch.autograd.grad(loss, weights, self.state.scale))
        with torch.no_grad():
            if dist.is_initialized():
                *grads, loss = _averaged([*grads, loss])
            model.update(bt, self.settings, self.state, grads, lr)
        return loss.detach()

    def on_host(self) -> model.State:
        return self.state.map(lambda tensor: tensor.numpy(force=True))

    def close(self) -> None:
        if dist.is_initialized():
            dist.destroy_process_group()


def _averaged(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Over the processes, in one message of a fixed layout, so that sums repeat bit for bit."""
    joined = torch.cat([tensor.flatten() for tensor in tensors]) / dist.get_world_size()
    dist.all_reduce(joined)
    parts = joined.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors)]
