"""A Mamba-2 block on Baracuda's ops. Run as a script, it reads a prompt, then single tokens."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import baracuda_core as bc

State = tuple[Any, Any]  # of the convolution and of the scan


def mamba2_block(
    ops: Any,
    w: Mapping[str, Any],
    x: Any,
    state: State = (None, None),
    groups: int = 1,
    eps: float = 1e-5,
    cu_seqlens: Any = None,
) -> tuple[Any, State]:
    """The result for x [batch, length, width], and the state from which the sequence goes on.

    `ops` is bc.ops or any adapter, and `w` the state dict of transformers' Mamba2Block. The
    residual keeps the dtype of x, which may be wider than that of the weights. With `cu_seqlens`,
    x is one row of packed sequences.
    """
    batch, length, width = x.shape
    (heads,), (inner,) = w["mixer.D"].shape, w["mixer.norm.weight"].shape
    channels = w["mixer.conv1d.weight"].shape[0]
    mixing = (channels - inner) // 2

    def project(name: str, input: Any) -> Any:
        return ops.linear(input, w[f"mixer.{name}.weight"], w.get(f"mixer.{name}.bias"))

    def in_parts(input: Any, count: int) -> Any:
        return ops.reshape(input, (batch, length, count, input.shape[-1] // count))

    normed = ops.rms_norm(ops.astype(x, w["norm.weight"].dtype), (width,), w["norm.weight"], eps)
    gate, mixed, dt = ops.split(project("in_proj", normed), (inner, channels, heads), -1)
    mixed, window = ops.causal_conv1d(
        ops.transpose(mixed, 1, 2),
        ops.reshape(w["mixer.conv1d.weight"], (channels, -1)),
        w.get("mixer.conv1d.bias"),
        "silu",
        initial_state=state[0],
        return_state=True,
        cu_seqlens=cu_seqlens,
    )
    u, B, C = ops.split(ops.transpose(mixed, 1, 2), (inner, mixing, mixing), -1)
    A = ops.neg(ops.exp(ops.astype(w["mixer.A_log"], "float32")))
    y, memory = ops.ssd_chunk_scan(
        in_parts(u, heads),
        dt,
        A,
        in_parts(B, groups),
        in_parts(C, groups),
        w["mixer.D"],
        w["mixer.dt_bias"],
        dt_softplus=True,
        initial_state=state[1],
        return_state=True,
        cu_seqlens=cu_seqlens,
    )
    gated = in_parts(ops.silu_mul(gate, ops.reshape(y, gate.shape)), groups)
    y = ops.reshape(ops.rms_norm(gated, gated.shape[-1:], None, eps), gate.shape)
    return ops.add(x, project("out_proj", ops.mul(y, w["mixer.norm.weight"]))), (window, memory)


def main() -> None:
    width, inner, heads, states = 64, 128, 4, 16
    channels = inner + 2 * states
    shapes = {
        "norm.weight": (width,),
        "mixer.in_proj.weight": (inner + channels + heads, width),
        "mixer.conv1d.weight": (channels, 1, 4),
        **{f"mixer.{name}": (heads,) for name in ("A_log", "D", "dt_bias")},
        "mixer.norm.weight": (inner,),
        "mixer.out_proj.weight": (width, inner),
    }
    rng, device = np.random.default_rng(0), bc.devices()[:2][-1]

    def random(shape: tuple[int, ...]) -> bc.Tensor:
        return bc.asarray(rng.normal(0, 0.3, shape), "float32", device=device)

    w, x = {name: random(shape) for name, shape in shapes.items()}, random((2, 100, width))
    whole, _ = mamba2_block(bc.ops, w, x)
    prompt, *tokens = bc.ops.split(x, (97, 1, 1, 1), 1)
    y, state = mamba2_block(bc.ops, w, prompt)
    for token in tokens:
        y, state = mamba2_block(bc.ops, w, token, state)
    difference = np.abs(y.numpy() - whole.numpy()[:, -1:]).max()
    print(f"on {device}, single steps differ from one scan by at most {difference:.1e}")


if __name__ == "__main__":
    main()
