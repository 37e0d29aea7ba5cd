// Failures that a test has ordered from a virtual runtime.
#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "capture/host/probe.h"

namespace racecheck::probe {
namespace {

struct Failure {
  std::string entry_point;
  int code;
  int skip;
  int times;
};

std::atomic<bool> has_failures{false};
std::mutex mutex;

std::vector<Failure>& Failures() {
  static auto& failures = *new std::vector<Failure>;
  return failures;
}

}  // namespace

int InjectedFailure(const char* entry_point) {
  if (!has_failures.load(std::memory_order_relaxed)) return 0;
  const Hidden hidden;
  const std::lock_guard lock(mutex);
  int code = 0;
  for (Failure& failure : Failures()) {
    if (failure.entry_point != entry_point || failure.times == 0) continue;
    if (failure.skip > 0) {
      --failure.skip;
    } else if (code == 0) {
      code = failure.code;
      if (failure.times > 0) --failure.times;
    }
  }
  return code;
}

}  // namespace racecheck::probe

void racecheck_probe_fail(const char* entry_point, int code, int skip, int times) {
  namespace probe = racecheck::probe;
  const probe::Hidden hidden;
  const std::lock_guard lock(probe::mutex);
  if (entry_point == nullptr) {
    probe::Failures().clear();
  } else {
    probe::Failures().push_back({entry_point, code, skip, times});
  }
  probe::has_failures = entry_point != nullptr;
}
