# The internal ops that the public ones are built on. A `status` is LAPACK's `info`, for each matrix.
version: 1
family: linalg
defaults:
  dtypes: [float32, float64, complex]
  module: linalg.primitives
ops:
  potrf:
    signature: "A: Tensor"
    doc: The Cholesky factor of the lower triangle. What lies above its diagonal is undefined.
    serves: [linalg_cholesky]
    outputs: [factor, status]
    infer: infer_potrf
    skus:
      - {backend: numpy, function: potrf}
      - {backend: kernel, planner: "linalg.small:potrf"}
      - {backend: cusolver, planner: "linalg.routines:potrf"}

  getrf:
    signature: "A: Tensor, pivot: bool = True"
    doc: The LU factorisation, which goes on past a zero pivot.
    serves: [linalg_lu_factor, linalg_solve, linalg_inv, linalg_det, linalg_slogdet]
    outputs: [LU, pivots, status]
    infer: infer_getrf
    skus:
      - {backend: numpy, function: getrf}
      - {backend: kernel, planner: "linalg.small:getrf"}
      - {backend: cusolver, planner: "linalg.routines:getrf"}

  sytrf:
    signature: "A: Tensor, hermitian: bool"
    doc: The LDL factorisation of the lower triangle. What lies above its diagonal is undefined.
    serves: [linalg_ldl_factor, linalg_ldl_factor_ex]
    outputs: [LD, pivots, status]
    infer: infer_sytrf
    skus:
      - {backend: numpy, function: sytrf}
      - {backend: kernel, planner: "linalg.ldl:sytrf"}

  gesvd:
    signature: "A: Tensor, vectors: str, jacobi: bool"
    doc: The SVD of finite matrices that are not wide.
    serves: [linalg_svd, linalg_matrix_rank]
    outputs: [U, S, Vh, status]
    infer: infer_gesvd
    skus:
      - {backend: numpy, function: gesvd}
      - {backend: cusolver, planner: "linalg.routines:gesvd"}

  heevd:
    signature: "A: Tensor, vectors: bool"
    doc: Eigenpairs from a finite lower triangle. Without `vectors`, V is undefined.
    serves: [linalg_eigh, linalg_matrix_rank]
    outputs: [w, V, status]
    infer: infer_heevd
    skus:
      - {backend: numpy, function: heevd, in_place: A}
      - {backend: cusolver, planner: "linalg.routines:heevd", in_place: A}

  geev:
    signature: "A: Tensor, vectors: bool"
    doc: >
      Eigenpairs of finite matrices. V has A's dtype, with conjugate pairs packed as in LAPACK, and is
      empty without `vectors`.
    serves: [linalg_eig, linalg_eigvals]
    outputs: [w, V, status]
    infer: infer_geev
    skus:
      - {backend: numpy, function: geev}
      - {backend: cusolver, planner: "linalg.routines:geev"}

  square_repeatedly:
    signature: "A: Tensor, times: Tensor"
    doc: Each matrix to the power 2^times.
    serves: [linalg_matrix_exp]
    synchronizes: true
    infer: infer_squared
    skus:
      - {backend: numpy, function: square_repeatedly}
      - {backend: cublas, planner: "linalg.routines:square_repeatedly"}

  swap_rows:
    signature: "input: Tensor, pivots: Tensor, undo: bool = False, checked: bool = False"
    doc: >
      P^T input for the P of an LU factorisation; with `undo`, P input. The pivots that a caller gives
      are `checked`.
    serves: [linalg_lu_factor, linalg_solve]
    module: linalg.pivots
    infer: infer_swapped
    skus: [{backend: [numpy, kernel], planner: plan_swapped, strided_outputs: true, bit_stable: true}]
    gradient: swapped_gradient
    batch: "A input LU: ... _ _; pivots: ... _"

  solve_factored:
    signature: "A: Tensor, LU: Tensor, pivots: Tensor, B: Tensor, left: bool = True"
    doc: linalg_solve from the factors of A, which is itself passed only to receive the gradient.
    serves: [linalg_solve, linalg_slogdet]
    module: linalg.solve
    infer: infer_factored
    skus: [{backend: [numpy, cublas], planner: plan_factored}]
    gradient: factored_gradient
    constants: [LU]
    batch: {axes: "A LU B: ... _ _; pivots: ... _", broadcasts: true}

  adjugate:
    signature: "A: Tensor, LU: Tensor, pivots: Tensor"
    doc: det(A) times the inverse, from the factors of A, which may be singular.
    serves: [linalg_det]
    module: linalg.determinant
    infer: "linalg.solve:infer_inverse"
    skus: [{backend: [numpy, cublas], planner: plan_adjugate}]
    composite: second_order.products:adjugate
    gradient: composite
    constants: [LU]
    batch: "A input LU: ... _ _; pivots: ... _"
