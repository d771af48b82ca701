// A lock for tables that every call reads, and that nobody holds while waiting for anything.
#pragma once

#include <time.h>

#include <atomic>

namespace colltrace {

// Taking it is one instruction, where a std::mutex is two calls into the C library.
class BriefLock {
 public:
  void lock() {
    while (is_held_.exchange(true, std::memory_order_acquire)) pause();
  }

  void unlock() { is_held_.store(false, std::memory_order_release); }

 private:
  // It sleeps and does not spin: the holder may be waiting for this core, with a lower priority.
  [[gnu::cold, gnu::noinline]] static void pause() {
    timespec moment{0, 1000};
    nanosleep(&moment, nullptr);
  }

  std::atomic<bool> is_held_{false};
};

}  // namespace colltrace
