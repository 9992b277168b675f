"""The benchmark's rows for training run, here on the CPU and in small sizes."""

from baracuda_bench import training_calls


def test_calls():
    costs = [*training_calls.recorded_costs("cpu", 1)]
    costs += training_calls.new_row_count("cpu", range(3, 6)), training_calls.jitted_layers(2, 1)
    limits = {cost.name: round(cost.limit_us / cost.peer_us, 2) for cost in costs}
    assert len(limits) == 15 and all(cost.ours_us > 0 for cost in costs)
    assert training_calls.new_attention_length("cpu", range(2, 4)).ours_us > 0
    assert [limits[f"add, {how}"] for how in ("recorded", "with backward()")] == [1.6, 1.25]
