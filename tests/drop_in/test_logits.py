"""The logits of a patched model in training are the plain model's, and cost nothing until used."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
import torch.distributed as dist
import transformers
from accelerate.state import AcceleratorState
from accelerate.utils import convert_outputs_to_fp32
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_torch.patching import logits as lazy
from references.networks import WORDS, decoder, distance, gradients, text

pytestmark = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
CLOSE = {"rtol": 1e-4, "atol": 2e-5}


@pytest.fixture
def models(device):
    patched, plain = (decoder(device=device, num_hidden_layers=1, use_cache=False) for _ in "ab")
    bt.patch(patched)
    return patched, plain


@pytest.fixture
def products(monkeypatch):
    """An entry for each time that logits are computed."""
    made, compute = [], lazy._verified_logits
    monkeypatch.setattr(lazy, "_verified_logits", lambda *a: made.append(1) or compute(*a))
    return made


@pytest.fixture
def world(tmp_path, device, monkeypatch):
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo")
    store = dist.FileStore(str(tmp_path / "store"), 1)
    dist.init_process_group("gloo" if device == "cpu" else "nccl", None, None, 1, 0, store)
    yield
    dist.destroy_process_group()


def run(model):
    ids = text(next(model.parameters()).device)
    return model(input_ids=ids, labels=ids)


def with_z_loss(output):
    return output.loss + output.logits.float().logsumexp(-1).square().mean()


def saved(x):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def edited(x):
    x /= 2
    x[:, 0].zero_()
    return x.transpose_(0, 1)


WAYS = {
    "attribute": lambda output: output.logits,
    "key": lambda output: output["logits"],
    "index": lambda output: output[1],
    "slice": lambda output: output[1:][0],
    "get": lambda output: output.get("logits"),
    "tuple": lambda output: output.to_tuple()[1],
    "items": lambda output: dict(output.items())["logits"],
    "dict": lambda output: {**output}["logits"],
    "pytree": lambda output: pytree.tree_map(lambda x: x, output).logits,
    "converted": lambda output: output.logits.double().float().clone(),
    "edited": lambda output: edited(output.logits),
    "our op": lambda output: bt.softmax(output.logits, -1),
}
COPIES = {
    "pickle": lambda output: pickle.loads(pickle.dumps(output)).logits,
    "save": lambda output: saved(output.logits),
    "deepcopy": lambda output: copy.deepcopy(output).logits,
    "list": lambda output: torch.tensor(output.logits.tolist()),
    "numpy": lambda output: torch.tensor(np.asarray(output.logits.cpu())),
    "data": lambda output: output.logits.data,
    "dlpack": lambda output: torch.from_dlpack(output.logits),
    "core": lambda output: torch.from_dlpack(bc.ops.mul(output.logits, 1)),
}


@pytest.mark.parametrize("way", WAYS)
def test_values_and_gradients(way, models):
    found = []
    for model in models:
        output = run(model)
        logits = WAYS[way](output)
        assert isinstance(logits, torch.Tensor)
        (output.loss + logits.sin().mean()).backward()
        found.append([list(output), logits.shape, logits, gradients(model)])
    assert found[0][:2] == found[1][:2]
    assert_close(found[0][2:], found[1][2:], **CLOSE)


@pytest.mark.parametrize("way", COPIES)
def test_copies_are_ordinary_tensors(way, models):
    with torch.no_grad():
        outputs = [run(model) for model in models]
    found, expected = map(COPIES[way], outputs)
    assert type(found) is torch.Tensor and not outputs[0].logits.requires_grad
    assert_close(found, expected, **CLOSE)


def test_a_head_with_a_bias_and_a_second_derivative(models, device):
    found = []
    for model in models:
        model.lm_head.bias = torch.nn.Parameter(torch.linspace(0, 1, WORDS, device=device))
        head = list(model.lm_head.parameters())
        first = torch.autograd.grad(run(model).logits.sin().mean(), head, create_graph=True)
        found.append([first, torch.autograd.grad(first[0].square().sum(), head)])
    assert_close(*found, **CLOSE)


def test_computed_once_and_only_when_used(models, products):
    output = run(models[0])
    output.loss.backward()
    assert output.logits.shape == (2, 12, WORDS) and output.logits.grad_fn and not products
    assert "tensor" in repr(output) and output.logits.argmax(-1).shape == (2, 12)
    assert len(products) == 1


@pytest.mark.parametrize("first_use", [torch.no_grad, torch.inference_mode])
def test_modes_are_those_of_the_forward_pass(first_use, models, device):
    kind, found = torch.device(device).type, []
    for model in models:
        with torch.autocast(kind, torch.bfloat16):
            narrow = run(model)
        wide = run(model)
        with first_use(), torch.autocast(kind, torch.float16):
            assert wide.logits.max().dtype == torch.float32
        assert narrow.logits.max().dtype == torch.bfloat16
        (with_z_loss(narrow) + with_z_loss(wide)).backward()
        found.append({"narrow": narrow.logits.detach(), **gradients(model)})
        with torch.inference_mode():
            found.append(run(model).logits)
    assert distance(found[0], found[2]) < 5e-2
    assert_close(found[1], found[3], **CLOSE)


@pytest.mark.parametrize(
    "edit", ["fused step", "our step", "one element", "rows", "columns", "input"]
)
def test_a_change_before_the_first_use_raises(edit, models, device):
    model, ids = models[0], text(device)
    weight, expected = model.lm_head.weight, run(models[1]).logits
    used, unused = (model(ids, labels=ids, output_hidden_states=True) for _ in range(2))
    unused.loss.backward()
    used.logits.detach()
    {
        "fused step": torch.optim.AdamW([weight], fused=True).step,
        "our step": bt.optim.SGD([weight]).step,
        "one element": lambda: weight.data[3, 4].mul_(1 + 1e-6),
        "rows": lambda: weight.data.copy_(weight.data.flip(0)),
        "columns": lambda: weight.data.copy_(weight.data.flip(1)),
        "input": unused.hidden_states[-1].data.neg_,
    }[edit]()
    assert_close(used.logits, expected, **CLOSE)
    with pytest.raises(bc.BaracudaError, match="changed since the forward pass"):
        unused.logits.sum()


@pytest.mark.parametrize("bf16", [False, True])
def test_trainer_computes_no_logits(bf16, models, device, products, calls, tmp_path):
    options = {"use_cpu": device == "cpu", "bf16": bf16, "report_to": [], "save_strategy": "no"}
    options.update(max_steps=2, gradient_accumulation_steps=2, per_device_train_batch_size=2)
    data, losses = [{"input_ids": ids, "labels": ids} for ids in text(shape=(8, 12))], []
    try:
        for model in models:
            arguments = transformers.TrainingArguments(tmp_path, **options)
            trainer = transformers.Trainer(model, arguments, train_dataset=data)
            losses.append(trainer.train().training_loss)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    assert calls["linear_cross_entropy"] == 4 and not products
    assert losses[0] == pytest.approx(losses[1], rel=1e-2 if bf16 else 1e-5)


WRAPPERS = {
    "ddp": DistributedDataParallel,
    "unused": lambda model: DistributedDataParallel(model, find_unused_parameters=True),
    "static": lambda model: DistributedDataParallel(model, static_graph=True),
    "fsdp1": lambda model: FullyShardedDataParallel(
        model, device_id=model.device, use_orig_params=True
    ),
    "fsdp2": lambda model: fully_shard(
        model, mesh=init_device_mesh(model.device.type, (1,)), reshard_after_forward=True
    ),
}


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_data_parallel(wrapper, used, models, products, world):
    found = []
    for model in map(WRAPPERS[wrapper], models):
        output = run(model)
        (with_z_loss(output) if used else output.loss).backward()
        grads = [x.to_local() if wrapper == "fsdp2" else x for x in gradients(model).values()]
        assert found or len(products) == used
        found.append([grads, output.logits])
    assert_close(*found, **CLOSE)


def test_a_checkpoint_of_the_whole_model(models):
    for model in models:
        with_z_loss(checkpoint(run, model, use_reentrant=False)).backward()
    assert_close(*map(gradients, models), **CLOSE)


def test_function_transforms(models, device):
    def objective(weights, model):
        ids = text(device)
        return with_z_loss(torch.func.functional_call(model, weights, ids, {"labels": ids}))

    found = (torch.func.grad(objective)({"lm_head.weight": m.lm_head.weight}, m) for m in models)
    assert_close(*found, **CLOSE)


def compiled(function, shapes):
    """`shapes` collects those of the tensors that leave the graph."""

    def backend(graph, inputs):
        results = graph.graph.output_node().args[0]
        shapes.extend(node.meta["example_value"].shape for node in results)
        return graph

    torch.compiler.reset()
    return torch.compile(function, backend=backend, fullgraph=True)


@pytest.mark.parametrize("mixed", [False, True])
def test_logits_are_computed_after_a_compiled_graph(mixed, models, device, products):
    if mixed:  # as accelerate prepares a model
        for model in models:
            model._original_forward = model.forward
            narrowed = torch.autocast(torch.device(device).type, torch.bfloat16)(model.forward)
            model.forward = convert_outputs_to_fp32(narrowed)
    shapes, expected = [], run(models[1])
    patched = compiled(models[0], shapes)
    assert run(patched)["loss"].ndim == 0 and not products
    assert shapes and (2, 12, WORDS) not in shapes
    for name in ("attribute", "key", "index", "slice", "get", "tuple", "items", "dict", "pytree"):
        found = WAYS[name](run(patched))
        assert_close(found, expected.logits, **({"rtol": 0, "atol": 0.2} if mixed else CLOSE))
    assert type(pickle.loads(pickle.dumps(run(patched)))) is type(expected)
    with_z_loss(run(patched)).backward()
    with_z_loss(expected).backward()
    assert distance(*map(gradients, models)) < (5e-2 if mixed else 1e-4)


def test_logits_within_a_compiled_graph(models, device):
    patched, plain = models
    ids = text(device)
    compiled(lambda: with_z_loss(patched(ids, labels=ids)), [])().backward()
    with_z_loss(run(plain)).backward()
    assert_close(*map(gradients, models), **CLOSE)


def test_a_change_before_the_first_use_stops_a_compiled_graph(models, device):
    if device != "cpu":
        pytest.skip("a failed assertion on a GPU ends the process's use of it")
    output = run(compiled(models[0], []))
    models[0].lm_head.weight.data.neg_()
    with pytest.raises(RuntimeError, match="changed since the forward pass"):
        compiled(lambda: output.logits.argmax(), [])()


def test_logits_into_a_compiled_function(models):
    def objective(x):
        return x[:, 1:].double().logsumexp(-1).mean() + x.float().clone().mean()

    for model in models:
        function = torch.compile(objective, backend="aot_eager", fullgraph=True)
        for _ in range(2):
            function(run(model).logits).backward()
    assert_close(*map(gradients, models), **CLOSE)
