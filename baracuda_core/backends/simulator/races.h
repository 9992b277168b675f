// Races on shared memory. Ordinary accesses are kept by the byte, and asynchronous ones by the
// chunk of 16 bytes.
#pragma once

#include <span>

#include "clocks.h"
#include "shared_memory.h"

namespace sim {
namespace {

// Most touches come before the block's last barrier, which settles them at once.
bool is_ordered(const Touch& past) { return past.time < view->block || knows(past); }

// Two accesses that race with each other stand for all.
struct Touches {
  Touch first, second;

  bool operator==(const Touches&) const = default;
  void add(const Touch& latest) {
    // An atomic races with fewer accesses than a plain one, so it cannot stand for it.
    auto stands_for = [&](const Touch& past) {
      return past.time < view->block || (knows(past) && past.atomic >= latest.atomic);
    };
    if (stands_for(first))
      first = latest;
    else if (second.thread / 32 == first.thread / 32 || stands_for(second))
      second = latest;
  }
  const Touch* racing(bool atomic) const {
    for (const Touch* past : {&first, &second})
      if (!is_ordered(*past) && !(past->atomic && atomic)) return past;
    return nullptr;
  }
};
struct Byte {
  Touches writes, reads;

  bool operator==(const Byte& other) const { return !std::memcmp(this, &other, sizeof other); }
};

struct Chunk {
  Time loaded;            // when the last load started that a barrier signals, or 0
  unsigned readers;       // the warps that have read it asynchronously since
  int barrier;            // that barrier's agent
  unsigned char copies;   // by cp.async, in flight
  bool touched, written;  // by ordinary accesses, since the last TMA load
};

// A wgmma's or a TMA store's read, which lasts until it is waited for.
struct AsyncRead {
  const char* reader;
  Touch end;
  bool has_ended;
};

struct Shadow {
  std::vector<Byte> bytes;
  std::vector<Chunk> chunks;
  std::vector<AsyncRead> reads;
  std::vector<unsigned> last_read[32];  // by warp and chunk
};
Shadow shadows[kMostBlocks];

// Shared bytes as the running thread found them, to see later whether it changed them.
struct Seen {
  const char* at;
  int offset, bytes;
  char before[16];
};
std::vector<Seen> seen;

void start_shadow(const Block& block) {
  Shadow& shadow = shadows[block.rank];
  const size_t chunks = (dynamic_offset + dynamic_bytes + 15) / 16;
  shadow.bytes.resize(std::max(shadow.bytes.size(), 16 * chunks));
  shadow.chunks.assign(chunks, {});
  shadow.reads.clear();
  seen.clear();
}

// Old touches need no clearing, until time has to start again.
void rewind_time() {
  if (now < INT_MAX / 2) return;
  now = 0;
  for (Shadow& shadow : shadows) shadow.bytes.clear();
}

[[noreturn]] void race(const char* does, const Touch& other, const char* did) {
  const Fiber& fiber = other.fiber();
  const auto where =
      fiber.block == self->block ? "" : formatted(" of block %u", fiber.block->index.x);
  fail("race: %s shared memory that thread %d%s %s, with no barrier between", does, fiber.thread,
       where.c_str(), did);
}

void check_loaded(const Chunk& chunk, const char* does) {
  if (chunk.loaded && !knows_opening(chunk.barrier, chunk.loaded))
    fail("race: %s shared memory that is being loaded, with no wait for the load's mbarrier", does);
}

void check_landed(const Chunk& chunk, const char* does) {
  if (chunk.copies) fail("race: %s shared memory whose cp.async has not been waited for", does);
  check_loaded(chunk, does);
}

void check_unread(const Shadow& shadow, long index, const char* does) {
  for (unsigned left = shadow.chunks[index].readers; left; left &= left - 1) {
    const AsyncRead& read = shadow.reads[shadow.last_read[__builtin_ctz(left)][index]];
    if (!read.has_ended)
      fail("race: %s shared memory that %s of warp %d reads, and has not been waited for", does,
           read.reader, __builtin_ctz(left));
    if (!knows(read.end)) race(does, read.end, formatted("read by %s", read.reader).c_str());
  }
}

void record(Byte& byte, Access access) {
  const bool atomic = access == kAtomic;
  if (access != kWrite)
    if (const Touch* other = byte.writes.racing(atomic))
      race(atomic ? "it updates" : "it reads", *other, "wrote");
  if (access == kRead) return byte.reads.add(touch());
  if (const Touch* other = byte.reads.racing(false)) race("it writes", *other, "read");
  byte.writes.add(touch(atomic));
}

void record_chunks(Shadow& shadow, int offset, int bytes, Access access) {
  for (int i = offset / 16; 16 * i < offset + bytes; ++i) {
    Chunk& chunk = shadow.chunks[i];
    chunk.touched = true;
    check_loaded(chunk, access == kRead ? "it reads" : "it writes");
    if (access == kRead) continue;
    chunk.written = true;
    if (chunk.readers) check_unread(shadow, i, "it writes");
  }
}

// Runs before a thread synchronises, and takes each byte that it changed as written. g++ reports
// only the read of `s += 1`, and two writes race only if their values differ.
void settle() {
  Shadow& shadow = shadows[self->block->rank];
  for (const auto& [at, offset, bytes, before] : seen) {
    if (!std::memcmp(at, before, bytes)) continue;
    record_chunks(shadow, offset, bytes, kWrite);
    for (int i = 0; i < bytes; ++i) {
      if (at[i] == before[i]) continue;
      Byte& byte = shadow.bytes[offset + i];
      if (const Touch* other = byte.writes.racing(false)) race("it writes", *other, "wrote");
      record(byte, kWrite);
    }
  }
  seen.clear();
}

void check_shared(const char* at, int offset, int bytes, Access access) {
  if (access == kAtomic) settle();
  Shadow& shadow = shadows[self->block->rank];
  record_chunks(shadow, offset, bytes, access);
  // Neighbours with the same past have the same future.
  for (Byte *byte = &shadow.bytes[offset], *end = byte + bytes; byte < end;) {
    Byte* unlike = byte + 1;
    while (unlike < end && *unlike == *byte) ++unlike;
    record(*byte, access);
    std::fill(byte + 1, unlike, *byte);
    byte = unlike;
  }
  for (int done = 0; done < bytes && access != kAtomic; done += sizeof Seen::before) {
    const int count = std::min<int>(bytes - done, sizeof Seen::before);
    std::memcpy(seen.emplace_back(at + done, offset + done, count).before, at + done, count);
  }
}

// Calls `visit` for the touches of a chunk's bytes, but not again for those of a like neighbour.
void each_touch(const Shadow& shadow, long chunk, Touches Byte::* kind, auto visit) {
  const Byte* bytes = &shadow.bytes[16 * chunk];
  for (int i = 0; i < 16; ++i) {
    const Touches& touches = bytes[i].*kind;
    if (!i || touches != bytes[i - 1].*kind) visit(touches.first), visit(touches.second);
  }
}

// TMA starts to load into block `rank`. Its bytes may land at any time until `barrier` opens.
void record_load(unsigned rank, long offset, long bytes, int barrier) {
  constexpr char kDoes[] = "an asynchronous load overwrites";
  Shadow& shadow = shadows[rank];
  for (long i = offset / 16; 16 * i < offset + bytes; ++i) {
    Chunk& chunk = shadow.chunks[i];
    check_unread(shadow, i, kDoes);
    if (chunk.touched) {
      for (auto [kind, did] : {std::pair(&Byte::reads, "read"), {&Byte::writes, "wrote"}}) {
        each_touch(shadow, i, kind, [&](const Touch& past) {
          if (past.time >= view->cluster && !knows(past)) race(kDoes, past, did);
        });
      }
    }
    check_landed(chunk, kDoes);
    chunk = {.loaded = now, .barrier = barrier};
  }
}

// Marks what one instruction reads through the async proxy.
class AsyncReader {
 public:
  explicit AsyncReader(const char* name)
      : shadow_(shadows[self->block->rank]), does_(std::string(name) + " reads") {
    shadow_.reads.push_back({name});
    last_read().resize(std::max(last_read().size(), shadow_.chunks.size()));
  }
  unsigned number() const { return shadow_.reads.size() - 1; }

