#include "capture/lower/input/flag_uses.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace racecheck::lower {
namespace {

using log::FlagStrength;

constexpr uint64_t kRecordsToHoldAWriter = 1 << 16;
constexpr size_t kMostWrites = 1 << 14;
constexpr size_t kMostWorkWrites = 1 << 10;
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

bool IsAsynchronousTransfer(const log::Record& record) {
  if (record.header.type == log::Type::kFill) return !record.As<log::Fill>().blocking;
  return record.header.type == log::Type::kCopy &&
         (record.As<log::Copy>().flags & log::Copy::kBlocking) == 0;
}

bool IsBatched(const log::Record& record) {
  return record.header.type == log::Type::kCopy &&
         (record.As<log::Copy>().flags & log::Copy::kBatched) != 0;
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
    hold.has_strong_writes |= !post.is_of_whole();
    if (post.time_ns != 0) want(post.serial, FlagStrength::kSystem);
  }
  for (const log::FlagWait& wait : run.waits) {
    if (wait.serial != 0) {
      want(wait.serial, wait.strength);
      hold.writers.insert(LaunchOf(wait.serial));
    } else if (!MatchWithHost(wait)) {
      MatchWithWork(wait, hold);
    }
  }
}

bool FlagUses::MatchWithHost(const log::FlagWait& wait) {
  for (const auto& [time, bytes, is_by_host] : writes_ | std::views::reverse) {
    if (time > wait.time_ns || !bytes.Contains(Range::Sized(wait.address, 1))) continue;
    if (!is_by_host) return false;
    uint64_t& round = host_rounds_[time];
    if (round == 0) round = NewRound();
    awaited_of_host_[{wait.address, wait.time_ns}] = round;
    return true;
  }
  return false;
}

void FlagUses::MatchWithWork(const log::FlagWait& wait, Hold& hold) {
  for (WorkWrite& write : work_writes_ | std::views::reverse) {
    if (write.time_ns > wait.time_ns || !write.bytes.Contains(Range::Sized(wait.address, 1))) {
      continue;
    }
    if (!write.function && !write.is_lowered && write.round == 0) {
      write.round = transfer_rounds_[write.time_ns] = NewRound();
    }
    if (write.function) hold.functions.insert(write.function);
    awaited_of_work_[{wait.address, wait.time_ns}] = write;
    return;
  }
}

void FlagUses::Keep(WorkWrite write) {
  if (work_writes_.size() == kMostWorkWrites) work_writes_.pop_front();
  work_writes_.push_back(std::move(write));
}

void FlagUses::ForeseeWrite(const log::Record& record) {
  const bool is_by_host = record.header.type == log::Type::kHostAccess;
  const Range bytes = BytesWrittenBy(record);
  if (bytes.size() == 0) return;
  if (IsAsynchronousTransfer(record)) {
    // The copies of a batch are one op, and can have no signal of their own.
    Keep({record.header.time_ns, bytes, record.As<log::Target>().handle, IsBatched(record)});
  }
  if (!is_by_host && writes_.empty()) return;
  if (writes_.size() == kMostWrites) writes_.pop_front();
  writes_.push_back({record.header.time_ns, bytes, is_by_host});
}

void FlagUses::ForeseeWrite(const log::Record& access,
                            std::shared_ptr<const FunctionRun> function) {
  const auto logged = access.As<log::HostAccess>();
  if (!logged.write) return;
  const uint64_t time = access.header.time_ns;
  const Range certain = Range::Sized(logged.address, logged.size);
  if (logged.open_size != 0) {
    Keep({.time_ns = time,
          .bytes = Range::Sized(logged.open_address, logged.open_size),
          .function = function});
  }
  if (!writes_.empty() && writes_.size() < kMostWrites) writes_.push_back({time, certain});
  const size_t count = function->accesses.size();
  Keep({.time_ns = time, .bytes = certain, .function = std::move(function), .access = count});
}

void FlagUses::Close(const Run& run, Task& task) {
  if (run.record.first_serial == 0) return;
  job_.NoteLowered(run.record.first_serial);
  for (const log::FlagPost& post : run.posts) {
    if (post.is_of_whole()) task.posts_of_whole.push_back(post);
  }
}

bool FlagUses::IsOver(const Hold& hold, bool is_hurried) const {
  const auto has_ended = [&](uint64_t writer) { return job_.WriterOf(writer).has_value(); };
  const bool has_waited =
      job_.records >= hold.until_record || (is_hurried && !hold.has_strong_writes);
  return has_waited && std::ranges::all_of(hold.writers, has_ended) &&
         std::ranges::all_of(hold.functions, &FunctionRun::has_ended);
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

std::optional<Op> FlagUses::OpToAwait(const log::FlagWait& wait, Task& task) {
  if (const std::optional<capture::Await> await = AwaitOf(wait)) {
    task.waits_for_host |= wait.serial == 0;
    const bool acquires = wait.serial == 0 || wait.strength != FlagStrength::kReached;
    const bool is_observed = wait.is_observed != 0;
    return Op{.action = *await, .incidental = !acquires && !is_observed, .observed = is_observed};
  }
  if (wait.serial != 0) task.unsignalled.emplace_back();
  const auto found = awaited_of_work_.extract({wait.address, wait.time_ns});
  if (!found) return std::nullopt;
  const WorkWrite& write = found.mapped();
  if (write.function && !write.function->signal.key.empty()) {
    const FunctionRun& run = *write.function;
    task.waits_for_host = true;
    // Its signal comes at its end, so the flag promises that only if it is its last access.
    return Op{.action = capture::Await{run.signal.key, run.signal.round},
              .observed = !run.has_ended || write.access != run.accesses.size()};
  }
  if (write.round == 0) {
    task.unsignalled.push_back(write.function ? std::nullopt : std::optional(write.stream));
    return std::nullopt;
  }
  if (const auto open = job_.unposted.find(write.round); open != job_.unposted.end()) {
    open->second = true;
  }
  // Nothing says in which order a transfer writes its bytes.
  return Op{.action = capture::Await{kFlagKey, write.round}, .observed = true};
}

void FlagUses::AddSignalsOfWhole(const log::Record& work, Task& task) {
  const SiteId site = task.ops.empty() ? SiteId{} : task.ops.front().site;
  for (const log::FlagPost& post : std::exchange(task.posts_of_whole, {})) {
    if (const auto reached = SignalOf(post, FlagStrength::kReached)) {
      Op signal = {.site = site, .action = *reached};
      if (task.parts.empty()) {
        task.ops.insert(task.ops.begin(), std::move(signal));
      } else {
        task.parts.push_back(std::move(signal));
      }
    }
    if (const auto released = SignalOf(post, FlagStrength::kSystem)) {
      task.ops.push_back({.site = site, .action = *released});
    }
  }
  if (!IsAsynchronousTransfer(work)) return;
  const uint64_t time = work.header.time_ns;
  if (const auto round = transfer_rounds_.extract(time)) {
    task.ops.push_back({.site = site, .action = Post(round.mapped())});
  }
  const auto is_it = [&](const WorkWrite& write) { return write.time_ns == time; };
  const auto newest_first = work_writes_ | std::views::reverse;
  const auto write = std::ranges::find_if(newest_first, is_it);
  if (write != newest_first.end()) write->is_lowered = true;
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
