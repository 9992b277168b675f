from collections import Counter

import pytest
import torch

from baracuda_core.api.cached_trace import CachedTrace
from baracuda_core.api.front import REDIRECTS
from baracuda_core.planning import program


@pytest.fixture(autouse=True)
def no_tf32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of our ops that record a gradient, those in a patched region too."""
    counts = Counter()

    def counting(name, *_):
        if not torch.compiler.is_dynamo_compiling():
            counts[name] += torch.is_grad_enabled()
        return NotImplemented

    def values(trace, *args, values=CachedTrace.values):
        for call in program.read(trace.text).calls:
            counting(call.op.name)
        return values(trace, *args)

    monkeypatch.setattr(CachedTrace, "values", values)
    REDIRECTS.append(counting)
    yield counts
    REDIRECTS.remove(counting)
