"""The benchmark's rows for training run, here on the CPU and in small sizes."""

import pytest
import transformers

from baracuda_bench import patched_models, training_calls

TINY = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}


def test_calls():
    costs = [*training_calls.recorded_costs("cpu", 1)]
    costs += training_calls.new_row_count("cpu", range(3, 6)), training_calls.jitted_layers(2, 1)
    limits = {cost.name: round(cost.limit_us / cost.peer_us, 2) for cost in costs}
    assert len(limits) == 15 and all(cost.ours_us > 0 for cost in costs)
    assert training_calls.new_attention_length("cpu", range(2, 4)).ours_us > 0
    assert [limits[f"add, {how}"] for how in ("recorded", "with backward()")] == [1.6, 1.25]


@pytest.mark.parametrize("name", ["12-layer Qwen3, 512 tokens", "ResNet-50, batch 128"])
def test_models(name):
    case = patched_models.cases()[name]
    if len(case.batch) == 2:
        case = case._replace(config=type(case.config)(**TINY), batch=(1, 4))
    else:
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
        case = case._replace(config=config, batch=(2, 3, 8, 8))
    cost = patched_models.step_cost(name, case, "cpu")
    assert cost.ours_us > 0 and cost.limit_us == cost.peer_us
