// The driver copies a kernel's arguments as bytes, so their types are checked when it is compiled.
#pragma once

#include <dtypes.cuh>

namespace bc {

template <class Kernel>
constexpr int kParameterCount = -1;
template <class... Ts>
constexpr int kParameterCount<void (*)(Ts...)> = sizeof...(Ts);

template <class T>
constexpr bool kWideInteger =
    kSame<T, i64> || kSame<T, u64> || kSame<T, long> || kSame<T, unsigned long>;

template <class Given, class Declared>
constexpr bool kPasses =
    kSame<Given, Declared> || (kWideInteger<Given> && kWideInteger<Declared>) ||
    (kSame<Given, i32> && kSame<Declared, u32>);
template <class Given, class Declared>
constexpr bool kPasses<Given*, Declared*> = kPasses<Given, Declared>;
template <class Given, class Declared>
constexpr bool kPasses<Given*, const Declared*> = kPasses<Given, Declared>;

// True beyond the last parameter, where the count is what is wrong.
template <class Kernel, int K, class Given>
constexpr bool kTakes = true;
template <class T, class... Ts, int K, class Given>
constexpr bool kTakes<void (*)(T, Ts...), K, Given> =
    K ? kTakes<void (*)(Ts...), K - 1, Given> : kPasses<Given, T>;

}  // namespace bc
