version: 1
family: ssm
defaults:
  dtypes: [floats]
ops:
  causal_conv1d:
    signature: >
      x: Tensor, weight: Tensor, bias: Tensor = None, activation: str = None, *,
      initial_state: Tensor = None, return_state: bool = False, cu_seqlens: Tensor = None,
      state_pool: Tensor = None, state_indices: Tensor = None
    doc: >
      A depthwise convolution of x [batch, channels, length] with weight [channels, width], in which
      a step sees itself and those before it; then SiLU, if `activation` is "silu". The state
      [batch, channels, width - 1] is the latest inputs, and is zeros by default. With it, a length
      of 1 is one step of decoding. Either of the last two axes of x may be the dense one.

      With `cu_seqlens` [sequences + 1], the batch is one row of packed sequences, and states are
      [sequences, ...]. Tokens in no sequence give zeros. With `state_pool` [slots, ...], sequence i
      starts from slot state_indices[i], and leaves its last state there. Slots must differ; -1
      starts from zeros and writes nothing.
    outputs: [output, state]
    saved: [entering]
    <<: &pooled
      mutates: [state_pool]
      stateful_if: state_pool
      no_gradient: [state_pool]
      kept_for: {state_pool: [], state_indices: []}
      batch:
        axes: &rows "x u delta dt B C z initial_state grad grad_state checkpoints: n *"
        when: cu_seqlens is None and state_pool is None
    stored: [x]
    module: ssm.convolution
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    reference: references.ssm.causal_conv1d
    samples:
      - t(2, 6, 24), t(6, 4), t(6), "silu"
      - t(2, 21, 8).mT, t(8, 3), initial_state=t(2, 8, 2), return_state=True
      - t(3, 8, 1), t(8, 4), t(8), "silu", initial_state=t(3, 8, 3), return_state=True
      - t(1, 3, 7), t(3, 1), return_state=True
      - t(2, 3, 2), t(3, 5), initial_state=t(2, 3, 4)
      - >
        t(1, 80, 4).mT, t(4, 4), t(4), "silu", initial_state=t(4, 4, 3), return_state=True,
        cu_seqlens=torch.tensor([1, 3, 3, 70, 77])
      - t(3, 8, 1), t(8, 4), t(8), "silu", state_pool=t(4, 3, 8).mT, state_indices=torch.tensor([3, -1, 0])
      - >
        t(1, 3, 9), t(3, 3), cu_seqlens=torch.tensor([0, 1, 1, 9]).int(), state_pool=t(4, 3, 2),
        state_indices=torch.tensor([2, 1, -1]).int()

  causal_conv1d_backward:
    signature: >
      grad: Tensor, grad_state: Tensor | None, x: Tensor, weight: Tensor, bias: Tensor | None,
      initial_state: Tensor | None, activation: str | None, cu_seqlens: Tensor = None
    batch: &unpacked {axes: *rows, when: cu_seqlens is None, totals: sum}
    doc: The gradients of causal_conv1d.
    serves: [causal_conv1d]
    outputs: [d_x, d_weight, d_bias, d_initial_state]
    module: ssm.convolution
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_backward}]

  selective_scan:
    signature: >
      u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor = None, z: Tensor = None,
      delta_bias: Tensor = None, delta_softplus: bool = False, return_last_state: bool = False, *,
      initial_state: Tensor = None, cu_seqlens: Tensor = None, state_pool: Tensor = None,
      state_indices: Tensor = None
    doc: >
      The scan of Mamba-1: h = exp(dt * A) * h + dt * B * u, y = (C . h + D * u) * silu(z), where
      dt = delta + delta_bias, through a softplus on request. u, delta and z are
      [batch, channels, length], A is [channels, states], and B and C are
      [batch, states, length] or [batch, groups, states, length]. The state is
      [batch, channels, states], in float32 or wider. With it, a length of 1 is one step of decoding.
      Packed sequences and a pool of states are as in causal_conv1d.
    outputs: [output, state]
    saved: [checkpoints, entering]
    <<: *pooled
    stored: [u, delta, A, B, delta_bias]
    module: ssm.selective
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    reference: references.ssm.selective_scan
    sampler: references.ssm.selective_samples
    tolerances:
      - &long_sums
        dtypes: [float32]
        ulps_of_largest: 16
        reason: results are sums of products along the whole sequence, and some cancel to near zero

  selective_scan_backward:
    signature: >
      grad: Tensor, grad_state: Tensor | None, checkpoints: Tensor, u: Tensor, delta: Tensor,
      A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None,
      delta_bias: Tensor | None, initial_state: Tensor | None, delta_softplus: bool,
      cu_seqlens: Tensor = None
    batch: *unpacked
    doc: The gradients of selective_scan.
    serves: [selective_scan]
    outputs: [d_u, d_delta, d_A, d_B, d_C, d_D, d_z, d_delta_bias, d_initial_state]
    module: ssm.selective
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_backward}]

  ssd_chunk_scan:
    signature: >
      x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor = None,
      dt_bias: Tensor = None, dt_softplus: bool = False, dt_limit: floats = None, *,
      initial_state: Tensor = None, return_state: bool = False, cu_seqlens: Tensor = None,
      state_pool: Tensor = None, state_indices: Tensor = None
    doc: >
      The scan of Mamba-2: h = exp(dt * A) * h + dt * outer(x, B), y = h @ C + D * x. First dt takes
      its bias, then a softplus on request, then the bounds `dt_limit`. x is
      [batch, length, heads, size], dt [batch, length, heads], A [heads], B and C
      [batch, length, groups, states], and D [heads] or [heads, size]. The state is
      [batch, heads, size, states], in float32 or wider. With it, a length of 1 is one step of
      decoding. It picks its own chunks. With float16, the state must stay within float16's range.
      Packed sequences and a pool of states are as in causal_conv1d.
    outputs: [output, state]
    saved: [entering]
    <<: *pooled
    stored: [x, dt, A, B, dt_bias]
    module: ssm.ssd
    skus: [{backend: [numpy, kernel], planner: plan}]
    gradient: gradient
    reference: references.ssm.ssd_chunk_scan
    sampler: references.ssm.ssd_samples
    tolerances:
      - *long_sums
      - dtypes: [halves]
        ulps_of_largest: 1
        reason: tensor cores take the scores and the state rounded to 16 bits

  ssd_chunk_scan_backward:
    signature: >
      grad: Tensor, grad_state: Tensor | None, x: Tensor, dt: Tensor, A: Tensor, B: Tensor,
      C: Tensor, D: Tensor | None, dt_bias: Tensor | None, initial_state: Tensor | None,
      dt_softplus: bool, dt_limit: floats | None, cu_seqlens: Tensor = None
    batch: *unpacked
    doc: The gradients of ssd_chunk_scan.
    serves: [ssd_chunk_scan]
    outputs: [d_x, d_dt, d_A, d_B, d_C, d_D, d_dt_bias, d_initial_state]
    module: ssm.ssd
    infer: infer_backward
    skus: [{backend: [numpy, kernel], planner: plan_backward}]
