"""Sweeps of the linalg family: each op on one large float32 matrix, and on many small ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import baracuda_torch as bt
from baracuda_bench.running import agree
from baracuda_bench.workload import Case, Function, randn, workload

Inputs = tuple[torch.Tensor, ...]


def _general(*shape: int) -> Inputs:
    """Near the identity, and so well conditioned."""
    noise = randn(*shape, dtype=torch.float32) / (4 * max(shape[-2:]) ** 0.5)
    return (noise + torch.eye(shape[-2], shape[-1], device="cuda"),)


def _positive(*shape: int) -> Inputs:
    (A,) = _general(*shape)
    return (A @ A.mT,)


def _system(*shape: int) -> Inputs:
    return *_general(*shape), randn(*shape[:-1], shape[-1] // 4, dtype=torch.float32)


def _reflectors(*shape: int) -> Inputs:
    return tuple(torch.geqrf(*_general(*shape)))


def _reflected(*shape: int) -> Inputs:
    return *_reflectors(*shape), *_general(*shape)


def _lu(*shape: int) -> Inputs:
    return tuple(torch.linalg.lu_factor_ex(*_general(*shape))[:2])


def _lu_system(*shape: int) -> Inputs:
    return *_lu(*shape), _system(*shape)[1]


def _ldl_system(*shape: int) -> Inputs:
    return *torch.linalg.ldl_factor_ex(*_positive(*shape))[:2], _system(*shape)[1]


def _cholesky(*shape: int) -> Inputs:
    return (torch.linalg.cholesky_ex(*_positive(*shape))[0],)


def _cholesky_system(*shape: int) -> Inputs:
    return _system(*shape)[1], *_cholesky(*shape)


def _pair(*shape: int) -> Inputs:
    return *_general(*shape), *_general(*shape)


_MANY = (8192, 16, 16), (512, 64, 64)
_BOTH: list[tuple[int, ...]] = [(2048, 2048), (8192, 16, 16)]
# Where PyTorch loops over a batch, it gets few matrices.
_SWEEPS: dict[str, tuple[Callable[..., Inputs], list[tuple[int, ...]]]] = {
    "linalg_cholesky": (_positive, [(4096, 4096), *_MANY, (8192, 32, 32)]),
    "linalg_lu_factor": (_general, [(4096, 4096), *_MANY, (8192, 32, 32)]),
    "linalg_solve": (_system, [(4096, 4096), *_MANY]),
    "linalg_solve_triangular": (_system, [(4096, 4096), *_MANY, (8192, 32, 32)]),
    "linalg_inv": (_general, [(2048, 2048), *_MANY, (65536, 4, 4)]),
    "linalg_det": (_general, [(2048, 2048), (65536, 4, 4)]),
    "linalg_slogdet": (_general, [(2048, 2048), (8192, 16, 16)]),
    "geqrf": (_general, [(2048, 2048), (8192, 16, 16)]),
    "linalg_qr": (_general, [(2048, 2048), (256, 16, 16)]),
    "linalg_householder_product": (_reflectors, [(2048, 2048), (256, 16, 16)]),
    "ormqr": (_reflected, [(2048, 2048), (256, 16, 16)]),
    "linalg_lstsq": (_system, [(4096, 1024), (256, 32, 16)]),
    "linalg_svd": (_general, [(512, 512), (2048, 16, 16)]),
    "linalg_pinv": (_general, [(512, 512), (2048, 16, 16)]),
    "linalg_matrix_rank": (_general, [(512, 512), (2048, 16, 16)]),
    "linalg_eigh": (_positive, [(2048, 2048), (1024, 16, 16), (64, 64, 64)]),
    "linalg_eig": (_general, [(192, 192), (8, 16, 16)]),
    "linalg_matrix_exp": (_general, [(2048, 2048), (8192, 16, 16)]),
    "linalg_matrix_norm": (_general, [(8192, 8192), (262144, 16, 16)]),
    "kron": (_pair, [(96, 96)]),
    "linalg_cholesky_ex": (_positive, _BOTH),
    "linalg_lu_factor_ex": (_general, _BOTH),
    "linalg_solve_ex": (_system, _BOTH),
    "linalg_inv_ex": (_general, _BOTH),
    "linalg_lu": (_general, _BOTH),
    "lu_unpack": (_lu, _BOTH),
    "linalg_lu_solve": (_lu_system, _BOTH),
    "cholesky_solve": (_cholesky_system, _BOTH),
    "cholesky_inverse": (_cholesky, _BOTH),
    "linalg_ldl_factor": (_positive, [(2048, 2048), (256, 16, 16)]),
    "linalg_ldl_solve": (_ldl_system, [(2048, 2048), (256, 16, 16)]),
    "logdet": (_general, _BOTH),
    "linalg_svdvals": (_general, [(512, 512), (2048, 16, 16)]),
    "linalg_cond": (_general, [(512, 512)]),
    "linalg_eigvalsh": (_positive, [(2048, 2048), (1024, 16, 16)]),
    "linalg_eigvals": (_general, [(192, 192)]),
    "linalg_matrix_power": (_general, _BOTH),
    "linalg_norm": (_general, [(8192, 8192)]),
    "linalg_vander": (_general, [(262144, 16)]),
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "linalg_solve_triangular": {"upper": True},
    "linalg_matrix_power": {"n": 5},
}
_CAPTURED = ("kron", "linalg_matrix_norm", "linalg_norm", "linalg_matrix_power", "linalg_vander")
# The part of a result that is unique.
_COMPARED: dict[str, Callable[[Any], Any]] = {
    "geqrf": lambda result: result[0].triu().abs(),
    "linalg_qr": lambda result: result[0] @ result[1],
    "linalg_lstsq": lambda result: result[0],
    "linalg_svd": lambda result: result[1],
    "linalg_eigh": lambda result: result[0],
    "linalg_eig": lambda result: result[0].abs().sort().values,
    "linalg_eigvals": lambda result: result.abs().sort().values,
}


def _uncaptured(function: Function, name: str) -> Function:
    """Solvers wait for a status, or set up work that a graph cannot hold."""
    timed = partial(function, **_OPTIONS.get(name, {}))
    timed.reads_back = name not in _CAPTURED  # type: ignore[attr-defined]
    return timed


def _case(name: str, make: Callable[..., Inputs], shape: tuple[int, ...]) -> Case:
    module = torch.linalg if name.startswith("linalg_") else torch
    peer, part = getattr(module, name.removeprefix("linalg_")), _COMPARED.get(name, lambda x: x)
    return Case(
        make(*shape),
        _uncaptured(getattr(bt, name), name),
        {"torch eager": _uncaptured(peer, name)},
        compiles=False,
        check=lambda ours, reference: agree(part(ours), part(reference)),
    )


for _name, (_make, _shapes) in _SWEEPS.items():
    for _shape in _shapes:
        _title = f"{_name} f32 {'x'.join(map(str, _shape))}"
        workload(_title, "linalg")(partial(_case, _name, _make, _shape))
