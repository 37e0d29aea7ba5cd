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
