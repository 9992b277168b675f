"""`enable`: eager aten ops, served by ours."""

from collections.abc import Iterator
from contextlib import contextmanager

from baracuda_torch.routing import kernels
from baracuda_torch.routing.kernels import Report as Report


@contextmanager
def enable() -> Iterator[Report]:
    """Within the block, this thread's eager aten ops and those of its backward passes run as ours
    wherever we have them. PyTorch runs the rest. The report counts both."""
    with kernels.counted() as report, kernels.switched_on():
        yield report
