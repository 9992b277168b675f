"""AWQ, GPTQ and NF4 layers in safetensors files, and the QuantTensors that they become."""

import json
import sys

import gguf
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file
from safetensors.torch import save_file as save_torch

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt
from baracuda_core import formats
from baracuda_core.families.quant.nf4 import LEVELS

K, N, GROUP = 128, 24, 32
RNG = np.random.default_rng(0)
CODES, ZEROS = RNG.integers(0, 16, (K, N)), RNG.integers(1, 16, (K // GROUP, N))
SCALES = (RNG.integers(1, 64, ZEROS.shape) / 256).astype("f2")
IN_ORDER = np.arange(K, dtype="i4") // GROUP
SHUFFLED = RNG.permutation(IN_ORDER)
X = RNG.standard_normal((3, K), np.float32)


def packed(nibbles, order=range(8)):
    eights = nibbles.reshape(len(nibbles), -1, 8)[..., list(order)]
    return (eights << 4 * np.arange(8)).sum(-1).astype("u4").view("i4")


def awq():
    order = 0, 2, 4, 6, 1, 3, 5, 7
    return {"qweight": packed(CODES, order), "qzeros": packed(ZEROS, order), "scales": SCALES}


def gptq(version=1, g_idx=IN_ORDER):
    qzeros = packed(ZEROS - (version == 1))
    return {"qweight": packed(CODES.T).T, "qzeros": qzeros, "scales": SCALES, "g_idx": g_idx}


def dense(g_idx=IN_ORDER):
    return ((CODES - ZEROS[g_idx]) * SCALES[g_idx].astype("f8")).T


def saved(folder, layer, settings=None, file="config.json"):
    tensors = {f"up.{name}": np.ascontiguousarray(t) for name, t in layer.items() if t is not None}
    save_file(tensors | {"up.bias": np.ones(N, "f2")}, folder / "model.safetensors")
    if settings:
        config = {"quantization_config": settings} if file == "config.json" else settings
        (folder / file).write_text(json.dumps(config))
    return folder


CASES = {
    "awq": (awq(), {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "GEMM"}),
    "awq alone": (awq(), None),
    "awq's own file": (awq(), {"w_bit": 4, "q_group_size": GROUP}, "quant_config.json"),
    "gptq": (gptq(), {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "desc_act": False}),
    "gptq alone": (gptq(g_idx=None), None),
    "gptq v2": (gptq(2), {"quant_method": "gptq", "checkpoint_format": "gptq_v2"}),
    "gptq v2 by format": (gptq(2), {"quant_method": "gptq", "format": "gptq_v2"}),
    "gptq's own file": (gptq(2), {"checkpoint_format": "gptq_v2"}, "quantize_config.json"),
    "gptq by layer": (gptq(), {"bits": 8, "group_size": 128, "dynamic": {"up": {"bits": 4}}}),
    "gptq ordered": (gptq(g_idx=SHUFFLED), {"quant_method": "gptq", "desc_act": True}),
}


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("case", CASES)
def test_int4(tmp_path, device, case):
    model = formats.open(saved(tmp_path, *CASES[case]))
    assert set(model) == {"up.weight", "up.bias"}
    weight, ordered = model["up.weight"].to(device), "ordered" in case
    assert (weight.shape, weight.device) == ((N, K), device)
    assert case.startswith(weight.format.lower())
    assert ("g_idx" in weight.parts) == ordered
    expected = dense(SHUFFLED if ordered else IN_ORDER)
    np.testing.assert_array_equal(weight.dequantize().numpy(), expected)
    product = weight.matmul(bc.asarray(X, device=device))
    np.testing.assert_allclose(product.numpy(), X @ expected.T, atol=1e-4)


@pytest.mark.parametrize("file", ["config.json", "quantize_config.json"])
@pytest.mark.parametrize("writer", ["gptqmodel:5.0.0", "autoround"])
def test_version_1_zero_points_of_each_writer(tmp_path, writer, file):
    zeros = np.random.default_rng(1).choice([0, 0, 1, 7, 8, 15], ZEROS.shape)
    whole_words = packed(zeros) - np.int32(0x11111111)
    layer = gptq() | {"qzeros": whole_words if "gptq" in writer else packed(zeros - 1 & 15)}
    settings = {"quant_method": "gptq", "sym": False, "meta": {"quantizer": ["optimum:2", writer]}}
    weight = formats.open(saved(tmp_path, layer, settings, file))["up.weight"]
    expected = (CODES - zeros[IN_ORDER]) * SCALES[IN_ORDER].astype("f8")
    np.testing.assert_array_equal(weight.dequantize(), expected.T)


def test_a_short_last_group(tmp_path):
    model = formats.open(saved(tmp_path, gptq(g_idx=None), {"group_size": 40}))
    np.testing.assert_array_equal(model["up.weight"].dequantize(), dense(np.arange(K) // 40))


def test_the_settings_that_transformers_writes(tmp_path):
    for layer, config in [(gptq(), transformers.GPTQConfig), (awq(), transformers.AwqConfig)]:
        settings = json.loads(config(4, group_size=GROUP).to_json_string(use_diff=False))
        model = formats.open(saved(tmp_path, layer, settings))
        np.testing.assert_array_equal(model["up.weight"].dequantize(), dense())


def test_settings_of_a_nested_model_and_of_two_files(tmp_path):
    config = {"text_config": {"quantization_config": {"checkpoint_format": "gptq_v2"}}}
    (saved(tmp_path, gptq(2)) / "config.json").write_text(json.dumps(config))
    np.testing.assert_array_equal(formats.open(tmp_path)["up.weight"].dequantize(), dense())
    saved(tmp_path, gptq(2), {"format": "gptq"}, "quantize_config.json")
    with pytest.raises(bc.FormatError, match=r"'gptq_v2', but quantize_config\.json's format"):
        formats.open(tmp_path)


def test_a_layer_across_shards(tmp_path):
    tensors = load_file(saved(tmp_path, awq()) / "model.safetensors")
    (tmp_path / "model.safetensors").unlink()
    for n, name in enumerate(tensors, 1):
        save_file({name: tensors[name]}, tmp_path / f"model-{n:05}-of-00004.safetensors")
    np.testing.assert_array_equal(formats.open(tmp_path)["up.weight"].dequantize(), dense())


@pytest.mark.parametrize(
    ("layer", "settings", "message"),
    [
        (awq() | {"scales": None}, None, "lacks 'up.scales'"),
        (awq() | {"scales": SCALES[:3]}, None, r"\(4, 3\); it must be \(3, 3\)"),
        (awq() | {"qweight": CODES}, {"quant_method": "awq"}, "int64"),
        (awq(), {"quant_method": "awq", "version": "gemv"}, "AWQ gemv"),
        (awq(), {"quant_method": "aqlm"}, "aqlm"),
        (awq(), {"group_size": 64}, "4 groups for 128 inputs, but group_size is 64"),
        (gptq(), {"bits": 8}, "8 bits"),
        (gptq() | {"qzeros": np.zeros((4, N // 4), "i4")}, None, "qzeros"),
        (gptq(), {"checkpoint_format": "marlin"}, "GPTQ marlin"),
        (gptq(g_idx=None), {"desc_act": True}, "lacks g_idx"),
        (gptq(g_idx=IN_ORDER + 1), None, "g_idx is outside 0 to 3"),
        (gptq(g_idx=IN_ORDER[::2]), None, "g_idx"),
        (gptq(), {"rotation": "hadamard"}, "rotation is 'hadamard', which is not supported"),
        (gptq(), {"adapter": {"name": "lora"}}, "adapter is"),
        (gptq(), {"is_marlin_format": True}, "is_marlin_format is True"),
        (gptq(), {"act_bits": 8}, "act_bits is 8"),
        (gptq(), {"group_size": -1}, "group_size is -1"),
        (gptq(), {"format": "gptq", "checkpoint_format": "gptq_v2"}, "'gptq', but .*'gptq_v2'"),
        (gptq(), {"dynamic": {"up": {"format": "gptq_v2"}}}, "'dynamic' sets format for 'up'"),
        (gptq() | {"qzeros": np.zeros((4, 6), "i4")}, {"dynamic": {"up": {"bits": 8}}}, "8 bits"),
        (gptq() | {"qzeros": packed(ZEROS * 0 + 8)}, None, "depend on how it was saved"),
        (gptq() | {"qzeros": packed(ZEROS)}, None, "depend on how it was saved"),
        (awq(), {"quant_method": "awq", "backend": "llm-awq"}, "llm-awq"),
        (awq(), {"group_size": 40}, "not whole groups"),
    ],
)
def test_a_bad_layer_is_named(tmp_path, layer, settings, message):
    saved(tmp_path, layer, settings)
    with pytest.raises(bc.FormatError, match=rf"safetensors: tensor 'up\.qweight': .*{message}"):
        formats.open(tmp_path)
    np.testing.assert_array_equal(formats.open(tmp_path, raw=True)["up.qweight"], layer["qweight"])


@pytest.mark.parametrize(
    ("layer", "settings", "message"),
    [
        ({"weight": CODES.astype("i1"), "SCB": X}, None, "SCB': its format, bitsandbytes' int8"),
        ({"weight": CODES.astype("i1"), "weight_scale": X}, None, "int8 codes"),
        ({"weight": CODES.astype("u1")}, {"quant_method": "bitsandbytes"}, "uint8 codes"),
        ({"W_q": CODES.astype("u1")}, {"quant_method": "hqq"}, "quant_method, hqq, is unknown"),
        ({"B": CODES, "s": X}, {"is_marlin_format": True}, "is_marlin_format"),
        (awq() | {"channel_scales": X}, None, "channel_scales': it is an unknown part"),
    ],
)
def test_codes_never_pass_for_weights(tmp_path, layer, settings, message):
    with pytest.raises(bc.FormatError, match=message):
        formats.open(saved(tmp_path, layer, settings))


def test_fp8_weights_and_scales_stay_apart(tmp_path):
    saved(tmp_path, {}, {"quant_method": "fp8", "weight_block_size": [128, 128]})
    tensors = {
        "w.weight": torch.ones(2, 2).to(torch.float8_e4m3fn),
        "w.weight_scale": torch.ones(1),
    }
    save_torch(tensors, tmp_path / "model.safetensors")
    assert set(formats.open(tmp_path)) == set(tensors)


def test_nf4_where_bitsandbytes_is_absent(tmp_path):
    state = {"quant_type": "nf4", "blocksize": 64, "dtype": "float16", "shape": [2, 64]}
    layer = {
        "weight": np.full((64, 1), 0x0F, "u1"),
        "weight.absmax": np.float32([2, 3]),
        "weight.quant_map": np.float32(LEVELS),
        "weight.quant_state.bitsandbytes__nf4": np.frombuffer(json.dumps(state).encode(), "u1"),
    }
    weight = formats.open(saved(tmp_path, layer))["up.weight"]
    assert weight.dequantize().numpy().tolist() == [[-2, 2] * 32, [-3, 3] * 32]


def four_bit(**options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "kernels", None)  # or its import asks the Hub for a kernel
        bnb = pytest.importorskip("bitsandbytes")
    torch.manual_seed(0)
    layer = bnb.nn.Linear4bit(K, 160, **{"quant_type": "nf4"} | options).to("cpu")
    expected = bnb.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state)
    return {f"up.{k}": v.contiguous() for k, v in layer.state_dict().items()}, expected.numpy()


@pytest.mark.parametrize("storage", [torch.uint8, torch.bfloat16])
@pytest.mark.parametrize("nested", [False, True])
def test_nf4(tmp_path, nested, storage):
    tensors, expected = four_bit(compress_statistics=nested, quant_storage=storage)
    saved(tmp_path, {}, transformers.BitsAndBytesConfig(load_in_4bit=True).to_dict())
    save_torch(tensors, tmp_path / "model.safetensors")
    model = formats.open(tmp_path)
    assert set(model) == {"up.weight", "up.bias"}
    weight = model["up.weight"]
    assert (weight.format, weight.shape) == ("NF4", (160, K))
    np.testing.assert_array_equal(weight.dequantize(), expected)
    np.testing.assert_allclose(weight.matmul(X), X @ expected.T, atol=1e-5)


def test_bad_nf4_is_named(tmp_path):
    good = four_bit()[0]
    for tensors, message in [
        (four_bit(quant_type="fp4")[0], "bitsandbytes' fp4"),
        (good | {"up.weight": good["up.weight"][1:]}, "packed"),
        (good | {"up.weight.absmax": good["up.weight.absmax"][1:]}, "absmax"),
        (good | {"up.weight.quant_map": torch.zeros(16)}, "NormalFloat"),
    ]:
        save_torch(tensors, tmp_path / "model.safetensors")
        with pytest.raises(bc.FormatError, match=rf"safetensors: tensor 'up\.weight': .*{message}"):
            formats.open(tmp_path)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_pytorch_differentiates_the_product(tmp_path, device):
    weight = formats.open(saved(tmp_path, awq()))["up.weight"].map(torch.from_dlpack).to(device)
    x = torch.tensor(X, device=device, requires_grad=True)
    cotangent = torch.randn(3, N)
    weight.matmul(x, ops=bt).backward(cotangent.to(device))
    np.testing.assert_allclose(x.grad.cpu(), cotangent.numpy() @ dense(), atol=1e-4)
    assert weight.dequantize(torch.bfloat16, ops=bt).dtype == torch.bfloat16


def test_an_adapter_asks_for_its_own_tensors(tmp_path):
    weight = formats.open(saved(tmp_path, awq()))["up.weight"]
    with pytest.raises(TypeError, match=r"\.map\(torch\.from_dlpack\)"):
        weight.matmul(torch.tensor(X), ops=bt)


def test_jax_traces_the_product(tmp_path):
    weight = formats.open(saved(tmp_path, gptq(g_idx=SHUFFLED)))["up.weight"].map(jnp.asarray)
    product = jax.jit(lambda x: weight.matmul(x, ops=bj))(X)
    np.testing.assert_allclose(product, X @ dense(SHUFFLED).T, atol=1e-4)


def test_made_by_hand():
    kind = gguf.GGMLQuantizationType.Q5_1
    blocks = gguf.quantize(X, kind)
    weight = bc.QuantTensor(blocks, "Q5_1")
    assert (repr(weight), weight.nbytes) == ("QuantTensor(Q5_1[3,128] on cpu)", blocks.nbytes)
    np.testing.assert_allclose(weight.matmul(X), X @ gguf.dequantize(blocks, kind).T, atol=1e-4)
    for arguments, parts, message in [
        ((blocks, "Q5_1", (3, 64)), {}, r"'shape' is \(3, 64\), but .* holds \(3, 128\)"),
        ((blocks, "Q4_0"), {}, "18"),
        ((blocks, "Q9"), {}, "Q9"),
        ((blocks, "NF4"), {"absmax": X}, "needs a 'shape'"),
        ((awq()["qweight"], "AWQ"), {"scales": SCALES}, "qzeros"),
        (([1, 2], "Q5_1"), {}, "must be a tensor"),
    ]:
        with pytest.raises(bc.BaracudaError, match=message):
            bc.QuantTensor(*arguments, **parts)
