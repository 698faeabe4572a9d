#pragma once

#include <atomic>
#include <thread>

#include "runtime/bindings/python/gil.h"
#include "runtime/executor/instance.h"
#include "runtime/platform/clock.h"

namespace rushlight::python {

// Ends a run at its timeout, or when a signal's handler raises, as that of Ctrl-C does.
class Interrupts final : public Watchdog {
 public:
  explicit Interrupts(double timeout) : deadline_(timeout) {}

  Status poll() override {
    look_for_signals();
    return is_interrupted_ ? raised_ : deadline_.poll();
  }

  bool must_stop() override {
    if (std::this_thread::get_id() == caller_) look_for_signals();
    return is_interrupted_ || deadline_.must_stop();
  }

 private:
  void look_for_signals() {
    // Asking for the GIL can take 5 ms if another thread has it.
    constexpr int64_t kInterval = 100'000'000;
    const int64_t now = coarse_nanoseconds();
    if (next_look_ == 0) next_look_ = now + kInterval;
    if (now < next_look_ || is_interrupted_) return;
    next_look_ = now + kInterval;
    raised_ = handle_signals();
    is_interrupted_ = !raised_.ok();
  }

  Deadline deadline_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<bool> is_interrupted_ = false;
  Status raised_;
  int64_t next_look_ = 0;
};

}  // namespace rushlight::python
