// Tells an object whether it is now a copy in the child of a fork, where its locks may be held by
// threads that no longer exist, and tells the parent whether any child tried to use that copy.
// Asking costs one load.
#pragma once

#include <atomic>
#include <cstdint>

namespace racecheck::capture {

class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  bool in_child() const { return depth_ != fork_depth.load(std::memory_order_relaxed); }

  void MarkUsedByChild();
  bool used_by_child() const;

 private:
  // How many forks lie between this process and the one that made the first guard.
  static inline std::atomic<uint32_t> fork_depth = 0;

  uint32_t depth_ = fork_depth.load();
  std::atomic<bool>* used_by_child_ = nullptr;  // In memory that children share, if there was any.
};

}  // namespace racecheck::capture
