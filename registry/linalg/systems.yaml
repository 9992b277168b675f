version: 1
family: linalg
defaults:
  dtypes: [float32, float64, complex]
  skus: [{backend: [numpy, cusolver], planner: plan}]
  tolerances:
    - {ulps_of_largest: 64, reason: "the error is bounded in norm, by the condition number times eps"}
  batch: {axes: "A B: ... _ _; rcond tol atol rtol: ...", broadcasts: true}
ops:
  linalg_solve_triangular:
    signature: "A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False"
    doc: >
      X with A @ X = B, or X @ A = B, reading one triangle of A. A zero on its diagonal gives
      infinities or NaNs.
    module: linalg.solve
    infer: infer_triangular
    skus:
      - {backend: numpy, function: "linalg.primitives:trsm", in_place: B}
      - {backend: kernel, planner: "linalg.small:trsm", in_place: B}
      - {backend: cublas, planner: "linalg.routines:trsm", in_place: B}
    gradient: triangular_gradient
    reference: torch.linalg.solve_triangular
    sampler: references.linalg.triangular_samples

  linalg_solve:
    signature: "A: Tensor, B: Tensor, *, left: bool = True"
    doc: >
      X with A @ X = B, or X @ A = B. B holds vectors if it is 1-d or has the shape A.shape[:-1].
      A singular matrix raises LinAlgError.
    outputs: [result]
    saved: [LU, pivots]
    synchronizes: true
    module: linalg.solve
    gradient: gradient
    constants: [LU]
    batch:
      - when: B.ndim in (1, A.ndim)
        axes: "A: ... _ _; B: ... _ k?"
        broadcasts: true
        totals: {LU: same, pivots: same}
      - {when: "B.shape == A.shape[:-1]", axes: "A: ... _ _; B: ... _"}
    autocast: {cpu: float32}
    reference: torch.linalg.solve
    sampler: references.linalg.solve_samples

  linalg_solve_ex:
    signature: "A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False"
    doc: >
      linalg_solve, with the `info` of linalg_lu_factor_ex. It waits for the device, and raises, only
      if `check_errors` is set.
    outputs: [result, info]
    saved: [LU, pivots]
    module: linalg.solve
    infer: infer_with_info
    gradient: gradient
    constants: [LU]
    batch:
      - when: B.ndim in (1, A.ndim)
        axes: "A: ... _ _; B: ... _ k?"
        broadcasts: true
        totals: {info: same, LU: same, pivots: same}
      - {when: "B.shape == A.shape[:-1]", axes: "A: ... _ _; B: ... _"}
    reference: torch.linalg.solve_ex
    sampler: references.linalg.few_solve_samples

  linalg_lu_solve:
    signature: "LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False"
    doc: linalg_solve for A, or for A.mH, from what linalg_lu_factor gives. A zero pivot gives infinities or NaNs.
    module: linalg.solve
    infer: infer_from_lu
    skus: [{backend: [numpy, cublas], planner: plan_from_lu}]
    gradient: from_lu_gradient
    batch: {axes: "LU B: ... _ _; pivots: ... _", broadcasts: true}
    reference: torch.linalg.lu_solve
    sampler: references.linalg.lu_solve_samples

  linalg_ldl_solve:
    signature: "LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False"
    doc: X with A @ X = B, from what linalg_ldl_factor gives.
    module: linalg.ldl
    infer: infer_solution
    skus: [{backend: [numpy, kernel], planner: plan_solution}]
    batch: {axes: "LD B: ... _ _; pivots: ... _", broadcasts: true}
    reference: torch.linalg.ldl_solve
    sampler: references.linalg.ldl_solve_samples

  cholesky_solve:
    signature: "input: Tensor, input2: Tensor, upper: bool = False"
    doc: X with A @ X = input, where `input2` is the Cholesky factor of A. One triangle of it is read.
    module: linalg.cholesky
    infer: infer_solution
    skus: [{backend: [numpy, cublas], planner: plan_solution}]
    gradient: solution_gradient
    batch: {axes: "input input2: ... _ _", broadcasts: true}
    autocast: {cpu: float32}
    reference: torch.cholesky_solve
    sampler: references.linalg.cholesky_solve_samples

  cholesky_inverse:
    signature: "L: Tensor, upper: bool = False"
    doc: >
      The inverse of the matrix whose Cholesky factor is L. One triangle of it is read, and a zero on
      its diagonal raises LinAlgError.
    synchronizes: true
    module: linalg.cholesky
    infer: infer_inverse
    skus: [{backend: [numpy, cublas], planner: plan_inverse}]
    gradient: inverse_gradient
    batch: "... _ _"
    autocast: {cpu: float32}
    reference: torch.cholesky_inverse
    sampler: references.linalg.cholesky_inverse_samples

  linalg_tensorsolve:
    signature: "A: Tensor, B: Tensor, dims: ints = None"
    doc: X with tensordot(A, X, X.ndim) = B, once the axes `dims` of A are moved to its end.
    synchronizes: true
    composite: "linalg.tensors:solution"
    skus: []
    gradient: composite
    batch: []
    autocast: {cpu: float32}
    reference: torch.linalg.tensorsolve
    samples: ["(torch.eye(6, dtype=dtype) + t(6, 6) / 8).view(2, 3, 6), t(2, 3)"]

  linalg_tensorinv:
    signature: "A: Tensor, ind: int = 2"
    doc: The inverse under tensordot over `ind` axes. The first `ind` axes of A are its rows.
    synchronizes: true
    composite: "linalg.tensors:inverse"
    skus: []
    gradient: composite
    batch: []
    autocast: {cpu: float32}
    reference: torch.linalg.tensorinv
    samples: ["(torch.eye(6, dtype=dtype) + t(6, 6) / 8).view(2, 3, 6)"]

  linalg_inv:
    signature: "A: Tensor"
    doc: The inverse. A singular matrix raises LinAlgError.
    outputs: [inverse]
    synchronizes: true
    module: linalg.solve
    infer: infer_inverse
    skus: [{backend: [numpy, cusolver], planner: plan_inverse}]
    gradient: inverse_gradient
    autocast: {cpu: float32}
    reference: torch.linalg.inv
    sampler: references.linalg.square_samples

  linalg_inv_ex:
    signature: "A: Tensor, *, check_errors: bool = False"
    doc: >
      linalg_inv, with the `info` of linalg_lu_factor_ex. It waits for the device, and raises, only if
      `check_errors` is set.
    outputs: [inverse, info]
    module: linalg.solve
    infer: infer_inverse_with_info
    skus: [{backend: [numpy, cusolver], planner: plan_inverse}]
    gradient: inverse_gradient
    autocast: {cpu: float32}
    reference: torch.linalg.inv_ex
    sampler: references.linalg.few_square_samples

  linalg_lstsq:
    signature: "A: Tensor, B: Tensor, rcond: float = None, *, driver: str = None"
    doc: >
      The shortest X that minimises the norm of A @ X - B. 'gels' uses QR and needs full rank. The
      other drivers use the SVD, drop singular values up to rcond times the greatest, and give the
      rank; 'gelsd' and 'gelss' give those values too. Squared residuals are given for a tall A,
      except by 'gelsy'. A result that is not given is empty.
    outputs: [solution, residuals, rank, singular_values]
    synchronizes: true
    module: linalg.least_squares
    gradient: gradient
    batch:
      - {when: B.ndim == A.ndim, axes: "A B: ... _ _"}
      - {when: "B.shape == A.shape[:-1]", axes: "A: ... _ _; B: ... _"}
    autocast: {cpu: float32}
    reference: torch.linalg.lstsq
    departures:
      - Every driver works on every device. The default is 'gels', or 'gelsy' if rcond is given.
      - Residuals are given whatever the rank, so that their shape does not depend on the data.
    sampler: references.linalg.lstsq_samples

  linalg_pinv:
    signature: >
      A: Tensor, rcond: Operand = None, hermitian: bool = False, *, atol: Operand = None,
      rtol: Operand = None
    doc: >
      The pseudoinverse. Singular values up to max(atol, rtol times the greatest) count as zero.
      rtol, of which rcond is an older name, is eps times the longer side unless atol is positive.
    synchronizes: true
    module: linalg.pseudoinverse
    gradient: gradient
    constants: [rcond, atol, rtol]
    reference: torch.linalg.pinv
    # One OpInfo gives the two factors of a singular matrix.
    opinfo_call: "*([args[0] @ args[1].mT, 1e-4] if len(args) > 1 else args), **kwargs"
    sampler: references.linalg.threshold_samples

  linalg_matrix_rank:
    signature: >
      A: Tensor, tol: Operand = None, hermitian: bool = False, *, atol: Operand = None,
      rtol: Operand = None
    doc: >
      How many singular values exceed max(atol, rtol times the greatest). rtol is eps times the
      longer side unless atol is positive. tol is an older name for atol, with rtol 0.
    synchronizes: true
    module: linalg.pseudoinverse
    infer: infer_rank
    skus: [{backend: [numpy, cusolver], planner: plan_rank}]
    autocast: {cpu: float32}
    reference: torch.linalg.matrix_rank
    sampler: references.linalg.threshold_samples
    tolerances: []
