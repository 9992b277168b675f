version: 1
family: loss
defaults:
  dtype_from: promoted
ops:
  cosine_similarity:
    signature: "x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-08"
    doc: The cosine of the angle between vectors along an axis. Their lengths are clamped at eps.
    dtypes: [floats]
    formula: |
      aa = sum(x1 * x1); ab = sum(x1 * x2); bb = sum(x2 * x2)
      la = sqrt(aa); lb = sqrt(bb); na = maximum(la, eps); nb = maximum(lb, eps)
      cosine = ab / na / nb
      cosine
    row: loss.cosine:similarity
    saved: [aa, ab, bb]
    gradient:  # it passes through the clamps, as PyTorch's does
      x1: grad / na / nb * x2 - (grad * cosine / na / la if la else 0) * x1
      x2: grad / na / nb * x1 - (grad * cosine / nb / lb if lb else 0) * x2
    fuses: saved
    batch: {along: dim, broadcasts: true}
    autocast: {cuda: float32}
    reference: torch.nn.functional.cosine_similarity
    samples: ["t(7, 149), t(7, 149)", "t(4, 8) * (torch.arange(4) > 1)[:, None], t(1, 8), eps=3.0"]

  cosine_embedding_loss:
    signature: >
      input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, size_average: bool = None,
      reduce: bool = None, reduction: str = 'mean'
    doc: 1 - cos where the target is 1, and max(0, cos - margin) where it is -1.
    dtypes: [bool, ints, floats]
    promotes: [input1, input2]
    result: float
    formula: |
      aa = sum(input1 * input1); ab = sum(input1 * input2); bb = sum(input2 * input2)
      cosine = ab * rsqrt(aa + 1e-12) * rsqrt(bb + 1e-12)
      1 - cosine if target == 1 else 0 if target != -1 or cosine < margin else cosine - margin
    row: loss.cosine:embedding
    saved: [aa, ab, bb]
    gradient: derived
    constants: [target]
    fuses: saved
    batch:
      when: size_average is None and reduce is None
      axes: "input1 input2: n? _; target: n?"
      totals: {output: reduction}
    autocast: float32
    reference: torch.nn.functional.cosine_embedding_loss
    samples: ["t(9, 40), t(9, 40), index(2, 9) * 2 - 1, -0.1"]

  triplet_margin_loss:
    signature: >
      anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2,
      eps: float = 1e-06, swap: bool = False, size_average: bool = None, reduce: bool = None,
      reduction: str = 'mean'
    doc: >
      max(0, margin + d(anchor, positive) - d(anchor, negative)), with d the p-norm distance along
      the last axis. `swap` takes d(positive, negative) as the last term where that is less.
    departures: ["Integers are converted to float32 first, so their differences do not wrap."]
    dtypes: [ints, floats, complex]
    composite: loss.margin:triplet
    gradient: composite
    fuses: saved
    autocast: float32
    reference: torch.nn.functional.triplet_margin_loss
    skips: [{when: dtype == torch.uint8, reason: the reference's differences wrap}]
    samples: ["t(9, 40), t(9, 40), t(9, 40), swap=True"]
