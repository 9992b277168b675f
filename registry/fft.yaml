version: 1
family: fft
defaults:
  signature: "input: Tensor, n: int = None, dim: int = -1, norm: str = None"
  dtypes: [bool, ints, floats, complex]
  module: fft.complex
  skus:
    - {backend: numpy, function: on_host}
    - {backend: cufft, planner: plan}
  gradient: gradient
  departures: ["float16 and bfloat16 input gives complex64."]
ops:
  fft_fft:
    doc: The discrete Fourier transform along an axis, cut or zero-padded to n points.
    traits: {inverse: false}
    reference: torch.fft.fft

  fft_ifft:
    doc: The inverse of fft_fft.
    traits: {inverse: true}
    reference: torch.fft.ifft
