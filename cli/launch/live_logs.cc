#include "cli/launch/live_logs.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <system_error>
#include <utility>

#include "cli/traces.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

// A host's access to watched memory is logged with its process's next record, under its own time.
constexpr uint64_t kLagNs = 250'000'000;
constexpr int kRecordsBetweenLooksAtTheClock = 64;

constexpr std::chrono::seconds kTimeToOpen(5);

uint64_t NowNs() { return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count(); }

}  // namespace

bool LiveLogs::FindNewRings() {
  bool has_opened_all = true;
  std::error_code error;
  for (const fs::path& file : FilesIn(folder_.path(), error)) {
    if (file.extension() != log::kRingExtension || numbers_.contains(file)) continue;
    const fs::path copy = keeps_ ? fs::path(file).replace_extension(log::kExtension) : fs::path();
    std::unique_ptr<RingReader> ring = RingReader::Open(file, copy);
    has_opened_all &= ring != nullptr;
    if (ring == nullptr) continue;
    rings_.push_back(std::move(ring));
    numbers_[file] = lowering_.AddLog();
  }
  return has_opened_all && !error;
}

// If one record happens before another, it was in its ring before the other got its time. So the
// clock is read before the rings are, and what is earlier than that has all its causes at hand.
bool LiveLogs::Feed(Clock::time_point deadline) {
  const uint64_t now_ns = NowNs();
  log::Roster& roster = folder_.roster();
  const uint32_t logs_made = roster.logs;
  if (std::exchange(logs_made_, logs_made) != logs_made) retry_until_ = Clock::now() + kTimeToOpen;
  if (retry_until_) {
    const bool has_opened_all = FindNewRings() || rings_.size() >= logs_made;
    // Or a writer would wait for ever. Its lost calls are reported.
    if (!has_opened_all && Clock::now() > *retry_until_) roster.has_reader = 0;
    if (has_opened_all || roster.has_reader == 0) retry_until_.reset();
  }
  if (rings_.size() == 1) return FeedUntil(now_ns, deadline) && !rings_.front()->is_pressed();
  if (!std::ranges::any_of(rings_, &RingReader::is_pressed)) {
    return FeedUntil(now_ns - std::min(now_ns, kLagNs), deadline);
  }
  FeedUntil(now_ns, deadline);
  return false;
}

bool LiveLogs::FeedUntil(uint64_t time_ns, Clock::time_point deadline) {
  using Head = std::pair<uint64_t, uint32_t>;  // A time and a log.
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  const auto advance = [&](uint32_t log) {
    if (const log::Record* next = rings_[log]->Peek()) heads.emplace(next->header.time_ns, log);
    if (rings_[log]->lacks_records()) lowering_.LoseRecords();
  };
  if (folder_.roster().loss_count != 0) lowering_.LoseRecords();
  for (uint32_t log = 0; log < rings_.size(); ++log) advance(log);
  for (uint64_t count = 1; !heads.empty(); ++count) {
    const auto [next_ns, log] = heads.top();
    // In a namespace of its own, a process's clock can be far ahead of ours.
    if (next_ns > time_ns && next_ns <= NowNs()) break;
    heads.pop();
    lowering_.Add(log, rings_[log]->Pop());
    if (count % kRecordsBetweenLooksAtTheClock == 0 && Clock::now() > deadline) {
      fed_until_ns_ = std::min(next_ns, time_ns);
      return false;
    }
    advance(log);
  }
  fed_until_ns_ = time_ns;
  return true;
}

void LiveLogs::FeedTheRest() {
  FindNewRings();
  FeedUntil(UINT64_MAX, Clock::time_point::max());
}

std::vector<uint32_t> LiveLogs::Order() const {
  std::vector<fs::path> files;
  files.reserve(numbers_.size());
  for (const auto& [file, number] : numbers_) files.push_back(file);
  SortByNumber(files);
  std::vector<uint32_t> order;
  order.reserve(files.size());
  for (const fs::path& file : files) order.push_back(numbers_.at(file));
  return order;
}

std::vector<LoggedProcess> LiveLogs::Processes() const {
  std::vector<LoggedProcess> processes;
  for (const uint32_t log : Order()) processes.push_back(rings_[log]->Describe());
  return processes;
}

absl::Status LiveLogs::KeepingStatus() const {
  for (const auto& ring : rings_) RETURN_IF_ERROR(ring->copy_status());
  return absl::OkStatus();
}

}  // namespace racecheck::cli
