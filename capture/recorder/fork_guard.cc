#include "capture/recorder/fork_guard.h"

#include <pthread.h>
#include <sys/mman.h>

#include <new>

namespace racecheck::capture {

ForkGuard::ForkGuard() {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });
  void* const shared = mmap(nullptr, sizeof(*used_by_child_), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared != MAP_FAILED) used_by_child_ = new (shared) std::atomic<bool>(false);
}

ForkGuard::~ForkGuard() {
  if (used_by_child_ != nullptr) munmap(used_by_child_, sizeof(*used_by_child_));
}

void ForkGuard::MarkUsedByChild() {
  if (used_by_child_ != nullptr) *used_by_child_ = true;
}

bool ForkGuard::used_by_child() const { return used_by_child_ != nullptr && *used_by_child_; }

}  // namespace racecheck::capture
