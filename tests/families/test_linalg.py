"""What the harness cannot check of linalg: errors, singular and non-finite input, large sizes."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
import torch
from torch.testing import assert_close

import baracuda_core as bc
import baracuda_torch as bt

# Our kernels; a library's batched routine; its routine for one matrix.
PATHS = pytest.mark.parametrize("shape", [(3, 4, 4), (3, 40, 40), (40, 40)], ids=str)


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(len(shape)))


def spoiled(shape, value, device):
    """Identities, the last of which has `value` as its third diagonal element."""
    A = torch.eye(shape[-1]).expand(shape).clone()
    A.view(-1, *shape[-2:])[-1, 2, 2] = value
    return A.to(device)


def in_batch(shape):
    return rf"batch element \[{shape[0] - 1}\]: .*" if len(shape) > 2 else ""


def test_cholesky_names_the_failing_minor(device):
    A, out = torch.tensor([[1.0, 2], [2, 1]], device=device), torch.ones(2, 2, device=device)
    for caught in (bc.LinAlgError, bc.BaracudaError, RuntimeError, np.linalg.LinAlgError):
        with pytest.raises(caught, match=r"linalg_cholesky: .*minor of order 2"):
            bt.linalg.cholesky(A, upper=True, out=out)
    assert out.eq(1).all()


@PATHS
@pytest.mark.parametrize("value", [0, -1, math.nan])
def test_cholesky_rejects(device, shape, value):
    with pytest.raises(bc.LinAlgError, match=in_batch(shape) + "minor of order 3"):
        bt.linalg_cholesky(spoiled(shape, value, device))


@PATHS
def test_singular_matrices(device, shape):
    A = spoiled(shape, 0, device)
    for function in (bt.linalg_inv, bt.linalg_lu_factor, lambda A: bt.linalg_solve(A, A)):
        with pytest.raises(bc.LinAlgError, match=in_batch(shape) + "singular: diagonal element 3"):
            function(A)
    with pytest.raises(bc.LinAlgError, match="full rank"):
        bt.linalg_lstsq(A, A)
    for name in ("det", "slogdet", "pinv", "matrix_rank"):
        expected = getattr(torch.linalg, name)(A.cpu())
        assert_close(getattr(bt.linalg, name)(A), expected, check_device=False)
    solved = bt.linalg_solve_triangular(A, torch.ones_like(A), upper=False)
    assert not solved.view(-1, *shape[-2:])[-1, 2].isfinite().any()


@PATHS
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_iterative_solvers_reject_non_finite_matrices(device, shape, value):
    for name in ("svd", "eig", "eigh", "pinv", "matrix_rank"):
        with pytest.raises(bc.LinAlgError, match=in_batch(shape) + "non-finite"):
            getattr(bt.linalg, name)(spoiled(shape, value, device))


@PATHS
def test_direct_methods_pass_nan_on(device, shape):
    A = spoiled(shape, math.nan, device)
    for result in (bt.linalg_det(A), bt.linalg_inv(A), bt.linalg_qr(A).R, bt.linalg_matrix_exp(A)):
        spoilt = result.isnan().reshape(math.prod(shape[:-2]), -1).any(1)
        assert spoilt[-1] and not spoilt[:-1].any()


def test_the_other_triangle_may_hold_anything(device):
    A = torch.tensor([[4.0, math.nan], [2, 4]], device=device)
    assert_close(bt.linalg_eigh(A).eigenvalues.tolist(), [2.0, 6.0], atol=1e-5, rtol=0)
    assert_close(bt.linalg_cholesky(A).cpu(), torch.tensor([[2, 0], [1, 3**0.5]]))
    assert bt.linalg_solve_triangular(A, A[:, :1], upper=False).tolist() == [[1], [0]]


@pytest.mark.parametrize("shape", [(3, 5, 4), (3, 40, 40), (36, 40)], ids=str)
def test_lu_without_pivoting(device, shape):
    A = randn(*shape) + 9 * torch.eye(*shape[-2:])
    A[..., 1, 0] = 20  # which pivoting would choose
    LU, pivots = (x.cpu() for x in bt.linalg_lu_factor(A.to(device), pivot=False))
    _, L, U = torch.lu_unpack(LU, pivots)
    assert_close(L @ U, A)
    assert (pivots == torch.arange(1, min(shape[-2:]) + 1)).all()


@pytest.mark.parametrize(
    ("matrix", "cofactors"),
    [([[1.0, 2], [2, 4]], [[4.0, -2], [-2, 1]]), ([[0.0]], [[1.0]]), ([[0.0] * 2] * 2,) * 2],
)
def test_determinant_gradient_at_a_singular_matrix(device, matrix, cofactors):
    A = torch.tensor(matrix, device=device, requires_grad=True)
    bt.linalg_det(A).backward()
    assert_close(A.grad.cpu(), torch.tensor(cofactors))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64])
@pytest.mark.parametrize("n", [6, 40])
def test_a_zero_pivot_beats_a_product_that_overflows(device, n, dtype):
    diagonals = torch.full((n, n), torch.finfo(dtype).max ** 0.5, dtype=dtype).fill_diagonal_(0)
    assert bt.linalg_det(torch.diag_embed(diagonals).to(device)).eq(0).all()


def test_determinant_whose_partial_products_leave_the_range(device):
    diagonals = 2.0 ** torch.tensor([[100, -100] * 2, [100, 100, -100, -100]])
    assert bt.linalg_det(torch.diag_embed(diagonals).to(device)).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("diagonal", "cofactors"), [([1e25, 1e20], [1e20, 1e25]), ([1e30] * 3, [math.inf] * 3)]
)
def test_gradient_of_a_determinant_that_overflows(device, diagonal, cofactors):
    A = torch.diag(torch.tensor(diagonal, device=device)).requires_grad_()
    bt.linalg_det(A).backward()
    assert_close(A.grad.cpu(), torch.diag(torch.tensor(cofactors)))


def test_gradients_ignore_unused_equal_values(device):
    A = torch.diag(torch.tensor([3.0, 0, 0], device=device)).requires_grad_()
    U, S, Vh = bt.svd_lowrank(A, 1)
    (grad,) = torch.autograd.grad((U * S @ Vh).sum(), A)
    assert_close(grad.cpu(), torch.tensor([[1.0, 1, 1], [1, 0, 0], [1, 0, 0]]))
    (grad,) = torch.autograd.grad(bt.linalg_eigh(A).eigenvalues.sum(), A)
    assert_close(grad.cpu(), torch.eye(3))


@pytest.mark.parametrize("name", ["solve", "inv", "slogdet", "cholesky", "qr"])
def test_second_derivatives(name):
    def second(library):
        A = (randn(4, 4) + 5 * torch.eye(4)).requires_grad_()
        result = getattr(library, name)(A @ A.mT, *[A] * (name == "solve"))
        last = result[-1] if isinstance(result, tuple) else result
        (first,) = torch.autograd.grad(last.sum(), A, create_graph=True)
        return torch.autograd.grad(first.square().sum(), A)

    assert_close(second(bt.linalg), second(torch.linalg))


@pytest.mark.parametrize("mode", ["r", "complete"])
def test_qr_says_when_it_has_no_gradient(mode):
    with pytest.raises(bc.UnsupportedError, match="use 'reduced'"):
        bt.linalg_qr(randn(4, 2).requires_grad_(), mode).R.sum().backward()


def test_least_squares_of_deficient_rank(device):
    A, B = randn(2, 7, 2) @ randn(2, 4), randn(2, 7, 3)
    found = bt.linalg_lstsq(A.to(device), B.to(device), 1e-9, driver="gelsd")
    expected = torch.linalg.lstsq(A, B, 1e-9, driver="gelsd").solution
    assert_close(found.solution.cpu(), expected)
    assert_close(found.residuals.cpu(), (A @ expected - B).square().sum(1))
    assert found.rank.tolist() == [2, 2]


def test_exponential_is_accurate_for_each_matrix_of_a_batch(device):
    angles = torch.tensor([0, 1e-9, 1.09, 7, 1e4], dtype=torch.float64)
    generator = torch.tensor([[0.0, -1], [1, 0]])
    found = bt.linalg_matrix_exp((angles.view(-1, 1, 1) * generator).to(device)).cpu()
    assert ((found[:, 1, 0] - angles.sin()).abs() <= 2e-15 * angles).all()
    decayed = bt.linalg_matrix_exp(torch.tensor([[-50.0, 0], [0, -40]], device=device).double())
    assert_close(decayed.diagonal().tolist(), [math.exp(-50), math.exp(-40)], rtol=1e-12, atol=0)


@pytest.mark.parametrize(
    ("name", "shapes", "options", "message"),
    [
        ("linalg_inv", [(3,)], {}, "'A' has shape .* at least 2 axes"),
        ("linalg_det", [(3, 4)], {}, "'A' has shape .* must be square"),
        ("linalg_solve", [(3, 3), (4, 2)], {}, "'B' has shape .* 3, columns"),
        ("linalg_solve", [(3, 3), (3,)], {"left": False}, "'B' holds vectors"),
        ("linalg_solve", [(2, 3, 3), (4, 3, 1)], {}, "does not broadcast"),
        ("linalg_qr", [(3, 3)], {"mode": "full"}, "'mode' is 'full'"),
        ("linalg_svd", [(3, 3)], {"driver": "qr"}, "'driver' is 'qr'"),
        ("linalg_eigh", [(3, 3)], {"UPLO": "X"}, "'UPLO' is 'X'"),
        ("linalg_lstsq", [(3, 2), (3, 1)], {"driver": "qr"}, "'driver' is 'qr'"),
        ("linalg_pinv", [(3, 2)], {"hermitian": True}, "must be square"),
        ("linalg_pinv", [(3, 2)], {"rcond": 0.1, "rtol": 0.1}, "not both"),
        ("linalg_matrix_norm", [(3, 2)], {"ord": 3}, "'ord' is 3"),
        ("linalg_matrix_norm", [(3, 2)], {"dim": (0, 0)}, "each axis once"),
        ("linalg_householder_product", [(3, 2), (3,)], {}, "'tau' has shape"),
        ("ormqr", [(3, 2), (2,), (2, 3)], {}, "'other' has shape"),
        ("svd_lowrank", [(3, 2)], {"q": 3}, "'q' is 3"),
    ],
)
def test_bad_arguments(name, shapes, options, message):
    with pytest.raises(bc.ArgumentValueError, match=f"{name}: .*{message}"):
        getattr(bt, name)(*map(torch.ones, shapes), **options)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64], ids=str)
@pytest.mark.parametrize("shape", [(70000, 3, 3), (40, 48, 48), (2, 300, 300)], ids=str)
def test_large_factorisations_reconstruct(shape, dtype):
    A = randn(*shape, dtype=dtype).cuda()
    eye = torch.eye(shape[-1], dtype=dtype, device="cuda")
    H = A @ A.mH / shape[-1] + eye

    def same(found, expected):
        errors = torch.linalg.matrix_norm(found - expected) / torch.linalg.matrix_norm(expected)
        assert errors.max() < 16 * shape[-1] * torch.finfo(dtype).eps

    L = bt.linalg_cholesky(H)
    same(L @ L.mH, H)
    P, L, U = torch.lu_unpack(*bt.linalg_lu_factor(A))
    same(P @ L @ U, A)
    Q, R = bt.linalg_qr(A)
    same(Q @ R, A)
    same(Q.mH @ Q, eye)
    U, S, Vh = bt.linalg_svd(A)
    same(U * S.unsqueeze(-2) @ Vh, A)
    w, V = bt.linalg_eigh(H)
    same(V * w.unsqueeze(-2) @ V.mH, H)
    w, V = bt.linalg_eig(A[:2])
    same(V * w.unsqueeze(-2), A[:2].to(V.dtype) @ V)
    same(H @ bt.linalg_solve(H, A), A)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(3, 27, 23), (2, 75, 61)], ids=str)
def test_svd_recovers_when_jacobi_stalls(shape, monkeypatch):
    monkeypatch.setattr("baracuda_core.families.linalg.routines._JACOBI_SWEEPS", 1)
    A = randn(*shape, dtype=torch.complex128)
    U, S, Vh = (x.cpu() for x in bt.linalg_svd(A.cuda(), False))
    assert_close(S, torch.linalg.svdvals(A))
    assert_close(U * S.unsqueeze(-2) @ Vh, A)


@pytest.mark.gpu
@pytest.mark.parametrize("own_streams", [True, False])
def test_threads_get_their_own_results_and_errors(own_streams):
    def work(k):
        A = randn(64, 64) + (20 + k) * torch.eye(64)
        with torch.cuda.stream(torch.cuda.Stream() if own_streams else None):
            for _ in range(10):
                assert_close(bt.linalg_inv(A.cuda()).cpu(), torch.linalg.inv(A))
                A_with_zero_column = A.cuda().index_fill(1, torch.tensor([k]).cuda(), 0)
                with pytest.raises(bc.LinAlgError, match=f"element {k + 1} of"):
                    bt.linalg_inv(A_with_zero_column)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@PATHS
@pytest.mark.parametrize(
    "name", ["cholesky_ex", "lu_factor_ex", "inv_ex", "ldl_factor_ex", "solve_ex"]
)
def test_info_names_the_failure_and_raises_only_if_asked(device, shape, name):
    A = spoiled(shape, 0, device)
    given = (A, A) if name == "solve_ex" else (A,)
    expected = getattr(torch.linalg, name)(*(x.cpu() for x in given)).info
    assert expected.flatten()[-1] == 3
    assert_close(getattr(bt.linalg, name)(*given).info, expected, check_device=False)
    with pytest.raises(bc.LinAlgError, match=in_batch(shape) + "3"):
        getattr(bt.linalg, name)(*given, check_errors=True)


@pytest.mark.parametrize("hermitian", [False, True])
def test_ldl_with_a_pair_of_pivots_across_each_panel(device, hermitian):
    """After the first column, each pivot is a 2 x 2 block whose second row lies far below."""
    n = 71
    A = randn(n, n, dtype=torch.complex128).tril(-1) / (8 * n)
    A[0, 0] = 1
    A[range(n - 1, n // 2, -1), range(1, n // 2 + 1)] = 1 + 1j
    expected = torch.linalg.ldl_factor(A, hermitian=hermitian)
    assert (expected.pivots[1:] < 0).all()
    found = bt.linalg_ldl_factor(A.to(device), hermitian=hermitian)
    assert_close(tuple(found), tuple(expected), check_device=False)
    whole, B = A + (A.tril(-1).mH if hermitian else A.tril(-1).mT), randn(2, n, 3, dtype=A.dtype)
    X = bt.linalg_ldl_solve(*found, B.to(device), hermitian=hermitian)
    assert_close(whole @ X.cpu(), B)


@pytest.mark.parametrize(
    "pivots", [(0, 1, 2), (1, 4, 3), (1, 2, -3), (-2, -3, 3), (-4, -4, 3)], ids=str
)
@pytest.mark.parametrize("name", ["linalg_lu_solve", "linalg_ldl_solve", "lu_unpack"])
def test_pivots_that_name_no_row_are_refused(device, name, pivots):
    A, pivots = torch.eye(3, device=device), torch.tensor(pivots, device=device).int()
    with pytest.raises(ValueError, match="names no row"):
        getattr(bt, name)(A, pivots, *[A] * (name != "lu_unpack"))
        bc.synchronize()


def test_lu_unpack_makes_only_what_is_asked_for(device):
    factors = torch.linalg.lu_factor(randn(2, 5, 3).to(device))
    assert_close(tuple(bt.lu_unpack(*factors, False)), tuple(torch.lu_unpack(*factors, False)))


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("noise", [3, math.nan])
def test_solving_by_cholesky_reads_one_triangle(device, upper, noise):
    clean = randn(4, 4).tril() + 4 * torch.eye(4)
    noisy, B = clean + torch.full_like(clean, noise).triu(1), randn(1, 4, 2)

    def results(module, L, B):
        L = (L.mT if upper else L).requires_grad_()
        made = module.cholesky_solve(B, L, upper), module.cholesky_inverse(L, upper)
        return [(x, torch.autograd.grad(x.sin().sum(), L)) for x in made]

    found = results(bt, noisy.to(device), B.to(device))
    assert_close(found, results(torch, clean, B), check_device=False)


def test_cholesky_inverse_of_a_singular_factor(device):
    with pytest.raises(bc.LinAlgError, match="diagonal element 3 is zero"):
        bt.cholesky_inverse(spoiled((4, 4), 0, device))


@pytest.mark.parametrize("p", [None, -2, 1, -1, "fro", "nuc", math.inf, -math.inf])
def test_condition_of_singular_and_empty_matrices(p):
    for A in (spoiled((3, 4, 4), 0, "cpu"), torch.zeros(2, 2), torch.zeros(2, 0, 0)):
        assert_close(bt.linalg_cond(A, p), torch.linalg.cond(A, p), equal_nan=True)


def test_logdet_of_singular_and_negative_determinants(device):
    A = torch.stack([spoiled((4, 4), value, device) for value in (0, -2, 2)])
    assert_close(bt.logdet(A), torch.logdet(A), equal_nan=True)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_small_qr_is_lapacks_at_any_scale(device, scale):
    A = randn(3, 8, 4, dtype=torch.float32)
    A[0, :, 1], A[1, 1:, 0] = 0, 0
    packed, tau = (x.cpu() for x in bt.geqrf((A * scale).to(device)))
    assert_close((packed.triu() / scale + packed.tril(-1), tau), tuple(torch.geqrf(A)))


@pytest.mark.parametrize("name", ["svdvals", "eigvalsh", "eigvals"])
def test_values_alone_make_no_vectors(name, monkeypatch):
    find, asked = scipy.linalg.get_lapack_funcs, []

    def spying(*args, **kwargs):
        def routine(a, **options):
            asked.append(any(v for key, v in options.items() if key.startswith("compute_")))
            return find(*args, **kwargs)(a, **options)

        return routine

    monkeypatch.setattr(scipy.linalg, "get_lapack_funcs", spying)
    getattr(bt.linalg, name)(randn(5, 5))
    getattr(bt.linalg, name)(randn(5, 5).requires_grad_()).abs().sum().backward()
    assert asked[:2] == [False, True] and not any(asked[2:])
