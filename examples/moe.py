"""A mixture-of-experts block, as in Mixtral, on Baracuda's ops. It reads nothing back to the host,
so it can be captured in a graph. Run as a script, it routes a batch through random experts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import baracuda_core as bc


def moe_block(ops: Any, w: Mapping[str, Any], x: Any, k: int) -> tuple[Any, Any]:
    """The result for x [..., width], and the k experts that each token chose.

    `ops` is bc.ops or any adapter, and `w` the state dict of transformers' MixtralSparseMoeBlock.
    """
    chosen, shares = ops.moe_topk_routing(ops.linear(x, w["gate.weight"]), k)
    y = ops.moe_mlp(x, w["experts.gate_up_proj"], w["experts.down_proj"], chosen, shares)
    return y, ops.reshape(chosen, (-1, k))


def main() -> None:
    width, hidden, experts = 64, 128, 8
    rng, device = np.random.default_rng(0), bc.devices()[:2][-1]

    def random(*shape: int) -> bc.Tensor:
        return bc.asarray(rng.normal(0, shape[-1] ** -0.5, shape), "float32", device=device)

    w = {
        "gate.weight": random(experts, width),
        "experts.gate_up_proj": random(experts, 2 * hidden, width),
        "experts.down_proj": random(experts, width, hidden),
    }
    y, chosen = moe_block(bc.ops, w, random(2, 100, width), k=2)
    print(f"on {device}, a result of shape {y.shape}")
    print("tokens for each expert:", *np.bincount(chosen.numpy().ravel(), minlength=experts))


if __name__ == "__main__":
    main()
