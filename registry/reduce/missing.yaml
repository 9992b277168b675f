version: 1
family: reduce
defaults:
  module: reduce.missing
  dtypes: [bool, ints, uints, floats]
  fuses: saved
ops:
  nansum:
    signature: &accumulating >
      input: Tensor, dim: ints = None, keepdim: bool = False, *, dtype: dtype = None
    doc: As `sum`, with NaN counted as zero.
    dtypes: [bool, ints, floats, complex]
    composite: nansum
    gradient: composite
    batch: {at: dim, totals: sum}
    reference: references.missing.nansum
    opinfo: nansum
    sampler: references.missing.along_axes

  nanmean:
    signature: *accumulating
    doc: The mean of what is not NaN, over some axes or all.
    dtypes: [floats, complex]
    type_checks:
      kind in ('float', 'complex'): "'dtype' is {dtype}; it must be floating point or complex"
    formula: |
      count = sum(not isnan(input))
      sum(0 if isnan(input) else input) / count
    row: reduce.rows:reduced
    saved: [count]
    gradient: {input: grad / count * cast(not isnan(input))}
    batch: {along: dim}
    reference: references.missing.nanmean
    opinfo: nanmean
    sampler: references.missing.along_axes

  nanmax:
    <<: &extreme
      signature: >
        a: Tensor, axis: ints = None, *, keepdims: bool = False, initial: Scalar = None,
        where: Tensor = None
      promotes: [a]
      row: reduce.missing:extreme_rows
      gradient: derived
      scalar_gradients: [initial]
      batch: {axes: "a where: ...", along: axis, broadcasts: where}
      departures: &keywords ["`out` has no position, so the parameters after it are keywords."]
      sampler: references.missing.extremes
    doc: >
      The greatest element that is not NaN, over some axes or all, among those that `where` marks
      and `initial`. With no `initial`, a line of NaN alone gives NaN. Ties share the gradient.
    formula: |
      kept = (where is None or where) and (kind != 'float' or not isnan(a))
      found = amax(a if kept else -inf if kind == 'float' else initial)
      alone = found if kind != 'float' or amax(cast(kept)) else nan
      alone if initial is None else maximum(found, initial)
    reference: references.missing.nanmax

  nanmin:
    <<: *extreme
    doc: As `nanmax`, for the least element.
    formula: |
      kept = (where is None or where) and (kind != 'float' or not isnan(a))
      found = amin(a if kept else inf if kind == 'float' else initial)
      alone = found if kind != 'float' or amax(cast(kept)) else nan
      alone if initial is None else minimum(found, initial)
    reference: references.missing.nanmin

  nanargmax:
    <<: &position
      signature: "a: Tensor, axis: int = None, *, keepdims: bool = False"
      composite: position
      departures: *keywords
      sampler: references.missing.positions
    doc: As `argmax`, with NaN counted as -inf. A line of NaN alone gives -1.
    traits: {greatest: true}
    reference: references.missing.nanargmax

  nanargmin:
    <<: *position
    doc: As `argmin`, with NaN counted as inf. A line of NaN alone gives -1.
    traits: {greatest: false}
    reference: references.missing.nanargmin

  nanvar:
    <<: &spread
      signature: >
        a: Tensor, axis: ints = None, dtype: dtype = None, *, ddof: float = 0,
        keepdims: bool = False, where: Tensor = None, mean: Tensor = None
      dtypes: [bool, ints, uints, floats, complex]
      composite: spread
      gradient: composite
      departures: *keywords
      sampler: references.missing.spreads
      skips:
        - when: where is not None and not where.any()
          reason: JAX's gradient is NaN for elements that are left out, if all are; ours is 0
    doc: >
      The variance of the n elements that `where` marks and that are not NaN, over some axes or all,
      about `mean` if that is given. It has n - ddof degrees of freedom, and is NaN with none.
    traits: {root: false}
    reference: references.missing.nanvar

  nanstd:
    <<: *spread
    doc: The square root of `nanvar`.
    traits: {root: true}
    reference: references.missing.nanstd
