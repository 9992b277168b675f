"""Samples with a known spectrum, and the forms in which factorisations are compared.

An op's first sample is a batch of small matrices. The others reach the routines for one matrix,
and those for a batch of larger ones.
"""

import torch

from conformance.samples import call

SQUARES = ((3, 6, 6), (9, 9), (40, 40), (2, 70, 70), (5, 35, 35), (4, 1, 1), (9, 19, 19))
RECTANGLES = ((3, 7, 4), (3, 4, 7), (45, 34), (34, 45), (4, 40, 3), (1, 5))


def _wide(t, *shape):
    like = t()
    return t(*shape, dtype=torch.complex128 if like.is_complex() else torch.float64)


def _basis(t, *shape):
    return torch.linalg.qr(_wide(t, *shape)).Q


def conditioned(t, *shape, rank=None):
    """Singular values spread evenly from 1.6 down to 0.6, and zero after `rank` of them."""
    *batch, m, n = shape
    k = min(m, n) if rank is None else rank
    U, V = _basis(t, *batch, m, k), _basis(t, *batch, n, k)
    return ((U * torch.linspace(1.6, 0.6, k)) @ V.mH).to(t().dtype)


def _factorable(t, *shape):
    """The gradient of a wide matrix's LU or QR inverts its leading square."""
    *batch, m, n = shape
    k = min(m, n)
    return torch.cat([conditioned(t, *batch, m, k), t(*batch, m, n - k) / m], -1)


def hermitian(t, *shape, low=-2.0):
    Q = _basis(t, *shape)
    return ((Q * torch.linspace(low, 3, shape[-1])) @ Q.mH).to(t().dtype)


def _one_triangle(t, A, upper):
    """The other holds noise, which must not be read."""
    noise = t(*A.shape)
    return A.triu() + noise.tril(-1) if upper else A.tril() + noise.triu(1)


def square_samples(t, dtype):
    return [call(conditioned(t, *shape)) for shape in SQUARES]


def general_samples(t, dtype):
    return [call(_factorable(t, *shape)) for shape in SQUARES + RECTANGLES]


def cholesky_samples(t, dtype):
    for i, shape in enumerate((*SQUARES, (2, 3, 5, 5))):
        upper = i % 2 == 1
        yield call(_one_triangle(t, hermitian(t, *shape, low=0.5), upper), upper=upper)


def few_square_samples(t, dtype):
    return [call(conditioned(t, *shape)) for shape in (SQUARES[0], SQUARES[4])]


def few_general_samples(t, dtype):
    return [call(_factorable(t, *shape)) for shape in (SQUARES[0], *RECTANGLES[:2], (1, 45, 34))]


def few_solve_samples(t, dtype):
    yield call(conditioned(t, 3, 6, 6), t(3, 6, 2))
    yield call(conditioned(t, 5, 5), t(3, 2, 5), left=False, check_errors=True)


def cond(A, p=None):
    """In the norms that need the inverse, PyTorch's own backward pass fails."""
    if A.requires_grad and p not in (None, 2, -2, "nuc"):
        return torch.linalg.matrix_norm(A, p) * torch.linalg.matrix_norm(A.inverse(), p)
    return torch.linalg.cond(A, p)


def condition_samples(t, dtype):
    for p in (1, None, -2, "fro", "nuc", -torch.inf):
        yield call(conditioned(t, 3, 6, 6), p)
    yield call(conditioned(t, 1, 7, 4))


def unpack_samples(t, dtype):
    LU, pivots = torch.linalg.lu_factor(t(3, 7, 4))
    return [call(LU, pivots), call(LU, pivots, True, False)]


def lu_solve_samples(t, dtype):
    yield call(*torch.linalg.lu_factor(conditioned(t, 3, 6, 6)), t(3, 6, 2))
    yield call(*torch.linalg.lu_factor(conditioned(t, 35, 35)), t(2, 35, 3), adjoint=True)
    yield call(*torch.linalg.lu_factor(conditioned(t, 2, 5, 5)), t(3, 5), left=False, adjoint=True)


def _cholesky_factor(t, *shape, upper=False):
    return torch.linalg.cholesky(hermitian(t, *shape, low=0.5), upper=upper)


def cholesky_solve_samples(t, dtype):
    yield call(t(3, 6, 2), _cholesky_factor(t, 3, 6, 6))
    yield call(t(2, 35, 3), _cholesky_factor(t, 1, 35, 35, upper=True), True)


def cholesky_inverse_samples(t, dtype):
    return [
        call(_cholesky_factor(t, 3, 6, 6)),
        call(_cholesky_factor(t, 1, 35, 35, upper=True), True),
    ]


