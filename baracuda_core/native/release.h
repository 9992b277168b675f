// Memory and objects that cannot be let go of yet.
#pragma once

#include <functional>

#include "storage.h"

namespace bc {

// Keeps objects alive until the work before `mark` is done, or for as long as `graph` lives.
void hold_until(const Target& target, const Mark& mark, nb::object objects);
void hold_for_graph(const Target& target, void* graph, nb::object objects);
// From any thread: `release_finished` calls `attempt`, under the GIL, until it returns true.
void postpone(std::function<bool()> attempt);
// Lets go of what can be by now.
void release_finished();

}  // namespace bc
