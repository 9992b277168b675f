"""FP8, MXFP4, NVFP4 and compressed-tensors layers in safetensors files."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.testing import assert_close
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt
from baracuda_core import formats
from references import minifloat as reference

N, K, GROUP = 24, 256, 32
X = torch.randn(3, K)
NV, MX = reference.nvfp4(N, K), reference.mxfp4(N, K)
FP8, FP8_SCALES, _ = reference.fp8(N, K, (8, 128))
CODES, ZEROS = torch.randint(-8, 8, (N, K)), torch.randint(-8, 8, (N, K // GROUP))
SCALES = ((torch.rand(ZEROS.shape) + 0.5) / 128).bfloat16()
IN_ORDER, SHUFFLED = torch.arange(K).int() // GROUP, torch.randperm(K).int() // GROUP


def saved(folder, layer, settings=None, prefix="up."):
    tensors = {prefix + name: t.contiguous().clone() for name, t in layer.items() if t is not None}
    save_file(tensors, folder / "model.safetensors")
    if settings and "quantization" in settings:
        (folder / "hf_quant_config.json").write_text(json.dumps(settings))
    elif settings:
        (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
    return folder


def compressed(format="pack-quantized", **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    method = {"quant_method": "compressed-tensors", "version": "0.12.2"}
    return method | {"format": format, "config_groups": groups}


def int4_settings(**weights):
    return compressed(**{"num_bits": 4, "type": "int", "group_size": GROUP} | weights)


def words(signed):
    return ((signed + 8).unflatten(-1, (-1, 8)) << 4 * torch.arange(8)).sum(-1).int()


def int4(**others):
    layer = {"weight_packed": words(CODES), "weight_scale": SCALES}
    return layer | {"weight_shape": torch.tensor([N, K])} | others


def fp8_dense(scales):
    return Fp8Dequantize(None)._dequantize_one(FP8, scales, torch.float32)


BLOCKS = {"quant_method": "fp8", "weight_block_size": [8, 128]}
MODELOPT = dict(zip(("weight", "weight_scale", "weight_scale_2"), NV), input_scale=torch.ones(()))
PACKED_NV = {"weight_packed": NV[0], "weight_scale": NV[1], "weight_global_scale": 1 / NV[2][None]}
EXPONENTS = torch.randint(112, 117, (N, K // 32)).byte()
# The tensors, the settings, the format that they become, and the weight.
CASES = {
    "fp8": ({"weight": FP8, "weight_scale_inv": FP8_SCALES}, BLOCKS, "FP8", fp8_dense(FP8_SCALES)),
    "fp8 alone, bf16 scales": (
        {"weight": FP8, "weight_scale_inv": FP8_SCALES[:1].bfloat16()},
        None,
        "FP8",
        fp8_dense(FP8_SCALES[:1].bfloat16()),
    ),
    "compressed fp8": (
        {"weight": FP8, "weight_scale": FP8_SCALES},
        compressed("float-quantized", num_bits=8, type="float", block_structure=[8, 128]),
        "FP8",
        fp8_dense(FP8_SCALES),
    ),
    "mxfp8": (
        {"weight": FP8, "weight_scale": EXPONENTS},
        compressed("mxfp8-quantized", num_bits=8, type="float", group_size=32),
        "FP8",
        fp8_dense(EXPONENTS),
    ),
    "modelopt": (
        MODELOPT,
        {"quant_method": "modelopt", "quant_algo": "NVFP4"},
        "NVFP4",
        reference.fp4_dequantize(*NV),
    ),
    "modelopt's own file": (
        MODELOPT,
        {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4"}},
        "NVFP4",
        reference.fp4_dequantize(*NV),
    ),
    "compressed nvfp4": (
        PACKED_NV | {"input_global_scale": torch.ones(1)},
        compressed("nvfp4-pack-quantized", num_bits=4, type="float", group_size=16),
        "NVFP4",
        reference.fp4_dequantize(*NV[:2]) / PACKED_NV["weight_global_scale"],
    ),
    "compressed mxfp4": (
        {"weight_packed": MX[0], "weight_scale": MX[1]},
        compressed("mxfp4-pack-quantized", num_bits=4, type="float", group_size=32),
        "MXFP4",
        reference.fp4_dequantize(*MX),
    ),
    "symmetric": (
        int4(weight_g_idx=torch.full((K,), -1).int()),
        int4_settings(actorder="weight", num_bits="4", group_size=float(GROUP)),
        "GPTQ",
        CODES * SCALES.float()[:, IN_ORDER],
    ),
    "by channel": (
        int4(weight_scale=SCALES[:, :1]),
        int4_settings(group_size=None),
        "GPTQ",
        CODES * SCALES.float()[:, :1],
    ),
    "asymmetric, ordered": (
        int4(weight_zero_point=words(ZEROS.T).T, weight_g_idx=SHUFFLED),
        int4_settings(symmetric=False, actorder="group"),
        "GPTQ",
        (CODES - ZEROS[:, SHUFFLED]) * SCALES.float()[:, SHUFFLED],
    ),
}


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("case", CASES)
def test_a_layer(tmp_path, device, case):
    layer, settings, format, expected = CASES[case]
    model = formats.open(saved(tmp_path, layer, settings), mmap="compressed" in case)
    assert set(model) == {"up.weight", *(f"up.{name}" for name in layer if "input" in name)}
    weight = model["up.weight"].to(device)
    assert (weight.format, weight.shape, model.shapes["up.weight"]) == (format, (N, K), (N, K))
    rtol = 2**-22 if case == "compressed nvfp4" else 0  # its divisor is inverted
    np.testing.assert_allclose(weight.dequantize().numpy(), expected, rtol=rtol)
    x = X.to(device, copy=True).requires_grad_()
    product = weight.map(torch.from_dlpack).matmul(x, ops=bt)
    product.backward(cotangent := torch.randn(3, N, device=device))
    assert_close(product.cpu(), X @ expected.T)
    assert_close(x.grad.cpu(), cotangent.cpu() @ expected)
    assert set(formats.open(tmp_path, raw=True)) == {f"up.{name}" for name in layer}


@pytest.mark.parametrize("case", ["fp8", "modelopt", "compressed mxfp4"])
def test_a_weight_is_an_argument_of_jit(tmp_path, case):
    layer, settings, _, expected = CASES[case]
    weight = formats.open(saved(tmp_path, layer, settings))["up.weight"].map(jnp.from_dlpack)
    both = jax.jit(lambda w, x: (w.matmul(x, ops=bj), w.dequantize(ops=bj)))(weight, X.numpy())
    np.testing.assert_allclose(both[0], X @ expected.T, atol=1e-5)
    np.testing.assert_array_equal(both[1], expected)


def test_blocks_at_the_edges(tmp_path):
    codes, scales, _ = reference.fp8(130, 144)
    layer = {"weight": codes, "weight_scale_inv": scales}
    model = formats.open(saved(tmp_path, layer, BLOCKS | {"weight_block_size": [128, 128]}))
    expected = reference.fp8_matmul(torch.eye(144), codes, scales).T
    np.testing.assert_array_equal(model["up.weight"].dequantize(), expected)


@pytest.mark.parametrize("scale", [torch.ones(()), torch.ones(1, 1), torch.ones(N, 1)])
@pytest.mark.parametrize("settings", [None, CASES["compressed fp8"][1]])
def test_scales_that_scaled_mm_takes_stay_apart(tmp_path, scale, settings):
    model = formats.open(saved(tmp_path, {"weight": FP8, "weight_scale": scale}, settings))
    assert [type(tensor) for tensor in model.values()] == [bc.Tensor] * 2


@pytest.mark.parametrize(("joint", "settings"), [("_", {"quant_method": "mxfp4"}), (".", None)])
def test_a_stack_of_experts(tmp_path, joint, settings):
    codes, scales = reference.mxfp4(2, N, 96)
    layer = {"blocks": codes.unflatten(-1, (-1, 16)), "scales": scales}
    expected = convert_moe_packed_tensors(*layer.values(), dtype=torch.float32)  # [E, K, N]
    model = formats.open(saved(tmp_path, layer, settings, f"experts.down_proj{joint}"))
    ((name, weight),) = model.items()
    assert (name, weight.format, weight.shape) == ("experts.down_proj", "MXFP4", (2, N, 96))
    np.testing.assert_array_equal(weight.dequantize(), expected.mT)
    np.testing.assert_array_equal(weight.select(-1).dequantize(), expected[1].T)
    for shape in (96,), (3, 96), (2, 3, 96), (4, 1, 3, 96):
        x = torch.randn(shape)
        assert_close(weight.map(torch.from_dlpack).matmul(x, ops=bt), x @ expected)
    in_jax = weight.map(jnp.from_dlpack).matmul(jnp.asarray(x), ops=bj)
    np.testing.assert_allclose(in_jax, x @ expected, atol=1e-5)
    with pytest.raises(ValueError, match="does not broadcast with 2 matrices"):
        weight.matmul(np.ones((3, 1, 96), "f4"))
    with pytest.raises(IndexError, match="'index' is 2, of 2 matrices"):
        weight.select(2)


def test_an_edit_of_a_converted_tensor_lasts(tmp_path):
    model = formats.open(saved(tmp_path, int4(bias=torch.ones(N))))
    torch.from_dlpack(model["up.weight"].parts["scales"]).mul_(2)
    model["up.bias"]
    expected = 2 * CASES["symmetric"][3]
    np.testing.assert_array_equal(model["up.weight"].dequantize(), expected)


def test_blocks_need_their_settings_to_be_readable(tmp_path):
    (saved(tmp_path, CASES["compressed fp8"][0]) / "config.json").write_text("{,}")
    with pytest.raises(bc.FormatError, match=r"config\.json: the file is not valid JSON"):
        formats.open(tmp_path)


def transformed(location):
    groups = {"u": {"type": "hadamard", "apply": [{"targets": ["Linear"], "location": location}]}}
    return int4_settings() | {"transform_config": {"config_groups": groups}, "sparsity_config": {}}


def test_a_rotation_that_is_folded_into_the_weights(tmp_path):
    model = formats.open(saved(tmp_path, int4(), transformed("weight_input")))
    np.testing.assert_array_equal(model["up.weight"].dequantize(), CASES["symmetric"][3])


@pytest.mark.parametrize(
    ("layer", "settings", "message"),
    [
        (CASES["fp8"][0], BLOCKS | {"weight_block_size": [128, 128]}, r"blocks of \(128, 128\)"),
        (CASES["fp8"][0], BLOCKS | {"weight_block_size": [0, 128]}, "two positive integers"),
        (CASES["fp8"][0] | {"weight_zero_point": FP8_SCALES}, BLOCKS, "unknown part"),
        (MODELOPT | {"pre_quant_scale": X[0]}, None, "pre_quant_scale': it is an unknown part"),
        (MODELOPT, {"quantization": {"quant_algo": "W4A8_AWQ"}}, "quant_algo, W4A8_AWQ"),
        (MODELOPT | {"weight_scale": None}, None, "lacks 'up.weight_scale'"),
        (MODELOPT | {"weight_scale": MX[1]}, None, "uint8, as in MXFP4 and not in NVFP4"),
        (MODELOPT | {"weight_scale": NV[1][:, ::2]}, None, r"it must be \(24, 16\)"),
        (MODELOPT | {"weight": None}, None, "rest of its quantised layer is missing"),
        (PACKED_NV | {"weight_global_scale": None}, None, "lacks 'up.weight_global_scale'"),
        ({"w_blocks": MX[0]}, {"quant_method": "mxfp4"}, "lacks 'up.w_scales'"),
        ({"w_blocks": MX[0], "w_scales": MX[1]}, {"quant_method": "mxfp4"}, "16 bytes for each"),
        (int4(weight_shape=torch.tensor([N, K // 2])), None, "only 4 bits"),
        (int4(weight_shape=None), None, "lacks 'up.weight_shape'"),
        (int4(weight=X), None, "has up.weight too"),
        (int4(weight_zero_point=ZEROS.char()), None, "'weight_zero_point' is int8"),
        (int4(weight_g_idx=SHUFFLED + 1), None, "g_idx is outside 0 to 7"),
        (int4(), int4_settings(num_bits=8), "no 4-bit integer weights"),
        (int4(), int4_settings(group_size=128), "8 groups for 256 inputs, but group_size is 128"),
        (int4(), int4_settings(symmetric=False), "lacks weight_zero_point"),
        (int4(), int4_settings(actorder="group"), "lacks weight_g_idx"),
        (int4(), int4_settings(format="marlin-24"), "marlin-24"),
        (int4(), int4_settings() | {"sparsity_config": {"format": "sparse-bitmask"}}, "bitmask"),
        (int4(), transformed("input"), "transform_config acts on 'input'"),
    ],
)
def test_a_bad_layer_is_named(tmp_path, layer, settings, message):
    with pytest.raises(bc.FormatError, match=rf"safetensors: tensor 'up\..*{message}"):
        formats.open(saved(tmp_path, layer, settings))
