version: 1
family: loss
defaults:
  dtype_from: promoted
ops:
  cosine_similarity:
    signature: "x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-08"
    doc: The cosine of the angle between vectors along an axis. Their lengths are clamped at eps.
    dtypes: [floats]
    saved: [aa, ab, bb]
    module: loss.cosine
    infer: infer_similarity
    skus: [{backend: [numpy, kernel], planner: plan_similarity}]
    gradient: similarity_gradient
    saved_gradient: second_order.saved:inner_products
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
    traits: {promotes: [input1, input2]}
    saved: [aa, ab, bb]
    module: loss.cosine
    infer: infer_loss
    skus: [{backend: [numpy, kernel], planner: plan_loss}]
    gradient: loss_gradient
    constants: [target]
    composite: batched:reduced_loss
    saved_gradient: second_order.saved:inner_products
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
    autocast: float32
    reference: torch.nn.functional.triplet_margin_loss
    skips: [{when: dtype == torch.uint8, reason: the reference's differences wrap}]
    samples: ["t(9, 40), t(9, 40), t(9, 40), swap=True"]
