#include "capture/lower/input/flag_uses.h"

#include <algorithm>
#include <ranges>

namespace racecheck::lower {
namespace {

using log::FlagStrength;

constexpr uint64_t kRecordsToHoldAWriter = 1 << 16;
constexpr size_t kMostWrites = 1 << 14;

uint64_t LaunchOf(uint64_t serial) {
  return serial >> log::kBitsOfFlagWrites << log::kBitsOfFlagWrites;
}

// Of a copy or a fill, only its first row.
Range BytesWrittenBy(const log::Record& record) {
  const auto target_of = [](const auto& transfer) {
    return Range::Sized(transfer.to.address, transfer.width_bytes);
  };
  if (record.header.type == log::Type::kCopy) return target_of(record.As<log::Copy>());
  if (record.header.type == log::Type::kFill) return target_of(record.As<log::Fill>());
  if (record.header.type == log::Type::kStreamValue) {
    const auto value = record.As<log::StreamValue>();
    return Range::Sized(value.address, value.what == log::StreamValue::kWrite ? value.bytes : 0);
  }
  if (record.header.type != log::Type::kHostAccess) return {};
  const auto access = record.As<log::HostAccess>();
  return Range::Sized(access.address, access.write ? access.size : 0);
}

}  // namespace

void FlagUses::Foresee(const Run& run, Hold& hold) {
  const auto want = [&](uint64_t serial, FlagStrength strength) {
    if (job_.closed.contains(LaunchOf(serial))) return;
    // Each of the stronger signals follows the weakest.
    for (const FlagStrength each : {FlagStrength::kReached, strength}) {
      if (job_.rounds.try_emplace({serial, each}, job_.last_round + 1).second) ++job_.last_round;
    }
  };
  job_.ended.insert(run.record.first_serial);
  for (const log::FlagPost& post : run.posts) {
    job_.followed.insert(run.record.first_serial);
    hold.until_record = job_.records + kRecordsToHoldAWriter;
    if (post.time_ns != 0) want(post.serial, FlagStrength::kSystem);
  }
  for (const log::FlagWait& wait : run.waits) {
    if (wait.serial != 0) {
      want(wait.serial, wait.strength);
      hold.writers.insert(LaunchOf(wait.serial));
      continue;
    }
    for (const auto& [time, bytes, is_by_host] : writes_ | std::views::reverse) {
      if (time > wait.time_ns || !bytes.Contains(Range::Sized(wait.address, 1))) continue;
      if (!is_by_host) break;
      uint64_t& round = host_rounds_[time];
      if (round == 0) round = ++job_.last_round;
      awaited_of_host_[{wait.address, wait.time_ns}] = round;
      break;
    }
  }
}

void FlagUses::ForeseeWrite(const log::Record& record) {
  const bool is_by_host = record.header.type == log::Type::kHostAccess;
  const Range bytes = BytesWrittenBy(record);
  if (bytes.size() == 0 || (!is_by_host && writes_.empty())) return;
  if (writes_.size() == kMostWrites) writes_.pop_front();
  writes_.push_back({record.header.time_ns, bytes, is_by_host});
}

bool FlagUses::IsOver(const Hold& hold) const {
  const auto has_ended = [&](uint64_t writer) { return job_.ended.contains(writer); };
  return job_.records >= hold.until_record && std::ranges::all_of(hold.writers, has_ended);
}

bool FlagUses::IsAwaited(const log::FlagPost& post) const {
  return job_.rounds.contains({post.serial, FlagStrength::kReached});
}

capture::Signal FlagUses::Post(uint64_t round) {
  job_.unposted.erase(round);
  job_.posted.insert(round);
  return {kFlagKey, round};
}

std::optional<capture::Signal> FlagUses::SignalOf(const log::FlagPost& post,
                                                  FlagStrength strength) {
  const auto round = job_.rounds.find({post.serial, strength});
  if (round == job_.rounds.end() || job_.posted.contains(round->second)) return std::nullopt;
  return Post(round->second);
}

std::optional<capture::Signal> FlagUses::SignalOfHostWrite(const log::Record& record) {
  const uint64_t time = record.header.time_ns;
  while (!writes_.empty() && writes_.front().time_ns <= time) writes_.pop_front();
  const auto round = host_rounds_.extract(time);
  return round ? std::optional(Post(round.mapped())) : std::nullopt;
}

std::optional<capture::Await> FlagUses::AwaitOf(const log::FlagWait& wait) {
  const auto of_host = awaited_of_host_.find({wait.address, wait.time_ns});
  const auto of_kernel = job_.rounds.find({wait.serial, wait.strength});
  uint64_t round = of_host == awaited_of_host_.end() ? 0 : of_host->second;
  if (of_kernel != job_.rounds.end() && job_.followed.contains(LaunchOf(wait.serial))) {
    round = of_kernel->second;
  }
  if (round == 0) return std::nullopt;
  if (!job_.posted.contains(round)) job_.unposted.insert(round);
  return capture::Await{kFlagKey, round};
}

std::vector<capture::Signal> FlagUses::TakeUnposted() {
  std::vector<capture::Signal> signals;
  while (!job_.unposted.empty()) signals.push_back(Post(*job_.unposted.begin()));
  return signals;
}

}  // namespace racecheck::lower