def ldl_samples(t, dtype):
    """A spectrum around 0 leaves a small diagonal, which needs swaps and 2 x 2 pivots."""
    for shape in ((3, 6, 6), (2, 70, 70), (1, 1)):
        Q, n = _basis(t, *shape), shape[-1]
        spectrum = torch.linspace(1, 2, n) * (-1) ** torch.arange(n)
        for is_hermitian in (True, False):
            A = (Q * spectrum) @ (Q.mH if is_hermitian else Q.mT)
            yield call(_one_triangle(t, A.to(dtype), False), hermitian=is_hermitian)


def ldl_solve_samples(t, dtype):
    for sample in ldl_samples(t, dtype):
        LD, pivots = torch.linalg.ldl_factor(*sample.args, **sample.kwargs)
        yield call(LD, pivots, t(*LD.shape[:-1], 3), **sample.kwargs)


def eigh_samples(t, dtype):
    for i, shape in enumerate(SQUARES):
        yield call(_one_triangle(t, hermitian(t, *shape), i % 2), "LU"[i % 2])


def eigvalsh_samples(t, dtype):
    return [call(_one_triangle(t, hermitian(t, 3, 6, 6), x == "U"), x) for x in "LU"]


def eig_samples(t, dtype):
    """Near a normal matrix with separate eigenvalues, among them real ones and conjugate pairs."""
    for shape in ((3, 6, 6), (1, 1), (1, 33, 33)):
        n, Q = shape[-1], _basis(t, *shape)
        blocks = torch.diag(torch.linspace(-2, 3, n)) + _wide(t, *shape).triu(2) / (4 * n)
        for k in range(0, n - 2, 3):
            blocks[..., k, k + 1], blocks[..., k + 1, k] = 1, -1
        yield call((Q @ blocks @ Q.mH).to(dtype))


def qr_samples(t, dtype):
    yield from general_samples(t, dtype)
    for mode in ("complete", "r"):
        for shape in ((3, 7, 4), (3, 4, 7), (40, 9), (2, 3, 0)):
            yield call(_factorable(t, *shape), mode)


def reflector_samples(t, dtype):
    for shape, k in (((3, 7, 5), 4), ((40, 33), 33), ((2, 9, 9), 9), ((6, 4), 2)):
        a, tau = torch.geqrf(t(*shape))
        yield call(a, tau[..., :k])


def ormqr_samples(t, dtype):
    for *batch, m, n in ((3, 7, 5), (40, 33), (4, 6)):
        a, tau = torch.geqrf(t(*batch, m, n))
        for left in (True, False):
            other = t(*batch, m, 3) if left else t(*batch, 3, m)
            yield from (call(a, tau, other, left, transpose) for transpose in (True, False))


def svd(A, full_matrices=True, *, driver=None):
    return torch.linalg.svd(A, full_matrices)  # it takes no driver on the CPU


def svd_samples(t, dtype):
    for shape in (*RECTANGLES, (3, 6, 6)):
        yield from (call(conditioned(t, *shape), full) for full in (False, True))
    for shape, full in (((2, 7, 4), False), ((4, 7), True), ((4, 7), False)):
        yield call(conditioned(t, *shape), full, driver="gesvd")


def spectrum_samples(t, dtype):
    return [call(conditioned(t, *shape)) for shape in (*RECTANGLES[:2], (1, 45, 34))]


def svd_lowrank(a, q):
    U, S, Vh = torch.linalg.svd(a, full_matrices=False)
    return U[..., :q], S[..., :q], Vh[..., :q, :]


def lowrank_samples(t, dtype):
    for shape, q in (((3, 7, 5), 2), ((34, 45), 6), ((2, 4, 4), 4), ((4, 5), 0)):
        yield call(conditioned(t, *shape), q)


def triangular_samples(t, dtype):
    shapes = [((3,), (3,), 6, 4), ((), (), 40, 3), ((2, 1), (3,), 5, 5), ((), (4,), 35, 1)]
    for batch, others, n, k in (*shapes, ((2,), (2,), 70, 9), ((9,), (9,), 19, 40)):
        for i in range(4):
            upper, left = i < 2, i % 2 == 0
            A = t(*batch, n, n) / n + torch.eye(n, dtype=dtype)
            B = t(*others, n, k) if left else t(*others, k, n)
            A, B = A.mT if i in (1, 2) else A, B.mT.contiguous().mT if n % 2 else B
            yield call(A, B, upper=upper, left=left, unitriangular=(i + n) % 3 == 1)


