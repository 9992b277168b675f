#include "ordering.h"

#include <nanobind/stl/pair.h>

#include <algorithm>

#include "release.h"

namespace bc {

void Ordered::uses(Storage* storage, Stream theirs, bool write) {
  if (storage) {
    storage->acquire(stream_, write);
    storages_.push_back({storage, write});
  }
  if (!theirs || theirs == stream_) return;
  auto known = std::ranges::find(lenders_, theirs, &Use<Stream>::of);
  if (known != lenders_.end()) {
    known->write |= write;
    return;
  }
  follow(target_, stream_, theirs);
  lenders_.push_back({theirs, write});
}

void Ordered::finish(nb::list held) {
  Mark done = Mark::record(target_, stream_, held.size());
  if (held.size()) hold_until(target_, done, held);
  for (auto [storage, write] : storages_) storage->note_use(done, write);
  // Whoever chose a stream did so to overlap, so then a lender waits for our writes alone.
  for (auto [theirs, write] : lenders_)
    if (write || !thread_stream) done.precede(target_, theirs);
}

thread_local Recording* Recording::active = nullptr;

void Recording::add(const Operand& tensor, bool write, bool fresh) {
  auto [low, high] = tensor.layout.extent();
  char* data = tensor.layout.data;
  const void* key = tensor.array ? tensor.array->storage.get() : (void*)tensor.owner.ptr();
  auto [place, added] = places_.try_emplace(key, entries_.size());
  if (added) entries_.push_back({tensor.as_array().storage, data + low, data + high, write, fresh});
  Entry& entry = entries_[place->second];
  entry.low = std::min(entry.low, data + low);
  entry.high = std::max(entry.high, data + high);
  entry.written |= write;
}

Flag* Recording::flag() { return flag_ ? flag_ : flag_ = new_flag(cuda_target(ordinal_)); }

void Recording::replay(uintptr_t executable) {
  if (flag_) watch(flag_);
  raise_watched();
  release_finished();
  const Target& target = cuda_target(ordinal_);
  ContextScope context(&target);
  auto lender_stream = [&](const Entry& entry) {
    const Producer* lender = entry.storage->lender();
    return lender ? lender->current_stream(ordinal_) : nullptr;
  };
  Stream stream = thread_stream;
  for (size_t i = 0; !stream && i < entries_.size(); ++i) stream = lender_stream(entries_[i]);
  if (!stream) stream = kLegacyStream;

  Ordered work(target, stream);
  for (const Entry& entry : entries_)
    work.uses(entry.storage.get(), lender_stream(entry), entry.written);
  int status;
  {
    nb::gil_scoped_release released;
    status = target.driver.launch_graph(reinterpret_cast<void*>(executable), stream);
  }
  target.driver.check(status, "launching a graph");
  work.finish(nb::list());  // the graph itself holds its tensors
  for (const Entry& entry : entries_)
    if (entry.written) entry.storage->tell_of_write();
}

std::pair<bool, bool> Recording::use_of(const Array& array) const {
  auto [low, high] = array.layout.extent();
  const char* data = array.layout.data;
  bool read = false, written = false;
  for (const Entry& entry : entries_)
    if (!entry.fresh && data + low < entry.high && entry.low < data + high) {
      read = true;
      written |= entry.written;
    }
  return {read, written};
}

void bind_ordering(nb::module_& module) {
  nb::class_<Recording>(module, "Recording")
      .def(nb::init<int>())
      .def("start", [](Recording& self) { Recording::active = &self; })
      .def("stop", [](Recording&) { Recording::active = nullptr; })
      .def("replay", &Recording::replay)
      .def("use_of", &Recording::use_of);
  module.def("release_finished", release_finished);
}

}  // namespace bc
