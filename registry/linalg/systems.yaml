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

  linalg_inv:
    signature: "A: Tensor"
    doc: The inverse. A singular matrix raises LinAlgError.
    synchronizes: true
    module: linalg.solve
    infer: infer_inverse
    skus: [{backend: [numpy, cusolver], planner: plan_inverse}]
    gradient: inverse_gradient
    autocast: {cpu: float32}
    reference: torch.linalg.inv
    sampler: references.linalg.square_samples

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
