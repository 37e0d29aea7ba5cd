#include "checker/rules/single_op.h"

#include "absl/strings/str_cat.h"
#include "checker/report/words.h"

namespace racecheck::checker {
namespace {

// Two addends give one sum in either order.
constexpr uint32_t kAddendsThatRoundByOrder = 3;

}  // namespace

std::string DescribeAddends(uint32_t addends) {
  const std::string many = addends == UINT32_MAX ? "an unknown number of" : absl::StrCat(addends);
  return absl::StrCat("it adds ", many, " floats into one element in no fixed order");
}

void CheckWait(const Task& task, Time time, Findings& findings) {
  const bool ambiguous = task.defect == Task::Defect::kAmbiguousSignal;
  Witness* witness = findings.Add(
      {ambiguous ? Kind::kAmbiguousSignal : Kind::kUnrecordedEvent, task.op.site}, time);
  if (witness == nullptr) return;
  witness->parties = {Party::Current(task, time, "wait")};
  witness->subject =
      ambiguous ? absl::StrCat("more ops post ", Quoted(task.channel), " than its wait counts")
                : "a wait for an event that has not been recorded";
  witness->details = {ambiguous ? "the wrong posts can end the wait, so it orders nothing"
                                : "the wait returns at once, so it orders nothing"};
}

void AddHazard(const Hazard& hazard, Findings& findings) {
  const Hazard::Thread& first = hazard.threads.front();
  const Hazard::Thread& last = hazard.threads.back();
  const bool reads = first.mode == trace::Mode::kRead || last.mode == trace::Mode::kRead;
  const Kind race = reads ? Kind::kReadWrite : Kind::kWriteWrite;
  FindingKey key(first.mode ? race : Kind::kDeadlock, first.op.site, last.op.site);
  key.is_within_kernel = true;
  Witness* witness = findings.Add(key);
  if (witness == nullptr) return;
  for (const auto& [op, mode, name] : hazard.threads) {
    Party& party = witness->parties.emplace_back(
        Party{.op = op, .role = mode ? Role(*mode) : "blocked", .thread = name});
    if (!mode) continue;
    party.region = hazard.bytes;
    party.buffer = hazard.buffer;
  }
  if (!first.mode) witness->subject = "the threads of a kernel wait for ever";
  if (!first.mode && hazard.buffer) {
    const auto offset = static_cast<uint64_t>(hazard.bytes.start - hazard.buffer->base);
    witness->details = {
        absl::StrCat("the flag is at byte ", offset, " of ", Quoted(hazard.buffer->name))};
  }
  witness->details.insert(witness->details.end(), hazard.details.begin(), hazard.details.end());
  witness->advice = hazard.advice;
}

void CheckAccesses(const Task& task, Time time, Findings& findings) {
  for (const MemoryAccess& access : task.accesses) {
    const SiteId site = access.accessor.site;
    if (!access.accessor.approximate && access.leaves_buffer) {
      if (Witness* witness = findings.Add({Kind::kOutOfBounds, site}, time)) {
        witness->parties = {PartyOf(task, time, access)};
      }
    }
    if (access.float_addends >= kAddendsThatRoundByOrder) {
      if (Witness* witness = findings.Add({Kind::kAtomicOrder, site}, time)) {
        witness->parties = {PartyOf(task, time, access)};
        witness->details = {DescribeAddends(access.float_addends)};
      }
    }
  }
}

}  // namespace racecheck::checker
