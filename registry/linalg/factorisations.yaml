version: 1
family: linalg
defaults:
  dtypes: [float32, float64, complex]
  skus: [{backend: [numpy, cusolver], planner: plan}]
  tolerances:
    - &in_norm {ulps_of_largest: 32, reason: "a factorisation is stable in norm, not element by element"}
  batch: {axes: "A input other: ... _ _; tau: ... _", broadcasts: true}
ops:
  linalg_cholesky:
    signature: "A: Tensor, *, upper: bool = False"
    doc: >
      The lower triangular L with L @ L.mH = A, or its adjoint. Only that triangle of A is read.
      A matrix that is not positive-definite raises LinAlgError, which names the failing minor.
    outputs: [L]
    synchronizes: true
    module: linalg.cholesky
    gradient: gradient
    autocast: {cpu: float32}
    reference: torch.linalg.cholesky
    sampler: references.linalg.cholesky_samples

  linalg_cholesky_ex:
    signature: "A: Tensor, *, upper: bool = False, check_errors: bool = False"
    doc: >
      linalg_cholesky, with the order of each matrix's first failing minor, or 0, in `info`. It waits
      for the device, and raises, only if `check_errors` is set.
    outputs: [L, info]
    module: linalg.cholesky
    infer: infer_with_info
    gradient: gradient
    autocast: {cpu: float32}
    reference: torch.linalg.cholesky_ex
    samples: ["torch.eye(4, dtype=dtype) * 4 + t(3, 4, 4).tril(-1) / 4"]

  linalg_lu_factor:
    signature: "A: Tensor, *, pivot: bool = True"
    doc: >
      L and U of A = P @ L @ U in one matrix, and the rows that were swapped, counted from 1.
      A zero pivot raises LinAlgError.
    outputs: [LU, pivots]
    synchronizes: true
    module: linalg.lu
    gradient: gradient
    reference: torch.linalg.lu_factor
    departures: &unpivoted ["pivot=False works on the CPU too."]
    sampler: references.linalg.general_samples
    canonical: references.linalg.canonical_lu
    tolerances: &eliminated
      - *in_norm
      - {gradient_only: true, ulps_of_largest: 512, reason: "it inverts L and U, which are worse conditioned than A"}

  linalg_lu_factor_ex:
    signature: "A: Tensor, *, pivot: bool = True, check_errors: bool = False"
    doc: >
      linalg_lu_factor, with the position of each matrix's first zero pivot, or 0, in `info`. It waits
      for the device, and raises, only if `check_errors` is set.
    outputs: [LU, pivots, info]
    module: linalg.lu
    infer: "linalg.primitives:infer_getrf"
    gradient: gradient
    reference: torch.linalg.lu_factor_ex
    departures: *unpivoted
    sampler: references.linalg.few_general_samples
    canonical: references.linalg.canonical_lu
    tolerances: *eliminated

  linalg_lu:
    signature: "A: Tensor, *, pivot: bool = True"
    doc: >
      A = P @ L @ U, with P a permutation, L unit lower triangular and U upper triangular. Without
      `pivot`, P is empty. A singular matrix raises nothing.
    outputs: [P, L, U]
    saved: [pivots]
    module: linalg.lu
    infer: infer_factors
    skus: [{backend: [numpy, cusolver], planner: plan_factors}]
    gradient: factors_gradient
    constants: [P]
    reference: torch.linalg.lu
    departures: *unpivoted
    sampler: references.linalg.few_general_samples
    canonical: references.linalg.canonical_factors
    tolerances: *eliminated

  lu_unpack:
    signature: >
      LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
    doc: The P, L and U of what linalg_lu_factor gives. Those that are not asked for are empty.
    outputs: [P, L, U]
    module: linalg.lu
    infer: infer_unpacked
    skus: [{backend: [numpy, kernel], planner: plan_unpacked, strided_outputs: true, bit_stable: true}]
    gradient: unpacked_gradient
    constants: [P]
    batch: "LU_data: ... _ _; LU_pivots: ... _"
    reference: torch.lu_unpack
    sampler: references.linalg.unpack_samples
    tolerances: []

  linalg_ldl_factor:
    signature: "A: Tensor, *, hermitian: bool = False"
    doc: >
      The Bunch-Kaufman factors L and D of a symmetric or Hermitian matrix, and their pivots, as
      LAPACK's sytrf stores them. Only the lower triangle is read. A singular D raises LinAlgError.
    outputs: [LD, pivots]
    synchronizes: true
    module: linalg.ldl
    skus: &indefinite [{backend: [numpy, kernel], planner: plan}]
    reference: torch.linalg.ldl_factor
    sampler: references.linalg.ldl_samples

  linalg_ldl_factor_ex:
    signature: "A: Tensor, *, hermitian: bool = False, check_errors: bool = False"
    doc: >
      linalg_ldl_factor, with the position of each matrix's first zero in D, or 0, in `info`. It waits
      for the device, and raises, only if `check_errors` is set.
    outputs: [LD, pivots, info]
    module: linalg.ldl
    infer: "linalg.primitives:infer_sytrf"
    skus: *indefinite
    reference: torch.linalg.ldl_factor_ex
    sampler: references.linalg.ldl_samples

  geqrf:
    signature: "input: Tensor"
    doc: A QR factorisation as R with the Householder vectors below it, and their scales.
    outputs: [a, tau]
    module: linalg.primitives
    infer: infer_geqrf
    skus:
      - {backend: numpy, function: geqrf, in_place: input}
      - {backend: kernel, planner: "linalg.small:geqrf"}
      - {backend: cusolver, planner: "linalg.routines:geqrf", in_place: input}
    autocast: {cpu: float32}
    reference: torch.geqrf
    sampler: references.linalg.general_samples
    canonical: references.linalg.canonical_reflectors

  linalg_householder_product:
    signature: "A: Tensor, tau: Tensor"
    doc: The first columns of the product of the reflectors that geqrf gives.
    module: linalg.householder
    infer: infer_product
    composite: product
    skus:
      - {backend: kernel, planner: "linalg.small:orgqr"}
      - {backend: cusolver, planner: "linalg.routines:orgqr", in_place: A}
      - {backend: composite, planner: plan_compact, in_place: A}
    gradient: composite
    autocast: {cpu: float32}
    reference: torch.linalg.householder_product
    sampler: references.linalg.reflector_samples

  ormqr:
    signature: "input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False"
    doc: Q @ other or other @ Q, for the Q that geqrf's reflectors make, or for its adjoint.
    module: linalg.householder
    infer: infer_applied
    composite: applied
    skus:
      - {backend: kernel, planner: "linalg.small:ormqr"}
      - {backend: cusolver, planner: "linalg.routines:ormqr"}
      - {backend: composite, planner: plan_compact}
    gradient: composite
    autocast: {cpu: float32}
    reference: torch.ormqr
    sampler: references.linalg.ormqr_samples

  linalg_qr:
    signature: "A: Tensor, mode: str = 'reduced'"
    doc: >
      A = Q @ R, with orthonormal columns in Q and R upper triangular. 'complete' makes Q square,
      and 'r' leaves it empty. The gradient needs full rank and, for a tall A, mode 'reduced'.
    outputs: [Q, R]
    module: linalg.qr
    gradient: gradient
    autocast: {cpu: float32}
    reference: torch.linalg.qr
    sampler: references.linalg.qr_samples
    canonical: references.linalg.canonical_qr

  linalg_svd:
    signature: "A: Tensor, full_matrices: bool = True, *, driver: str = None"
    doc: >
      A = U @ diag(S) @ Vh, with S falling. A GPU uses Jacobi's method, and QR iteration where that
      stalls or for driver='gesvd'. A NaN or an infinity raises LinAlgError.
    outputs: [U, S, Vh]
    synchronizes: true
    module: linalg.svd
    gradient: gradient
    autocast: {cpu: float32}
    reference: references.linalg.svd
    opinfo: linalg.svd
    departures:
      - &drivers Every driver is accepted on the CPU, and 'gesvda' is served by the exact 'gesvdj'.
      - &phase A gradient that depends on the phase of a complex vector is not detected.
    sampler: references.linalg.svd_samples
    canonical: references.linalg.canonical_svd
    tolerances: &vectors
      - {ulps_of_largest: 256, reason: "a vector's error is the matrix's over the gap to the next value"}
      - {gradient_only: true, ulps_of_largest: 2048, reason: "the gradient divides by that gap again"}

  svd_lowrank:
    signature: "a: Tensor, q: int"
    doc: The q leading singular triplets, as linalg_svd gives them. They are exact, not sampled.
    outputs: [U, S, Vh]
    synchronizes: true
    composite: "linalg.svd:truncated"
    skus: []
    gradient: composite
    batch: []
    reference: references.linalg.svd_lowrank
    sampler: references.linalg.lowrank_samples
    canonical: references.linalg.canonical_svd
    tolerances: *vectors

  linalg_eigh:
    signature: "A: Tensor, UPLO: str = 'L'"
    doc: >
      The rising eigenvalues and the eigenvectors of a Hermitian matrix, of which one triangle is
      read. A NaN or an infinity there raises LinAlgError.
    outputs: [eigenvalues, eigenvectors]
    synchronizes: true
    module: linalg.eigen
    infer: infer_hermitian
    skus: [{backend: [numpy, cusolver], planner: plan_hermitian}]
    gradient: hermitian_gradient
    autocast: {cpu: float32}
    reference: torch.linalg.eigh
    departures: [*phase]
    sampler: references.linalg.eigh_samples
    canonical: references.linalg.canonical_eigen
    tolerances: *vectors

  linalg_eig:
    signature: "A: Tensor"
    doc: >
      The complex eigenvalues, in no set order, and right eigenvectors of unit length. A NaN or an
      infinity raises LinAlgError.
    outputs: [eigenvalues, eigenvectors]
    synchronizes: true
    module: linalg.eigen
    gradient: gradient
    autocast: {cpu: float32}
    reference: torch.linalg.eig
    departures: [*phase]
    sampler: references.linalg.eig_samples
    canonical: references.linalg.canonical_eigen
    tolerances: *vectors

  linalg_svdvals:
    signature: "A: Tensor, *, driver: str = None"
    doc: The singular values of linalg_svd. The vectors are computed only if a gradient is wanted.
    saved: [U, Vh]
    synchronizes: true
    module: linalg.svd
    infer: infer_values
    skus: [{backend: [numpy, cusolver], planner: plan_values}]
    gradient: values_gradient
    saved_gradient: vectors_gradient
    autocast: {cpu: float32}
    reference: torch.linalg.svdvals
    departures: [*drivers]
    sampler: references.linalg.spectrum_samples
    tolerances: *vectors

  linalg_eigvalsh:
    signature: "A: Tensor, UPLO: str = 'L'"
    doc: The eigenvalues of linalg_eigh. The vectors are computed only if a gradient is wanted.
    outputs: [eigenvalues]
    saved: [eigenvectors]
    synchronizes: true
    module: linalg.eigen
    infer: infer_hermitian
    skus: [{backend: [numpy, cusolver], planner: plan_hermitian}]
    gradient: hermitian_values_gradient
    saved_gradient: hermitian_vectors_gradient
    autocast: {cpu: float32}
    reference: torch.linalg.eigvalsh
    sampler: references.linalg.eigvalsh_samples
    tolerances: *vectors

  linalg_eigvals:
    signature: "A: Tensor"
    doc: The eigenvalues of linalg_eig. The vectors are computed only if a gradient is wanted.
    outputs: [eigenvalues]
    saved: [eigenvectors]
    synchronizes: true
    module: linalg.eigen
    gradient: values_gradient
    saved_gradient: vectors_gradient
    autocast: {cpu: float32}
    reference: torch.linalg.eigvals
    sampler: references.linalg.eig_samples
    canonical: references.linalg.canonical_eigenvalues
    tolerances: *vectors
