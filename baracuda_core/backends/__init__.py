"""The backends, and which one serves a device."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from baracuda_core import _native
from baracuda_core.backends.cpu import CpuBackend
from baracuda_core.backends.protocol import Backend
from baracuda_core.base.spec import ordinal_of

_by_device: dict[str, Backend] = {"cpu": CpuBackend()}


def backend_for(device: str) -> Backend:
    if device not in _by_device:
        from baracuda_core.backends.cuda.device import open_device

        _by_device[device] = open_device(ordinal_of(device))
    return _by_device[device]


def open_backends() -> list[Backend]:
    return list(_by_device.values())


@cache
def devices() -> tuple[str, ...]:
    """ "cpu", then each GPU. Asking initialises the CUDA driver, if there is one."""
    from baracuda_core.backends.cuda.device import device_count

    return ("cpu", *(f"cuda:{ordinal}" for ordinal in range(device_count())))


def default_device() -> str:
    return devices()[:2][-1]


@contextmanager
def serving_host(backend: Backend) -> Iterator[None]:
    """Lets another backend, such as a simulator, serve host memory throughout the process."""
    previous, _by_device["cpu"] = _by_device["cpu"], backend
    _native.clear_plans()
    try:
        yield
    finally:
        _by_device["cpu"] = previous
        _native.clear_plans()
