"""Variations on which an op need not equal its reference: a condition on the call, and why."""

from conformance.samples import SCOPE, torch_dtype

_PROMISE = "the flag promises what random indices do not keep"
_WIDENED = "the reference runs uint64 as int64"
_UNREAD = "PyTorch's gradient reads the triangle that its result does not"
_SEGMENTS = {"indices_are_sorted or unique_indices": _PROMISE, "dtype == torch.uint64": _WIDENED}
_NO_CHANNELS = {"0 in input.shape[1:]": "PyTorch drops the output's channels too"}

EXCLUDED = {
    "cat": {"dtype in (torch.uint16, torch.uint32, torch.uint64)": _WIDENED},
    "cholesky_inverse": {"L.ndim > 1 and (L.tril(-1) if upper else L.triu(1)).any()": _UNREAD},
    "cholesky_solve": {
        "input2.ndim > 1 and (input2.tril(-1) if upper else input2.triu(1)).any()": _UNREAD
    },
    **{f"conv{kind}{n}d": _NO_CHANNELS for kind in ("", "_transpose") for n in (1, 2, 3)},
    "ctc_loss": {"(targets >= log_probs.shape[-1]).any()": "PyTorch does not check its labels"},
    "einsum": {"not (dtype.is_floating_point or dtype.is_complex)": "PyTorch widens some sums"},
    "embedding": {"sparse": "sparse gradients are not offered"},
    "fake_quantize_per_tensor_affine": {
        "not quant_min <= zero_point <= quant_max": "PyTorch checks this for numbers alone"
    },
    "flash_attention": {
        "lengths is not None and (lengths > k.shape[2]).any()": "there are not so many keys"
    },
    "gather": {"sparse_grad": "sparse gradients are not offered"},
    "logcumsumexp": {"dtype.is_complex": "the logarithm's branch is not unique"},
    "scaled_dot_product_attention": {"layout == 'empty'": "PyTorch then broadcasts nothing"},
    **{f"segment_{kind}": _SEGMENTS for kind in ("sum", "mean", "prod", "min", "max")},
    "take_along_dim": {
        "dim is not None and ((indices >= input.size(dim)) | (indices < -input.size(dim))).any()": (
            "PyTorch wraps an index that is out of range"
        )
    },
}


def is_excluded(op, dtype, sample, arguments):
    scope = {**SCOPE, **arguments, "dtype": torch_dtype(dtype), "layout": sample.layout}
    return any(eval(condition, scope) for condition in EXCLUDED.get(op.name, ()))
