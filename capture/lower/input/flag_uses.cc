#include "capture/lower/input/flag_uses.h"

#include <algorithm>
#include <ranges>

namespace racecheck::lower {
namespace {

using log::FlagStrength;

constexpr uint64_t kRecordsToHoldAWriter = 1 << 16;
constexpr size_t kMostWrites = 1 << 14;
constexpr size_t kMostLowered = 1 << 16;

uint64_t LaunchOf(uint64_t serial) {
  return serial >> log::kBitsOfFlagWrites << log::kBitsOfFlagWrites;
}

uint64_t ProcessOf(uint64_t serial) {
  return serial >> (log::kBitsOfFlagWrites + log::kBitsOfLaunches);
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

std::optional<FlagJob::Writer> FlagJob::WriterOf(uint64_t serial) const {
  if (const auto known = writers.find(LaunchOf(serial)); known != writers.end())
    return known->second;
  const auto highest = forgotten.find(ProcessOf(serial));
  if (highest == forgotten.end() || highest->second < LaunchOf(serial)) return std::nullopt;
  return Writer{.is_lowered = true};
}

void FlagJob::NoteLowered(uint64_t first_serial) {
  writers[first_serial].is_lowered = true;
  lowered.push_back(first_serial);
  if (lowered.size() <= kMostLowered) return;
  const uint64_t oldest = lowered.front();
  lowered.pop_front();
  writers.erase(oldest);
  uint64_t& highest = forgotten[ProcessOf(oldest)];
  highest = std::max(highest, oldest);
  auto round = rounds.lower_bound({oldest, FlagStrength::kReached});
  for (; round != rounds.end() && LaunchOf(round->first.first) == oldest;
       round = rounds.erase(round)) {
    const auto open = unposted.find(round->second);
    if (open != unposted.end() && !open->second) unposted.erase(open);
  }
}

uint64_t FlagUses::NewRound() {
  job_.unposted[++job_.last_round] = false;
  return job_.last_round;
}

void FlagUses::Foresee(const Run& run, Hold& hold) {
  const auto want = [&](uint64_t serial, FlagStrength strength) {
    if (job_.WriterOf(serial).value_or(FlagJob::Writer()).is_lowered) return;
    // Each of the stronger signals follows the weakest.
    for (const FlagStrength each : {FlagStrength::kReached, strength}) {
      if (!job_.rounds.contains({serial, each})) job_.rounds[{serial, each}] = NewRound();
    }
  };
  job_.writers[run.record.first_serial].has_phases = !run.posts.empty();
  for (const log::FlagPost& post : run.posts) {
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
      if (round == 0) round = NewRound();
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
  const auto has_ended = [&](uint64_t writer) { return job_.WriterOf(writer).has_value(); };
  return job_.records >= hold.until_record && std::ranges::all_of(hold.writers, has_ended);
}

bool FlagUses::IsAwaited(const log::FlagPost& post) const {
  return job_.rounds.contains({post.serial, FlagStrength::kReached});
}

capture::Signal FlagUses::Post(uint64_t round) {
  job_.unposted.erase(round);
  return {kFlagKey, round};
}

std::optional<capture::Signal> FlagUses::SignalOf(const log::FlagPost& post,
                                                  FlagStrength strength) {
  const auto round = job_.rounds.find({post.serial, strength});
  if (round == job_.rounds.end() || !job_.unposted.contains(round->second)) return std::nullopt;
  return Post(round->second);
}

std::optional<capture::Signal> FlagUses::SignalOfHostWrite(const log::Record& record) {
  const uint64_t time = record.header.time_ns;
  while (!writes_.empty() && writes_.front().time_ns <= time) writes_.pop_front();
  const auto round = host_rounds_.extract(time);
  return round ? std::optional(Post(round.mapped())) : std::nullopt;
}

std::optional<capture::Await> FlagUses::AwaitOf(const log::FlagWait& wait) {
  const auto of_host = awaited_of_host_.extract({wait.address, wait.time_ns});
  const auto of_kernel = job_.rounds.find({wait.serial, wait.strength});
  uint64_t round = of_host ? of_host.mapped() : 0;
  if (of_kernel != job_.rounds.end() &&
      job_.WriterOf(wait.serial).value_or(FlagJob::Writer()).has_phases) {
    round = of_kernel->second;
  }
  if (round == 0) return std::nullopt;
  if (const auto open = job_.unposted.find(round); open != job_.unposted.end()) open->second = true;
  return capture::Await{kFlagKey, round};
}

std::vector<capture::Signal> FlagUses::TakeUnposted() {
  std::vector<capture::Signal> signals;
  for (const auto& [round, is_awaited] : job_.unposted) {
    if (is_awaited) signals.push_back({kFlagKey, round});
  }
  std::erase_if(job_.unposted, [](const auto& entry) { return entry.second; });
  return signals;
}

}  // namespace racecheck::lower
