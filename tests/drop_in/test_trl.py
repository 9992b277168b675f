"""TRL's trainers take the same steps with a patched model, and its head is ours."""

import pytest
import torch
import transformers
from accelerate.state import AcceleratorState
from torch._dynamo.utils import counters
from torch.testing import assert_close

import baracuda_torch as bt
from baracuda_torch.patching import logits
from drop_in.architectures import build
from references.models import TEXT, byte_tokenizer
from references.networks import decoder, gradients, text

trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
utils = pytest.importorskip("trl.trainer.utils")
pytestmark = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
CLOSE = {"rtol": 1e-4, "atol": 2e-5}
PIECES = [TEXT[start : start + 20 + start % 7] for start in range(0, 240, 20)]
OUTPUTS = "log_probs", "entropy", "log_sum_sq_probs", "mean_logits", "is_top1"


@pytest.fixture
def theirs(monkeypatch):
    """An entry for each run of TRL's own head. Computing all logits fails."""
    runs, function = [], utils._ChunkedLogProbFunction
    apply = function.apply
    monkeypatch.setattr(function, "apply", lambda *args: runs.append(1) or apply(*args))
    monkeypatch.delattr(logits.Projection, "product")
    yield runs
    AcceleratorState._reset_state(reset_partial_state=True)


def small(device):
    return decoder(device=device, num_hidden_layers=1, vocab_size=384, eos_token_id=0)


def sft(model, usual, **given):
    data = datasets.Dataset.from_dict({"prompt": PIECES[:4], "completion": PIECES[4:8]})
    return trl.SFTTrainer(model, trl.SFTConfig(**usual), train_dataset=data, **given)


def sft_with_lora(model, usual, **given):
    config = pytest.importorskip("peft").LoraConfig(target_modules="all-linear")
    return sft(model, usual, peft_config=config, **given)


def dpo(model, usual, **given):
    columns = {"prompt": PIECES[:4], "chosen": PIECES[4:8], "rejected": PIECES[8:]}
    data, reference = datasets.Dataset.from_dict(columns), small(model.device)
    if type(model) is not type(reference):
        bt.patch(reference)
    return trl.DPOTrainer(model, reference, trl.DPOConfig(**usual), train_dataset=data, **given)


def grpo(model, usual, **given):
    def reward(completion_ids, **_):
        return [float(sum(ids) % 7) for ids in completion_ids]

    config = trl.GRPOConfig(**usual, num_generations=2, max_completion_length=4, temperature=0.7)
    data = datasets.Dataset.from_dict({"prompt": PIECES[:4]})
    return trl.GRPOTrainer(model, reward, config, train_dataset=data, **given)


def trained(make, when, device, folder):
    special = {"eos_token": "<|end|>", "pad_token": "<|end|>"}
    words = byte_tokenizer(show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special)
    usual = {"output_dir": folder, "use_cpu": device == "cpu", "bf16": False, "report_to": []}
    usual.update(save_strategy="no", logging_steps=1, optim="sgd", learning_rate=0.1)
    usual.update(max_steps=2, per_device_train_batch_size=2)
    model = small(device)
    if when in ("before", "compiled"):
        bt.patch(model)
    trainer = make(model, usual, processing_class=tokenizer)
    if when in ("after", "compiled"):
        bt.patch(trainer.model)
    if when == "compiled":
        trainer.model.compile(backend="baracuda")
    trainer.train()
    logs = trainer.state.log_history[:2]
    figures = [{name: x for name, x in log.items() if "time" not in name} for log in logs]
    return figures, dict(trainer.model.named_parameters())


@pytest.mark.parametrize(
    ("make", "when"),
    [(sft, "before"), (sft_with_lora, "after"), (dpo, "before"), (grpo, "before")],
)
def test_trainers(make, when, device, calls, theirs, tmp_path):
    found = trained(make, when, device, tmp_path)
    assert calls["linear_log_probs"] == 2 and not theirs
    assert_close(found, trained(make, "never", device, tmp_path), **CLOSE)
    assert theirs and found[0][1]["grad_norm"] > 0


@pytest.mark.parametrize("make", [sft_with_lora, dpo])
def test_trainers_with_a_compiled_model(make, device, theirs, tmp_path):
    torch.compiler.reset()
    counters.clear()
    found = trained(make, "compiled", device, tmp_path)
    assert counters["aot_autograd"]["ok"] and not theirs
    assert_close(found, trained(make, "never", device, tmp_path), **CLOSE)


@pytest.mark.parametrize("name", ["llama", "phi", "cohere", "gemma2"])
def test_each_figure_of_a_token(name, device, theirs):
    """Two thirds of the labels are the likeliest tokens, or the next likeliest."""
    models, ids = [build(name, device) for _ in "ab"], text(device)
    outputs = [x for x in OUTPUTS if (name, x) != ("gemma2", "mean_logits")]
    labels = models[1](ids).logits.topk(2).indices
    labels = torch.cat([labels[:, :4, 0], labels[:, 4:8, 1], ids[:, 8:]], 1)
    labels[0, 9] = -100
    bt.patch(models[0], attention=False)
    found = []
    for model in models:
        assert not theirs
        utils.add_fused_lm_head(model, temperature=0.3, outputs=outputs)
        output = model(ids, shift_labels=labels, fused_lm_head=True)
        (output.loss + output.entropy.mean()).backward()
        found.append([dict(output), gradients(model)])
    assert_close(*found, rtol=1e-3, atol=1e-4)
    assert found[0][0]["is_top1"].sum() >= 8


def test_an_unpatched_model_has_the_head_of_trl(device, theirs):
    model, ids = small(device), text(device)
    bt.patch(model)
    utils.add_fused_lm_head(model)
    expected = model(ids, labels=ids, fused_lm_head=True).loss
    bt.unpatch(model)
    assert_close(model(ids, labels=ids, fused_lm_head=True).loss, expected, **CLOSE)
    assert len(theirs) == 1


def test_a_truncated_support_is_left_to_trl(device, theirs):
    models, ids = [small(device), small(device)], text(device)
    bt.patch(models[0])
    given = {"labels": ids, "support_ids": torch.stack([ids, ids + 1], -1), "fused_lm_head": True}
    for model in models:
        utils.add_fused_lm_head(model)
    assert_close(*(model(ids, **given).log_probs for model in models), **CLOSE)
    assert len(theirs) == 2
