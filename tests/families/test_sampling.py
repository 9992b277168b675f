"""The samplers' distributions, their seeds, and the inputs that have broken other libraries'."""

import math

import pytest
import torch
from scipy.stats import chisquare

import baracuda_core as bc
import baracuda_torch as bt

PROBS = torch.tensor([0.05, 0.3, 0.0, 0.2, 0.1, 0.2, 0.15])
DRAWS = 1500


def assert_distributed(tokens, weights):
    counts, weights = torch.bincount(tokens.cpu(), minlength=len(weights)), weights.double()
    assert not counts[weights == 0].any()
    expected = weights[weights > 0] / weights.sum() * counts.sum()
    assert chisquare(counts[weights > 0], expected).pvalue > 1e-3


@pytest.mark.parametrize(
    ("draw", "passing"),
    [
        (lambda x, **seeding: bt.top_k_sampling(x, 2, **seeding), [1, 3]),
        (lambda x, **seeding: bt.top_p_sampling(x, 0.8, **seeding), [1, 3, 5, 6]),
        (lambda x, **seeding: bt.min_p_sampling(x, 0.3, **seeding), [1, 3, 4, 5, 6]),
        (lambda x, **seeding: bt.top_k_top_p_sampling(x, 4, 0.55, **seeding), [1, 3, 5]),
        (lambda x, **seeding: bt.sample_logits(2 * x.log(), 2.0, 4, 0.55, **seeding), [1, 3]),
    ],
    ids=["top_k", "top_p", "min_p", "both", "logits"],
)
def test_distribution(device, draw, passing):
    tokens = draw(PROBS.to(device).expand(DRAWS, -1), seeds=torch.arange(DRAWS, device=device))
    assert_distributed(tokens, PROBS * torch.isin(torch.arange(len(PROBS)), torch.tensor(passing)))


def test_speculation_follows_the_target(device):
    torch.manual_seed(0)
    draft, target = PROBS.flip(0).expand(DRAWS, 1, -1), torch.stack([PROBS, PROBS.roll(1)])
    arguments = draft, draft[:, 0].multinomial(1), target.expand(DRAWS, -1, -1)
    seeds = torch.arange(DRAWS, device=device)
    tokens, accepted = bt.speculative_sampling(*(x.to(device) for x in arguments), seeds=seeds)
    assert_distributed(tokens[:, 0], target[0])
    assert_distributed(tokens[accepted == 1, 1], target[1])
    assert (tokens[accepted == 0, 1] == -1).all()


@pytest.mark.parametrize("n", [16385, 16392])
def test_a_seed_ignores_the_rest_of_the_batch(device, n):
    logits, seeds = torch.randn(5, n, device=device).bfloat16(), torch.arange(5, device=device)
    together = bt.sample_logits(logits, top_p=0.7, seeds=seeds, offsets=3)
    for row in 1, 4:
        assert (
            bt.sample_logits(logits[row], top_p=0.7, seeds=seeds[row], offsets=3) == together[row]
        )
    assert not torch.equal(bt.sample_logits(logits, top_p=0.7, seeds=seeds, offsets=4), together)


def test_bad_rows_are_flagged(device):
    nan, inf = math.nan, math.inf
    probs = [[nan] * 4, [0, 1, 0, 0], [0] * 4, [1, -1, 1, 1], [inf, 0, 0, 0]]
    assert bt.top_k_sampling(torch.tensor(probs, device=device), 2).tolist() == [-1, 1, -1, -1, -1]
    logits = [[0, nan], [-inf, 3], [-inf, -inf], [inf, 0]]
    for filters in (), (1, 0.5):
        found = bt.sample_logits(torch.tensor(logits, device=device), 1.0, *filters)
        assert found.tolist() == [-1, 1, -1, -1]


def test_extreme_parameters(device):
    certain = torch.tensor([0.0, 1, 0, 0], device=device)
    assert bt.top_k_sampling(certain, 2**30) == 1
    for p in -1.0, 0.0, 1e-300, math.nan:
        assert bt.top_p_sampling(PROBS.to(device), p) == 1
    for p in 1.0, 7.0, math.inf:
        assert bt.top_p_sampling(certain, p) == 1
        assert bt.min_p_sampling(PROBS.to(device), p) == 1
    logits = torch.tensor([10, 9], dtype=torch.float16, device=device)
    for temperature in 1e-4, 1e-300, 0.0:
        assert bt.sample_logits(logits, temperature) == 0
    assert bt.sample_logits(certain.log(), math.inf) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("own_generator", [False, True])
def test_replays_draw_afresh(own_generator):
    probs, generator = (
        torch.ones(1, 4096, device="cuda"),
        bc.Generator(1) if own_generator else None,
    )
    bt.top_p_sampling(probs, 0.9, generator=generator)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        token = bt.top_p_sampling(probs, 0.9, generator=generator)
    seen = set()
    for _ in range(20):
        graph.replay()
        seen.add(token.item())
    assert len(seen) > 15


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 64, 300])
def test_large_vocabulary(rows):
    logits = torch.randn(rows, 151936, device="cuda")
    tokens = bt.sample_logits(logits, top_k=50)
    assert ((logits > logits.gather(1, tokens[:, None])).sum(1) < 50).all()


def test_bad_data(device):
    logits, ids = torch.zeros(1, 2, device=device), torch.tensor([[2]], device=device)
    table = torch.full((1, 256), 3, device=device)
    text, offsets = ids[0].byte(), torch.tensor([0, 1, 1], device=device)
    probs = torch.ones(1, 2, 2, device=device)
    for run, message in [
        (
            lambda: bt.token_penalty(logits, ids, ids, presence_penalty=1.0),
            "'ids' holds the index 2",
        ),
        (lambda: bt.speculative_sampling(probs[:, :1], ids, probs), "'draft_tokens' holds"),
        (lambda: bt.grammar_mask_logits(logits, table, 0, text, offsets), "holds 3"),
        (lambda: bt.grammar_mask_logits(logits, table * 0, 0, text, 2 * offsets), "gives token"),
    ]:
        with pytest.raises(IndexError, match=message):
            run()
            bc.synchronize()


def test_bad_arguments():
    with pytest.raises(TypeError, match="'k' is float64"):
        bt.top_k_sampling(PROBS, 0.5)
    with pytest.raises(ValueError, match=r"'p' has shape \(7,\)"):
        bt.top_p_sampling(PROBS, PROBS)
    with pytest.raises(ValueError, match="'presence_penalty' needs 'counts'"):
        bt.sample_logits(PROBS, presence_penalty=1.0)
