version: 1
family: fft
defaults:
  signature: "input: Tensor, n: int = None, dim: int = -1, norm: str = None"
  dtypes: [bool, ints, floats, complex]
  module: fft.transforms
  skus: [{backend: [numpy, cufft], planner: plan, strided_outputs: true}]
  gradient: gradient
  departures: ["float16 and bfloat16 are transformed as float32, and the result is as for that."]
  tolerances:
    - {ulps_of_largest: 4, reason: "each result sums all the inputs, so its error follows the largest"}
  batch: {along: {dim: "range(-len(s or input.shape), 0) if dim is None else dim"}}
  autocast: {cpu: float32}
ops:
  fft_fft:
    doc: The discrete Fourier transform along an axis, cut or zero-padded to n points.
    traits: {inverse: false}
    reference: torch.fft.fft
    samples: &one_axis ["t(3, 12)", "t(4, 7, 3), 9, 1, 'forward'", "t(8, 3), 5, 0", "t(3, 5), 1"]

  fft_ifft:
    doc: The inverse of fft_fft.
    traits: {inverse: true}
    reference: torch.fft.ifft
    samples: *one_axis

  fft_rfft:
    doc: The first n // 2 + 1 frequencies of a real signal, of which the rest are conjugates.
    dtypes: [bool, ints, floats]
    traits: {inverse: false, real: input}
    reference: torch.fft.rfft
    samples: *one_axis

  fft_irfft:
    doc: >
      The inverse of fft_rfft: a real signal of n points, by default an even number. What no real
      signal's spectrum could hold, such as an imaginary part at frequency 0, is ignored.
    traits: {inverse: true, real: output}
    reference: torch.fft.irfft
    samples: *one_axis

  fft_hfft:
    doc: >
      The real spectrum, of n points, of a Hermitian signal whose first half is given. It is fft_irfft
      of the conjugate, scaled as fft_fft is.
    traits: {inverse: false, real: output}
    reference: torch.fft.hfft
    samples: *one_axis

  fft_ihfft:
    doc: The inverse of fft_hfft.
    dtypes: [bool, ints, floats]
    traits: {inverse: true, real: input}
    reference: torch.fft.ihfft
    samples: *one_axis

  fft_fftn:
    signature: &axes "input: Tensor, s: ints = None, dim: ints = None, norm: str = None"
    doc: fft_fft along several axes, by default all, or the last len(s). A size of -1 keeps an axis.
    traits: {inverse: false}
    reference: torch.fft.fftn
    samples: &several_axes
      - "t(3, 4, 6), dim=(1, 2)"
      - "t(4, 5, 3), (6, -1), (1, 0), 'forward'"
      - "t(2, 3, 4, 2, 5), (3, 3, 2, 5)"
      - "t(3, 2, 2, 3, 2, 2, 3).transpose(0, 5), norm='ortho'"

  fft_ifftn:
    signature: *axes
    doc: The inverse of fft_fftn.
    traits: {inverse: true}
    reference: torch.fft.ifftn
    samples: *several_axes

  fft_rfftn:
    signature: *axes
    doc: fft_rfft along the last of several axes, and fft_fft along the others.
    dtypes: [bool, ints, floats]
    traits: {inverse: false, real: input}
    reference: torch.fft.rfftn
    samples: *several_axes

  fft_irfftn:
    signature: *axes
    doc: The inverse of fft_rfftn.
    traits: {inverse: true, real: output}
    reference: torch.fft.irfftn
    samples: *several_axes

  fft_hfftn:
    signature: *axes
    doc: fft_hfft along the last of several axes, and fft_fft along the others.
    traits: {inverse: false, real: output}
    reference: torch.fft.hfftn
    samples: *several_axes

  fft_ihfftn:
    signature: *axes
    doc: The inverse of fft_hfftn.
    dtypes: [bool, ints, floats]
    traits: {inverse: true, real: input}
    reference: torch.fft.ihfftn
    samples: *several_axes

  fft_fft2:
    signature: &plane "input: Tensor, s: ints = None, dim: ints = (-2, -1), norm: str = None"
    doc: fft_fftn, by default along the last two axes.
    traits: {inverse: false}
    reference: torch.fft.fft2
    samples: &two_axes ["t(3, 4, 6)"]

  fft_ifft2:
    signature: *plane
    doc: fft_ifftn, by default along the last two axes.
    traits: {inverse: true}
    reference: torch.fft.ifft2
    samples: *two_axes

  fft_rfft2:
    signature: *plane
    doc: fft_rfftn, by default along the last two axes.
    dtypes: [bool, ints, floats]
    traits: {inverse: false, real: input}
    reference: torch.fft.rfft2
    samples: *two_axes

  fft_irfft2:
    signature: *plane
    doc: fft_irfftn, by default along the last two axes.
    traits: {inverse: true, real: output}
    reference: torch.fft.irfft2
    samples: *two_axes

  fft_hfft2:
    signature: *plane
    doc: fft_hfftn, by default along the last two axes.
    traits: {inverse: false, real: output}
    reference: torch.fft.hfft2
    samples: *two_axes

  fft_ihfft2:
    signature: *plane
    doc: fft_ihfftn, by default along the last two axes.
    dtypes: [bool, ints, floats]
    traits: {inverse: true, real: input}
    reference: torch.fft.ihfft2
    samples: *two_axes
