#include "cli/memory_budget.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <new>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/status.h"
#include "re2/re2.h"

namespace racecheck::cli {
namespace {

constexpr uint64_t kLeastBudget = 64 << 20;
// The limit counts neither the program's code nor its stack.
constexpr uint64_t kUncountedBytes = 12 << 20;

struct State {
  std::mutex mutex;
  uint64_t bytes = 0;
  rlimit original{};
  std::function<int()> last_words;
  std::atomic<bool> is_short = false;
};

State state;
// Two threads can be refused at once, and then each deserves another try.
thread_local bool was_refused = false;

void Limit(uint64_t bytes) {
  const rlimit limit{std::min<rlim_t>(bytes, state.original.rlim_cur), state.original.rlim_max};
  setrlimit(RLIMIT_DATA, &limit);
}

void OnRefusal() {
  const std::lock_guard lock(state.mutex);
  state.is_short = true;
  if (!std::exchange(was_refused, true)) return Limit(state.bytes);
  std::set_new_handler(nullptr);
  Limit(state.bytes + kUncountedBytes);
  _exit(state.last_words());
}

}  // namespace

absl::StatusOr<uint64_t> ParseSize(const std::string& flag, const std::string& text) {
  double number = 0;
  std::string unit;
  if (!RE2::FullMatch(absl::AsciiStrToLower(text), R"((\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?)", &number,
                      &unit)) {
    return InvalidInput("--", flag, " takes a size such as 512M or 4G, not \"", text, "\"");
  }
  const size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit) + 1;
  const double bytes = std::ldexp(number, 10 * static_cast<int>(power));
  return static_cast<uint64_t>(std::min(bytes, 0x1p62));
}

absl::StatusOr<uint64_t> ParseMemoryBudget(const std::string& text) {
  ASSIGN_OR_RETURN(const uint64_t bytes, ParseSize("max-memory", text));
  if (bytes < kLeastBudget) return InvalidInput("--max-memory is at least 64M, not ", text);
  return bytes;
}

MemoryBudget::MemoryBudget(uint64_t bytes, std::function<int()> last_words) {
  getrlimit(RLIMIT_DATA, &state.original);
  state.bytes = bytes - kUncountedBytes;
  state.last_words = std::move(last_words);
  state.is_short = was_refused = false;
  std::set_new_handler(OnRefusal);
  Limit(state.bytes / 4 * 3);
}

MemoryBudget::~MemoryBudget() {
  state.is_short = false;
  std::set_new_handler(nullptr);
  setrlimit(RLIMIT_DATA, &state.original);
}

const std::atomic<bool>& MemoryBudget::is_short() { return state.is_short; }

}  // namespace racecheck::cli
