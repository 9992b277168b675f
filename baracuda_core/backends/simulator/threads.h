// The threads of the running cluster, each a fiber, and how they wait.
#pragma once

#include <setjmp.h>

#include <cstdarg>
#include <cstdio>
#include <string>
#include <vector>

#include "runtime.h"

namespace sim {
namespace {

constexpr size_t kStackBytes = 256 << 10;
constexpr int kMostBlocks = 16, kMostThreads = 1024 * kMostBlocks, kMostWarps = kMostThreads / 32;

struct Block {
  int rank, alive;
  dim3 index;
};

// The masks are of lanes. One that has yielded runs again after all other warps.
struct Warp {
  int index;
  unsigned alive, runnable, yielded;
};

struct Fiber {
  jmp_buf context;
  char* stack;
  Block* block;
  Warp* warp;
  int index, thread;  // in the cluster, where each block has whole warps, and in the block
  dim3 coordinates;
  bool done;
  std::string (*describe)(const void*);  // what it waits for
  const void* description;
};

Block blocks[kMostBlocks];
Warp warps[kMostWarps];
Fiber fibers[kMostThreads];
int block_count, block_warps;
Fiber* self;
jmp_buf scheduler;
char message[1024];

void suspend() {
  if (!_setjmp(self->context)) _longjmp(scheduler, 1);
}

// Whatever makes `condition` true must make the thread runnable.
void wait_until(auto condition, auto description) {
  self->description = &description;
  self->describe = [](const void* at) -> std::string {
    return (*static_cast<const decltype(description)*>(at))();
  };
  while (!condition()) suspend();
}

struct Waiters {
  std::vector<Fiber*> waiting;

  void until(auto condition, auto description) {
    wait_until([&] { return condition() || (waiting.push_back(self), false); }, description);
  }
  void wake() {
    for (Fiber* fiber : waiting) fiber->warp->runnable |= 1u << fiber->thread % 32;
    waiting.clear();
  }
};

std::string formatted(const char* format, auto... arguments) {
  char text[256];
  std::snprintf(text, sizeof text, format, arguments...);
  return text;
}

}  // namespace

int lane() { return self->thread % 32; }
unsigned own_rank() { return self->block->rank; }

void fail(const char* format, ...) {
  int length =
      std::snprintf(message, sizeof message, "block %u thread %d: ", blockIdx.x, self->thread);
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message + length, sizeof message - length, format, arguments);
  va_end(arguments);
  _longjmp(scheduler, 1);
}

}  // namespace sim
