"""Trains a small gated classifier on scikit-learn's digits with Baracuda's ops alone, then runs
its weights from each installed framework.

The data is the UCI Optical Recognition of Handwritten Digits set (E. Alpaydin and C. Kaynak).
"""

import importlib
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import baracuda_core as bc

HIDDEN, STEPS, LEARNING_RATE, MOMENTUM = 128, 200, 0.1, 0.9
Weights = dict[str, Any]


def model(ops: Any, w: Weights, x: Any) -> Any:
    """`ops` is bc.ops or any adapter."""
    x = ops.rms_norm(x, (64,), w["norm"], 1e-6)
    hidden = ops.silu_mul(ops.linear(x, w["gate"]), ops.linear(x, w["up"]))
    return ops.linear(hidden, w["down"], w["bias"])


def loss_and_gradients(w: Weights, x: bc.Tensor, labels: bc.Tensor) -> tuple[bc.Tensor, Weights]:
    """The core has no autograd engine: each op gives a pullback, and we call them in reverse."""
    normed, back_norm = bc.vjp("rms_norm", x, (64,), w["norm"], 1e-6)
    gate, back_gate = bc.vjp("linear", normed, w["gate"])
    up, back_up = bc.vjp("linear", normed, w["up"])
    hidden, back_hidden = bc.vjp("silu_mul", gate, up)
    logits, back_down = bc.vjp("linear", hidden, w["down"], w["bias"])
    loss, back_loss = bc.vjp("cross_entropy", logits, labels)

    grads: Weights = {}
    (d_logits,) = back_loss(bc.ops.full((), 1.0, device=x.device))
    d_hidden, grads["down"], grads["bias"] = back_down(d_logits)
    d_gate, d_up = back_hidden(d_hidden)
    through_gate, grads["gate"] = back_gate(d_gate)
    through_up, grads["up"] = back_up(d_up)
    _, grads["norm"] = back_norm(bc.ops.add(through_gate, through_up))
    return loss, grads


def train(x: bc.Tensor, labels: bc.Tensor) -> Weights:
    rng = np.random.default_rng(0)
    start = {
        "norm": np.ones(64),
        "gate": rng.normal(0, 64**-0.5, (HIDDEN, 64)),
        "up": rng.normal(0, 64**-0.5, (HIDDEN, 64)),
        "down": rng.normal(0, HIDDEN**-0.5, (10, HIDDEN)),
        "bias": np.zeros(10),
    }
    w = {name: bc.asarray(value, "float32", device=x.device) for name, value in start.items()}
    velocity = {name: bc.ops.mul(value, 0) for name, value in w.items()}
    for step in range(STEPS + 1):
        loss, grads = loss_and_gradients(w, x, labels)
        for name, grad in grads.items():
            bc.ops.add(grad, velocity[name], alpha=MOMENTUM, out=velocity[name])
            bc.ops.add(w[name], velocity[name], alpha=-LEARNING_RATE, out=w[name])
        if step % 50 == 0:
            print(f"step {step:3}  loss {loss.item():.4f}")
    return w


def frameworks(device: str) -> dict[str, tuple[Any, Callable[..., Any]]]:
    """Each installed framework that can use `device`: its adapter, and its from_dlpack."""
    found = {}
    for name, holder in (("torch", "torch"), ("jax", "jax.numpy"), ("cupy", "cupy")):
        if not find_spec(name):
            continue
        module = importlib.import_module(holder)
        has_gpu: Callable[[], bool] = {
            "torch": lambda: sys.modules["torch"].cuda.is_available(),
            "jax": lambda: sys.modules["jax"].default_backend() == "gpu",
            "cupy": lambda: True,
        }[name]
        if name != "cupy" if device == "cpu" else has_gpu():
            found[name] = importlib.import_module(f"baracuda_{name}"), module.from_dlpack
    return found


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    device = bc.devices()[:2][-1]
    images, digits = load_digits(return_X_y=True)
    split = train_test_split(images.astype(np.float32) / 16, digits, test_size=0.25, random_state=0)
    x, held_out, labels, answers = (bc.asarray(part, device=device) for part in split)
    print(f"training on {device}")
    w = train(x, labels)

    logits = model(bc.ops, w, held_out)
    accuracy = np.mean(bc.ops.argmax(logits, 1).numpy() == answers.numpy())
    print(f"held-out accuracy: {accuracy:.1%} of {answers.size} digits")
    agreed = True
    for name, (adapter, convert) in frameworks(device).items():
        theirs = model(
            adapter, {key: convert(value) for key, value in w.items()}, convert(held_out)
        )
        difference = np.abs(bc.asarray(theirs).numpy() - logits.numpy()).max()
        agreed &= difference < 1e-4
        print(f"{name}: logits differ from the core's by at most {difference:.1e}")

    hidden = bc.Spec((x.shape[0], HIDDEN), device=device)
    plans = (
        bc.plan("rms_norm", x, (64,), w["norm"], 1e-6),
        bc.plan("linear", x, w["gate"]),
        bc.plan("silu_mul", hidden, hidden),
        bc.plan("cross_entropy", logits, answers),
    )
    print("served by:", *(plan.sku for plan in plans))
    if accuracy < 0.95 or not agreed:
        sys.exit("the demo failed")


if __name__ == "__main__":
    main()
