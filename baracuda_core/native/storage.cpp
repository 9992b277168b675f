#include "storage.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <unordered_map>

#include "release.h"

namespace bc {

thread_local Stream thread_stream = nullptr;
thread_local const Producer* thread_lender = nullptr;

namespace {

auto& borrowers_mutex = *new std::mutex;  // never destroyed: a deleter may run at exit

// The one stream besides the legacy one that is known not to have been destroyed, or null.
Stream living_stream(int ordinal) {
  if (thread_stream || !thread_lender || !nb::is_alive() || !PyGILState_Check())
    return thread_stream;
  nb::error_scope pending;
  try {
    return thread_lender->current_stream(ordinal);
  } catch (const std::exception&) {  // its library is being torn down
    return nullptr;
  }
}

// The pool hands memory out again at once only on the stream that freed it; for any other it grows
// until the free has run. Statuses are dropped: a free fails only once the context is dead.
bool free_after(const Target& target, int ordinal, char* data, const std::vector<Mark>& uses) {
  Stream on = kLegacyStream;
  if (!uses.empty() && !std::ranges::count(uses, kLegacyStream, &Mark::stream))
    on = uses.size() == 1 && uses[0].is_on(living_stream(ordinal)) ? uses[0].stream
                                                                   : target.own_stream;
  ContextScope context(&target);
  OutsideCapture relaxed(target);
  if (target.disturbs_capture(on)) return false;
  for (const Mark& use : uses)
    if (use.stream != on) target.driver.wait(on, use.event.get(), 0);
  target.driver.free(data, on);
  return true;
}

}  // namespace

const Target& cuda_target(int ordinal) {
  static auto& targets = *new std::unordered_map<int, const Target*>;
  if (auto found = targets.find(ordinal); found != targets.end()) return *found->second;
  nb::object target = nb::module_::import_("baracuda_core.backends.cuda.device")
                          .attr("open_device")(ordinal)
                          .attr("target");
  return *(targets[ordinal] = nb::cast<const Target*>(target.release()));
}

Mark Mark::record(const Target& target, Stream stream, bool need_event) {
  if (stream == kLegacyStream && !need_event) return {stream};
  constexpr unsigned kDisableTiming = 2;
  const Driver& driver = target.driver;
  void* event;
  driver.check(driver.create_event(&event, kDisableTiming), "creating an event");
  Mark mark{stream, stream == kPerThreadStream ? thread_number() : 0,
            std::shared_ptr<void>(event, driver.destroy_event)};
  driver.check(driver.record(event, stream), "recording an event");
  return mark;
}

bool Mark::is_on(Stream other) const {
  return stream == other && (!thread || thread == thread_number());
}

void Mark::precede(const Target& target, Stream waiter) const {
  if (!stream || is_on(waiter)) return;
  auto reached = event ? event : record(target, stream, true).event;
  target.driver.check(target.driver.wait(waiter, reached.get(), 0), "waiting for a stream");
}

void follow(const Target& target, Stream waiter, Stream stream) {
  if (stream != waiter) Mark::record(target, stream).precede(target, waiter);
}

Storage::Storage(DLDevice device, size_t bytes, Stream stream) {
  // XLA adopts host memory without a copy only at this alignment.
  constexpr size_t kHostAlignment = 64;
  if (device.device_type == kDLCPU) {
    size_t rounded = (bytes / kHostAlignment + 1) * kHostAlignment;
    data_ = static_cast<char*>(std::aligned_alloc(kHostAlignment, rounded));
    if (!data_)
      throw memory_error("cannot allocate " + std::to_string(bytes) + " bytes on the CPU");
    return;
  }
  target_ = &cuda_target(ordinal_ = device.device_id);
  if (!bytes) return;
  const Driver& driver = target_->driver;
  ContextScope context(target_);
  OutsideCapture relaxed(*target_);
  // Memory allocated inside a capture would belong to the graph, and move on each replay.
  bool capturing = target_->capturing(stream);
  Stream on = capturing ? target_->own_stream : stream;
  void* address;
  int status = driver.allocate(&address, bytes, target_->pool, on);
  if (status)
    driver.check(status, "allocating " + std::to_string(bytes) +
                             " bytes on cuda:" + std::to_string(device.device_id));
  if (capturing) driver.synchronize(on);
  data_ = static_cast<char*>(address);
}

Storage::Storage(DLDevice device, nb::object owner, const Producer& lender) : lender_(&lender) {
  if (device.device_type == kDLCUDA) target_ = &cuda_target(device.device_id);
  owner_ = owner.release().ptr();
}

Storage::~Storage() {
  if (owner_) {
    // The lender's pool knows nothing of the streams that we exported to.
    if (std::ranges::none_of(borrowers_, [](auto& b) { return b.left.event != nullptr; })) {
      release_anywhere(owner_);
      return;
    }
    postpone([target = target_, owner = owner_, borrowers = std::move(borrowers_)] {
      nb::object held = nb::steal(owner);
      for (const Borrower& b : borrowers)
        if (b.left.event) hold_until(*target, b.left, held);
      return true;
    });
  } else if (!target_) {
    std::free(data_);
  } else if (data_) {
    for (const Borrower& borrower : borrowers_) uses_.push_back(borrower.left);
    if (!free_after(*target_, ordinal_, data_, uses_))
      postpone([target = target_, ordinal = ordinal_, data = data_, uses = std::move(uses_)] {
        return free_after(*target, ordinal, data, uses);
      });
  }
}

void Storage::tell_of_write() const {
  if (lender_ && lender_->wrote) lender_->wrote(nb::make_tuple(nb::handle(owner_)));
}

void Storage::acquire(Stream stream, bool write) {
  written_.precede(*target_, stream);
  if (write)
    for (const Mark& use : uses_) use.precede(*target_, stream);
  if (borrowers_.empty()) return;
  std::lock_guard lock(borrowers_mutex);
  constexpr int kDone = 0;
  OutsideCapture relaxed(*target_);
  std::erase_if(borrowers_, [&](const Borrower& b) {
    return !b.exports && b.left.event && target_->driver.query(b.left.event.get()) == kDone;
  });
  for (const Borrower& borrower : borrowers_) {
    if (!borrower.exports)
      borrower.left.precede(*target_, stream);
    else if (borrower.stream != stream && !target_->disturbs_capture(borrower.stream))
      follow(*target_, stream, borrower.stream);
  }
}

void Storage::note_use(const Mark& mark, bool write) {
  if (write) {
    written_ = mark;
    uses_.clear();
  }
  std::erase_if(uses_, [&](const Mark& use) { return use.is_on(mark.stream); });
  uses_.push_back(mark);
  if (!write || borrowers_.empty()) return;
  std::lock_guard lock(borrowers_mutex);
  for (const Borrower& borrower : borrowers_)
    if (borrower.exports && !target_->disturbs_capture(borrower.stream))
      mark.precede(*target_, borrower.stream);
}

Stream Storage::lend(Stream stream, nb::object keeper) {
  // A consumer may go on to any blocking stream, all of which the legacy stream waits for. So it
  // also stands for a per-thread stream, which no other thread could name.
  note_use({kLegacyStream}, false);
  if (stream == kPerThreadStream) stream = kLegacyStream;
  std::lock_guard lock(borrowers_mutex);
  auto found = std::ranges::find(borrowers_, stream, &Borrower::stream);
  Borrower& borrower =
      found != borrowers_.end() ? *found : borrowers_.emplace_back(Borrower{stream});
  ++borrower.exports;
  if (!borrower.keeper && !keeper.is_none()) borrower.keeper = keeper.release().ptr();
  return stream;
}

bool Storage::take_back(Stream stream) {
  PyObject* keeper = nullptr;
  {
    std::lock_guard lock(borrowers_mutex);
    Borrower& borrower = *std::ranges::find(borrowers_, stream, &Borrower::stream);
    if (borrower.exports == 1) {
      ContextScope context(target_);
      OutsideCapture relaxed(*target_);
      if (stream != kLegacyStream && target_->disturbs_capture(stream)) return false;
      try {
        borrower.left = Mark::record(*target_, stream);
      } catch (const Error&) {  // the context is dead, as at exit
        borrower.left = {kLegacyStream};
      }
      std::swap(keeper, borrower.keeper);
    }
    --borrower.exports;
  }
  release_anywhere(keeper);
  return true;
}

}  // namespace bc
