#pragma once

#include <base.cuh>

namespace bc::ptx {

inline u32 match_byte(u32 value) { return __match_any_sync(kAllLanes, value & 0xff); }

}  // namespace bc::ptx
