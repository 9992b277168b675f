from collections import Counter

import pytest
import torch
from torch._dynamo.utils import counters

from baracuda_core.api.cached_trace import CachedTrace
from baracuda_core.api.front import REDIRECTS
from baracuda_core.planning import program
from baracuda_torch.compiler import executable, report, segments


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


@pytest.fixture
def graphs(monkeypatch, tmp_path):
    """The work of each graph that is lowered."""
    torch.compiler.reset()
    for counts in counters, report.served, report.left:
        counts.clear()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    made = []
    monkeypatch.setattr(
        executable, "scheduled", lambda x: made.append(segments.scheduled(x)) or made[-1]
    )
    return made
