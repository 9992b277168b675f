// Where new tokens go in a cache of [pages][rows][heads][features]. A dense cache has one page for
// each sequence.
#pragma once

#include <pack.cuh>
#include <shape.cuh>

namespace bc {

// A locator says where token t of sequence b goes. A negative page means nowhere.
struct CachePlace {
  i64 page, row;
};
constexpr i64 kNowhere = -1;

template <class I>
struct AtOffsets {
  const I* offsets;
  i64 last;  // the greatest offset at which all the tokens fit
  Fault bad_offset;
  BC_INLINE CachePlace operator()(i64 b, i64 t) const {
    const i64 offset = offsets[b];
    if (offset >= 0 && offset <= last) return {b, offset + t};
    bad_offset.raise(offset);
    return {kNowhere, 0};
  }
};

template <class I>
struct AtSlots {
  const I* slots;
  i64 pages, rows;
  Fault bad_slot;
  BC_INLINE CachePlace operator()(i64 b, i64) const {
    const i64 slot = slots[b];
    if (slot >= 0 && slot < pages * rows) return {slot / rows, slot % rows};
    if (slot >= 0) bad_slot.raise(slot);
    return {kNowhere, 0};
  }
};

template <class I, class Page>
struct AtLastPage {
  const I* lengths;
  const Page* table;
  i64 pages, rows, width;
  Fault bad_length, bad_page;
  BC_INLINE CachePlace operator()(i64 b, i64) const {
    const i64 length = lengths[b];
    if (length <= 0 || length > width * rows) {
      if (length) bad_length.raise(length);
      return {kNowhere, 0};
    }
    const i64 page = table[b * width + (length - 1) / rows];
    if (u64(page) < u64(pages)) return {page, (length - 1) % rows};
    bad_page.raise(page);
    return {kNowhere, 0};
  }
};

}  // namespace bc
