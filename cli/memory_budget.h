// Holds the process to a budget, so that it ends with a verdict and not by the kernel's hand.
//
// The kernel is told to refuse memory past three quarters of the budget. The first refusal sets a
// flag, at which the checker stops reading, and frees the last quarter for the report.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"

namespace racecheck::cli {

// Such as "512M" or "1.5GiB", in powers of 1,024.
absl::StatusOr<uint64_t> ParseSize(const std::string& flag, const std::string& text);
absl::StatusOr<uint64_t> ParseMemoryBudget(const std::string& text);

// At most one exists at a time. Child processes would inherit it.
class MemoryBudget {
 public:
  // If the last quarter runs out too, the process exits with what `last_words` returns. The
  // containers in use may not survive an exception.
  MemoryBudget(uint64_t bytes, std::function<int()> last_words);
  MemoryBudget(const MemoryBudget&) = delete;
  MemoryBudget& operator=(const MemoryBudget&) = delete;
  ~MemoryBudget();

  static const std::atomic<bool>& is_short();
};

}  // namespace racecheck::cli
