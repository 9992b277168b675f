version: 1
family: fft
ops:
  fft_fftshift:
    doc: Rolls some axes, by default all, so that frequency 0 is in the middle.
    traits: {sign: 1}
    <<: &shift
      signature: "input: Tensor, dim: ints = None"
      dtypes: [all]
      module: fft.shifts
      skus: [{backend: [numpy, kernel], planner: plan, bit_stable: true}]
      gradient: gradient
      batch: {along: {dim: "range(input.ndim) if dim is None else dim"}}
      samples: ["t(5, 16)", "t(4, 7, 3), (1, -1)"]
    reference: torch.fft.fftshift

  fft_ifftshift:
    doc: The inverse of fft_fftshift.
    traits: {sign: -1}
    <<: *shift
    reference: torch.fft.ifftshift

  fft_fftfreq:
    doc: The frequency of each result of fft_fft, for n samples that are d apart.
    traits: {onesided: false}
    <<: &frequencies
      signature: "n: int, d: Scalar = 1.0, *, dtype: dtype = None, device: device = None"
      dtypes: [floats, complex]
      dtype_from: output
      module: fft.frequencies
      skus: [{backend: [numpy, kernel], planner: plan, strided_outputs: true}]
      fuses: recomputed
      samples: ["37, 0.25, dtype=dtype", "8", "1, 3", "6, torch.tensor(0.5)"]
    reference: references.fft.fftfreq

  fft_rfftfreq:
    doc: The frequency of each result of fft_rfft, for n samples that are d apart.
    traits: {onesided: true}
    <<: *frequencies
    reference: references.fft.rfftfreq