def solve_samples(t, dtype):
    for *batch, n, _ in SQUARES:
        yield call(conditioned(t, *batch, n, n), t(*batch, n, 2))
    yield call(conditioned(t, 2, 1, 5, 5), t(3, 4, 5), left=False)
    yield call(conditioned(t, 40, 40), t(3, 40), left=False)
    yield call(conditioned(t, 5, 5), t(3, 5, 2))
    yield call(conditioned(t, 3, 5, 5), t(5))
    yield call(conditioned(t, 5, 5, 5), t(5, 5))


def lstsq_samples(t, dtype):
    for driver in ("gels", "gelsd"):
        for *batch, m, n in RECTANGLES[:4]:
            yield call(conditioned(t, *batch, m, n), t(*batch, m, 2), driver=driver)
        yield call(conditioned(t, 3, 7, 4), t(3, 7), driver=driver)
        yield call(conditioned(t, 1, 7, 4), t(3, 7, 2), driver=driver)


def threshold_samples(t, dtype):
    yield call(conditioned(t, 3, 7, 4))
    yield call(conditioned(t, 34, 45))
    yield call(conditioned(t, 3, 5, 8, rank=3), 1e-3)
    yield call(conditioned(t, 3, 8, 5, rank=2), atol=1e-3)
    yield call(conditioned(t, 2, 6, 6), rtol=torch.tensor([0.1, 0.7]), atol=torch.tensor(0.7))
    yield call(hermitian(t, 2, 6, 6), hermitian=True, atol=1e-3)


def exponential_samples(t, dtype):
    """The first needs another number of squarings for each matrix."""
    yield call(t(4, 5, 5) * torch.tensor([1, 0.01, 2, 0.5], dtype=dtype).view(4, 1, 1))
    yield from (call(x) for x in (t(40, 40) / 2, t(3, 1, 1), t(2, 3, 3) / 50, t(2, 0, 0)))


def _phases(vectors):
    """Of each column's largest element, with ties broken by position."""
    if not vectors.numel():
        return vectors.new_ones(*vectors.shape[:-2], 1, vectors.shape[-1])
    sizes = vectors.abs() * torch.linspace(1, 1.1, vectors.shape[-2]).unsqueeze(-1)
    return vectors.gather(-2, sizes.argmax(-2, keepdim=True)).sgn()


def canonical_lu(outputs, arguments):
    """Libraries measure complex pivots in different norms, so only real ones are unique."""
    P, L, U = torch.lu_unpack(*outputs[:2])
    return [P @ L @ U, *(outputs[2:] if L.is_complex() else outputs)]


def canonical_factors(outputs, arguments):
    P, L, U = outputs
    return [P.detach() @ L @ U, *(() if L.is_complex() else (P.detach(), L, U))]


def canonical_qr(outputs, arguments):
    (Q, R), k = outputs, min(arguments["A"].shape[-2:])
    signs = R.diagonal(0, -2, -1).real.detach().sign()
    unique = [R[..., :k, :] * signs.unsqueeze(-1), R.tril(-1).detach()]
    if arguments.get("mode") == "r":
        return [x.detach() for x in (*unique, Q)]
    unique += [Q[..., :k] * signs.unsqueeze(-2), Q @ R, Q.mH @ Q]
    return [x.detach() for x in unique] if Q.shape[-1] > k else unique


def canonical_reflectors(outputs, arguments):
    (a, tau), k = outputs, outputs[1].shape[-1]
    factors = torch.linalg.householder_product(a[..., :k], tau), a[..., :k, :].triu()
    return canonical_qr(factors, {"A": a})


def canonical_svd(outputs, arguments):
    U, S, Vh = outputs
    u, vh = U[..., : S.shape[-1]], Vh[..., : S.shape[-1], :]
    phases, product = _phases(u), (u * S.unsqueeze(-2)) @ vh
    return [u / phases, S, vh * phases.mT, product, (U.mH @ U).detach(), (Vh @ Vh.mH).detach()]


def _eigenvalue_order(w):
    return (w.real + 0.37 * w.imag).argsort(-1)


def canonical_eigenvalues(outputs, arguments):
    return [outputs[0].gather(-1, _eigenvalue_order(outputs[0]))]


def canonical_eigen(outputs, arguments):
    w, V = outputs
    product = torch.linalg.solve(V, V * w.unsqueeze(-2), left=False) if V.numel() else V
    if w.is_complex():
        order = _eigenvalue_order(w)
        w, V = w.gather(-1, order), V.gather(-1, order.unsqueeze(-2).expand_as(V))
    return [w, V / _phases(V), product]
