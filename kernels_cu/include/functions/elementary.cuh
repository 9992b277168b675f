// Exponentials, logarithms, and circular and hyperbolic functions of real numbers.
#pragma once

#include <functions/arithmetic.cuh>
#include <functions/circular.cuh>

namespace bc {

BC_LIBM_1(exp2)
BC_LIBM_1(expm1)
BC_LIBM_1(log2)
BC_LIBM_1(log10)
BC_LIBM_1(log1p)
BC_LIBM_1(cbrt)
BC_LIBM_1(asin)
BC_LIBM_1(acos)
BC_LIBM_1(atan)
BC_LIBM_2(atan2)
BC_LIBM_1(sinh)
BC_LIBM_1(cosh)
BC_LIBM_1(tanh)
BC_LIBM_1(asinh)
BC_LIBM_1(acosh)
BC_LIBM_1(atanh)

template <class A, class B>
BC_INLINE auto logaddexp(A a, B b) {
  // Equal infinities have no difference.
  return maximum(a, b) + log1p(exp(a == b ? 0 : -fabs(a - b)));
}

// log(1 + exp(x)), with no overflow.
template <class T>
BC_INLINE T softplus(T x) {
  return fmax(x, T(0)) + log1p(exp(-fabs(x)));
}

// x * log(y), and 0 where x is 0 and y is not NaN.
template <class A, class B>
BC_INLINE auto xlogy(A x, B y) {
  return x == 0 && !isnan(y) ? 0 : x * log(y);
}

}  // namespace bc
