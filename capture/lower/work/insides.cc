#include "capture/lower/work/insides.h"

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "capture/lower/memory/access.h"

namespace racecheck::lower {
namespace {

using log::FlagStrength;

std::string NameOf(const log::KernelThread& at) {
  if (at.is_any_block) return "a block that has ended";
  return absl::StrCat("block (", absl::StrJoin(at.block, ", "), "), ",
                      at.is_any_lane ? "the warp of thread (" : "thread (",
                      absl::StrJoin(at.thread, ", "), ")");
}

std::optional<Mode> ModeOf(const log::KernelThread& at) {
  if (at.mode == 0) return std::nullopt;
  if (at.mode == log::Touch::kRead) return Mode::kRead;
  return at.mode == log::Touch::kAtomic ? Mode::kAtomic : Mode::kWrite;
}

bool IsValid(const log::Hazard& hazard) {
  const std::optional<Mode> a = ModeOf(hazard.sides[0]);
  const std::optional<Mode> b = ModeOf(hazard.sides[1]);
  if (!a && !b) return hazard.side_count == 1 || hazard.side_count == 2;
  return a && b && hazard.side_count == 2 && hazard.size != 0 &&
         (a != Mode::kRead || b != Mode::kRead);
}

// Returns what other parts call it.
OpId AddPart(Op part, Task& task) {
  part.part_of = task.ops.front().part_of;
  task.parts.push_back(std::move(part));
  return OpId{task.parts.size()};
}

}  // namespace

Access Insides::BytesOf(const log::Hazard& hazard, uint32_t device) {
  Access bytes = Span(Mode::kRead, hazard.address, hazard.size);
  if (hazard.shared_bytes != 0) {
    BufferId& buffer = shared_memories_[{device, hazard.shared_bytes}];
    if (buffer == BufferId{}) {
      buffer = out_.AddBuffer({{.given = "shared memory"}, hazard.shared_bytes, device});
    }
    bytes.buffer = buffer;
    return bytes;
  }
  std::vector<Access> resolved;
  space_.Resolve(bytes, AddressSpace::Accessor::kKernel, resolved);
  return resolved.empty() ? bytes : resolved.front();
}

void Insides::AddHazards(const Run& run, uint32_t device, Task& task) {
  const SiteId launch = task.ops.front().site;
  if (run.Has(log::Execution::kMayHideRaces)) {
    remarks_.Gap("not all the accesses of {} could be checked for races among its threads", launch);
  }
  std::set<std::array<std::pair<SiteId, std::optional<Mode>>, 2>> seen;
  for (const auto& [record, detail, advice, files] : run.hazards) {
    if (!IsValid(record)) {
      remarks_.Gap("its log has a damaged record of a race or a hang inside {}", launch);
      continue;
    }
    Hazard hazard = {{}, BytesOf(record, device), std::string(detail), std::string(advice)};
    for (uint32_t side = 0; side < record.side_count; ++side) {
      const log::KernelThread& at = record.sides[side];
      hazard.threads.push_back(
          {sites_.Inside(launch, files[side], at.line), ModeOf(at), NameOf(at)});
    }
    if (files[0].empty() && record.sides[0].line != 0) {
      remarks_.Note(
          "places inside kernels are lines of PTX; compile with -lineinfo to get source lines");
    }
    // A line is often several instructions, and a launch counts once.
    const auto key_of = [](const Hazard::Thread& each) { return std::pair(each.site, each.mode); };
    const auto [a, b] = std::pair(key_of(hazard.threads.front()), key_of(hazard.threads.back()));
    if (seen.insert({std::min(a, b), std::max(a, b)}).second)
      task.hazards.push_back(std::move(hazard));
  }
}

void Insides::NoteUnfollowedPolls(const Run& run, Task& task) {
  if (!run.Has(log::Execution::kFlagsAreFollowed) && run.HasStrongLoads()) {
    task.ops.front().part_of = ++wholes_;
  }
}

void Insides::AddHazard(const footprint::Collision& collision, Task& task) {
  const auto blocks = [&](Mode mode, bool is_first) {
    const std::string axis(1, "xyz"[collision.reader.axis]);
    return Hazard::Thread{task.ops.front().site, mode,
                          absl::StrCat("a block whose ", axis, is_first ? " is 0" : " is not 0")};
  };
  const bool first_reads = collision.reader.is_first != 0;
  task.hazards.push_back({{blocks(Mode::kRead, first_reads), blocks(Mode::kWrite, !first_reads)},
                          BytesOf({.address = collision.address, .size = 1}, 0),
                          "nothing orders the two blocks",
                          "write to other bytes than the kernel reads, or split it in two"});
}

bool Insides::NeedsPhases(const Run& run) {
  if (run.record.first_serial != 0) flags_.Close(run);
  const auto is_awaited = [&](const log::FlagPost& post) { return flags_.IsAwaited(post); };
  return !run.waits.empty() || std::ranges::any_of(run.posts, is_awaited);
}

void Insides::AddSignals(const log::FlagPost& post,
                         std::map<FlagStrength, std::vector<OpId>> before, Task& task) {
  const std::optional<capture::Signal> reached = flags_.SignalOf(post, FlagStrength::kReached);
  if (!reached) return;
  const SiteId launch = task.ops.front().site;
  std::vector<OpId> after = {AddPart({.site = sites_.Renamed(launch, "set a flag"),
                                      .action = *reached,
                                      .after = before[FlagStrength::kReached]},
                                     task)};
  // What is released to the system is released to the device too.
  for (const FlagStrength strength : {FlagStrength::kSystem, FlagStrength::kDevice}) {
    after.insert(after.end(), before[strength].begin(), before[strength].end());
    if (const auto signal = flags_.SignalOf(post, strength)) {
      after = {AddPart(
          {.site = sites_.Renamed(launch, "release a flag"), .action = *signal, .after = after},
          task)};
    }
  }
  if (post.time_ns != 0) task.posts_to_host.push_back(post);
}

std::vector<Insides::Phase> Insides::AddPhases(const Run& run, Task& task) {
  const SiteId launch = task.ops.front().site;
  task.ops.front().part_of = ++wholes_;
  task.ops.push_back({launch});
  std::vector<OpId> awaits;  // By wait. None if its write is not known.
  for (const log::FlagWait& wait : run.waits) {
    const std::optional<capture::Await> await = flags_.AwaitOf(wait);
    if (!await) {
      awaits.emplace_back();
      continue;
    }
    task.waits_for_host |= wait.serial == 0;
    const bool acquires = wait.serial == 0 || wait.strength != FlagStrength::kReached;
    const SiteId site = sites_.Renamed(launch, acquires ? "acquire a flag" : "see a flag");
    awaits.push_back(AddPart({.site = site, .action = *await, .incidental = !acquires}, task));
  }
  std::vector<Phase> phases;
  std::vector<std::map<FlagStrength, std::vector<OpId>>> before(run.posts.size());
  for (const Run::Phase& phase : run.phases) {
    Op part = {.site = sites_.Inside(launch, phase.file, phase.at.line), .part = NameOf(phase.at)};
    if (!phase.shortfall.empty()) part.part.append(", ").append(phase.shortfall);
    for (const log::Phase::Tie tie : phase.waits) part.after.push_back(awaits[tie.index]);
    phases.push_back({task.parts.size(), std::erase(part.after, OpId{}) != 0});
    const OpId id = AddPart(std::move(part), task);
    for (const auto [post, strength] : phase.posts) before[post][strength].push_back(id);
  }
  for (size_t post = 0; post < run.posts.size(); ++post) {
    AddSignals(run.posts[post], std::move(before[post]), task);
  }
  return phases;
}

}  // namespace racecheck::lower
