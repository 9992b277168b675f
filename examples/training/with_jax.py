"""Training from JAX: the whole step is one jitted function, which updates its state in place."""

from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

import baracuda_jax as bj
from models.command import require
from training import model


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _step(settings: model.Settings, state: model.State, rows: Any, lr: Any) -> Any:
    tables = model.rope_tables(bj, settings)
    loss, pullback = jax.vjp(lambda w: model.loss(bj, settings, w, tables, rows), state.weights)
    (grads,) = pullback(state.scale)
    return loss, model.update(bj, settings, state, grads, lr)


class Trainer:
    def __init__(self, settings: model.Settings, state: model.State, device: str | None) -> None:
        has_gpu = jax.default_backend() == "gpu"
        require(device != "cuda" or has_gpu, "JAX sees no GPU; pass --device cpu")
        self.settings, self.device = settings, jax.devices(device)[0]
        self.state = state.map(lambda array: jax.numpy.array(array, device=self.device))

    def step(self, rows: NDArray[Any], lr: float) -> Any:
        loss, self.state = _step(self.settings, self.state, rows.astype(np.int32), lr)
        return loss

    def on_host(self) -> model.State:
        return self.state.map(np.array)

    def close(self) -> None:
        jax.block_until_ready(self.state)