  void read(const char* at) {
    const long i = required_offset(at, 16, shadow_.reads.back().reader) / 16;
    Chunk& chunk = shadow_.chunks[i];
    if (chunk.copies || chunk.loaded != checked_.loaded || chunk.barrier != checked_.barrier)
      check_landed(checked_ = chunk, does_.c_str());
    if (chunk.written)
      each_touch(shadow_, i, &Byte::writes, [&](const Touch& past) { check(past); });
    chunk.readers |= 1u << self->thread / 32;
    last_read()[i] = number();
  }

 private:
  std::vector<unsigned>& last_read() { return shadow_.last_read[self->thread / 32]; }

  void check(const Touch& write) const {
    if (write.time < cluster_start || knows_fenced(write)) return;
    if (!is_ordered(write)) race(does_.c_str(), write, "wrote");
    fail("%s shared memory that thread %d wrote, with no proxy fence between", does_.c_str(),
         write.fiber().thread);
  }

  Shadow& shadow_;
  std::string does_;
  Chunk checked_ = {};
};

// The asynchronous reads of a thread or a warp, in groups that are committed and waited for.
struct ReadGroups {
  struct Pending {
    unsigned read;
    long group;
  };
  std::vector<Pending> pending;

  void end_before(long group, const Touch& end) {
    std::erase_if(pending, [&](const Pending& each) {
      AsyncRead& read = shadows[self->block->rank].reads[each.read];
      if (each.group < group) read.end = end, read.has_ended = true;
      return read.has_ended;
    });
  }
};

}  // namespace

// It must follow the writes that it reads. It is not kept, to be checked against later ones.
unsigned load_from_block(const unsigned* local, unsigned rank) {
  const unsigned value = *static_cast<const unsigned*>(in_block(local, rank));
  const long offset = required_offset(local, sizeof value, "a word of another block");
  for (const Byte& byte : std::span(&shadows[rank].bytes[offset], sizeof value))
    for (const Touch& write : {byte.writes.first, byte.writes.second})
      if (write.time >= view->cluster && !knows(write)) race("it reads", write, "wrote");
  return value;
}

}  // namespace sim
