#include "checker/rules/kinds.h"

#include <array>
#include <cstddef>
#include <iterator>

namespace racecheck::checker {
namespace {

using enum Family;
using enum Kind;
using enum Severity;

constexpr KindInfo kKinds[] = {
    {kCollectiveMismatch, "collective-mismatch", kError, kOther,
     "The ranks of a collective make different calls",
     "make every rank issue the same calls in the same order"},
    {kDeadlock, "deadlock", kError, kOther,
     "Ops wait for each other, or for something that never comes",
     "add the missing signal or call, or reorder the waits; group a send with its receive"},
    {kLayerPlan, "layer-plan", kError, kOther, "The plans do not give each layer one owner",
     "compute the split once, and give every component that plan"},
    {kLayerPlacement, "layer-placement", kError, kOther,
     "A layer's op or buffer is on the wrong device", "take the device from the plan"},
    {kAmbiguousSignal, "ambiguous-signal", kError, kOther,
     "More ops post a signal than its wait counts",
     "count every post, or give each use of the key its own round"},
    {kUnrecordedEvent, "unrecorded-event", kWarning, kOther,
     "A wait is for an event that was not recorded", "record the event before issuing the wait"},
    {kOutOfBounds, "out-of-bounds", kError, kWrongBytes, "An access leaves its buffer",
     "trim the access, or make the buffer larger", "access to"},
    {kUseAfterFree, "use-after-free", kError, kLifetime,
     "An access does not precede its buffer's free", "free the buffer after its last use"},
    {kUseBeforeAlloc, "use-before-alloc", kError, kLifetime,
     "An access does not follow its buffer's allocation",
     "allocate the buffer before its first use"},
    {kWriteWrite, "write-write", kError, kRace, "Unordered ops write the same bytes",
     "order the two ops, or give each its own bytes", "race on"},
    {kReadWrite, "read-write", kError, kRace, "An op reads bytes that an unordered op writes",
     "order the two ops, or give each its own bytes", "race on"},
    {kAtomicOrder, "atomic-order", kError, kRace,
     "The outcome of atomic updates depends on their order",
     "order the two ops, or give each its own bytes", "race on"},
    {kUninitializedRead, "uninitialized-read", kError, kWrongBytes,
     "An op reads bytes that nothing before it writes", "write these bytes first, or read fewer",
     "of", "is one of those that nothing before it writes"},
    {kStaleRead, "stale-read", kError, kWrongBytes,
     "An op reads another value than the one it expects",
     "check the index that the read uses, and that the expected write comes last", "of",
     "is one of those that are stale"},
    {kLayerOrder, "layer-order", kError, kOther,
     "A step does not run each layer after the one before",
     "run every planned layer, each behind the one before"},
    {kUnchecked, "unchecked", kWarning, kOther,
     "An op with an unknown footprint runs beside other work", "declare what the op touches"},
    {kDivergence, "divergence", kError, kOther, "Two runs part at this op", ""},
};

constexpr bool HasEachRowInOrder() {
  for (size_t i = 0; i < std::size(kKinds); ++i) {
    if (kKinds[i].kind != static_cast<Kind>(i)) return false;
  }
  return kKinds[std::size(kKinds) - 1].kind == kDivergence;
}
static_assert(HasEachRowInOrder());

}  // namespace

std::span<const KindInfo> AllKinds() { return kKinds; }

const KindInfo& InfoOf(Kind kind) { return kKinds[static_cast<size_t>(kind)]; }

const KindInfo& AtomicOrderWithinOneOp() {
  static constexpr KindInfo kInfo = {
      kAtomicOrder,
      "atomic-order",
      kWarning,
      kOther,
      "",
      "for the same bits on every run, write partial sums and add them in a fixed order",
      "inside one op, on"};
  return kInfo;
}

const KindInfo& WithinOneKernel(Kind kind) {
  static constexpr auto kInfos = [] {
    auto infos = std::to_array(kKinds);
    for (KindInfo& info : infos) {
      info.family = kOther;
      info.advice = "look at the barriers, fences and flags of the kernel";
      info.before_buffer = "race inside a kernel, on";
    }
    return infos;
  }();
  return kInfos[static_cast<size_t>(kind)];
}

std::optional<Kind> KindNamed(std::string_view name) {
  for (const KindInfo& info : kKinds) {
    if (info.name == name) return info.kind;
  }
  return std::nullopt;
}

}  // namespace racecheck::checker
