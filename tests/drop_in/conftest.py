from collections import Counter

import pytest
import torch

from baracuda_core.api.front import REDIRECTS


@pytest.fixture
def calls():
    """Counts the calls of our ops that record a gradient."""
    counts = Counter()

    def counting(name, *_):
        if not torch.compiler.is_dynamo_compiling():
            counts[name] += torch.is_grad_enabled()
        return NotImplemented

    REDIRECTS.append(counting)
    yield counts
    REDIRECTS.remove(counting)
