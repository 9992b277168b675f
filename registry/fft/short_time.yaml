version: 1
family: fft
defaults:
  dtypes: [float32, float64, complex]
  module: fft.short_time
ops:
  stft:
    signature: >
      input: Tensor, n_fft: int, hop_length: int = None, win_length: int = None,
      window: Tensor = None, center: bool = True, pad_mode: str = 'reflect', normalized: bool = False,
      onesided: bool = None, return_complex: bool = None, align_to_window: bool = None
    doc: >
      The Fourier transforms of the windowed frames of ([N,] L), as ([N,] frequencies, frames). A real
      signal needs `return_complex`.
    infer: infer_stft
    composite: stft
    <<: &transform
      gradient: composite
      tolerances:
        - {ulps_of_largest: 4, reason: "each result sums all the inputs, so its error follows the largest"}
    batch: "input: n? _"
    reference: torch.stft
    samples:
      - t(2, 50), 16, 3, 12, t(12), return_complex=True
      - t(30), 9, 11, 4, center=False, normalized=True, return_complex=False
      - t(2, 30), 8, 2, 4, t(4), False, onesided=False, return_complex=True, align_to_window=True

  istft:
    signature: >
      input: Tensor, n_fft: int, hop_length: int = None, win_length: int = None,
      window: Tensor = None, center: bool = True, normalized: bool = False, onesided: bool = None,
      length: int = None, return_complex: bool = False
    doc: >
      The signal whose stft is nearest to the input. Windows that leave a sample uncovered are an error,
      which a GPU reports by a later call.
    dtypes: [complex]
    composite: istft
    <<: *transform
    batch: "input: n? _ _"
    reference: torch.istft
    samples:
      - t(2, 9, 7), 16, 3, 12, t(12, domain=(0.5, 1), dtype=dtype.to_real())
      - t(9, 4), 9, 4, center=False, normalized=True, length=30, return_complex=True

  windowed_frames:
    signature: "signal: Tensor, window: Tensor, hop: int"
    doc: The frames of (N, L) that start at every hop, times the window, as (N, frames, taps).
    serves: [stft, istft]
    module: fft.frames
    infer: infer_frames
    skus: [{backend: [numpy, kernel], planner: plan_frames}]
    gradient: frames_gradient
    kept_for: {signal: [window], window: [signal]}
    batch: "signal: n _"

  overlap_add:
    signature: "frames: Tensor, window: Tensor, hop: int"
    doc: The transpose of windowed_frames, with zeros after it up to a whole number of hops.
    serves: [stft, istft]
    module: fft.frames
    infer: infer_sum
    skus: [{backend: [numpy, kernel], planner: plan_sum}]
    gradient: sum_gradient
    kept_for: {frames: [window], window: [frames]}
    batch: "frames: n _ _"
