from collections import Counter

import pytest
import torch

from baracuda_torch.front import TorchFront


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of our ops that record a gradient."""
    counts, results = Counter(), TorchFront.results

    def counting(self, op, *rest):
        counts[op.name] += bool(torch.is_grad_enabled() and not op.entry.serves)
        return results(self, op, *rest)

    monkeypatch.setattr(TorchFront, "results", counting)
    return counts
