// The kinds of finding, and all that is said of each.
//
// A new kind needs changes in this folder alone: an enumerator here, its row in kinds.cc, and a
// rule that analysis.cc calls. Reports, suppressions and the library's matchers read the row.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace racecheck::checker {

// In the order in which reports list them: a kind that can cause another comes first.
enum class Kind : uint8_t {
  kCollectiveMismatch,
  kDeadlock,
  kLayerPlan,
  kLayerPlacement,
  kAmbiguousSignal,
  kUnrecordedEvent,
  kOutOfBounds,
  kUseAfterFree,
  kUseBeforeAlloc,
  kWriteWrite,
  kReadWrite,
  kAtomicOrder,
  kUninitializedRead,
  kStaleRead,
  kLayerOrder,
  kUnchecked,
  kDivergence,  // Only `diff` finds it.
};

enum class Severity : uint8_t { kWarning, kError };

// What explaining, fixing and replaying go by.
enum class Family : uint8_t {
  kOther,
  kRace,        // Two unordered accesses of one byte.
  kLifetime,    // An access, and its buffer's alloc or free.
  kWrongBytes,  // An access of other bytes than the op meant.
};

struct KindInfo {
  Kind kind;
  const char* name;
  Severity severity;  // Of a certain finding. A possible one is a warning.
  Family family;
  const char* description;
  const char* advice;                // For a finding that no fix removes.
  const char* before_buffer = "of";  // In the headline, between the name and the buffer.
  const char* one_byte = nullptr;    // Set if a single byte is the witness: what is said of it.
};

std::span<const KindInfo> AllKinds();
const KindInfo& InfoOf(Kind kind);
// Takes the place of kAtomicOrder's row where the atomics are all one op's.
const KindInfo& AtomicOrderWithinOneOp();
// Likewise for a race or a deadlock among the threads of one kernel.
const KindInfo& WithinOneKernel(Kind kind);
std::optional<Kind> KindNamed(std::string_view name);

inline const char* Name(Kind kind) { return InfoOf(kind).name; }
inline Family FamilyOf(Kind kind) { return InfoOf(kind).family; }

// Whether a finding of this kind can be two ops that lack an order.
inline bool MayLackOrder(Kind kind) {
  return FamilyOf(kind) == Family::kRace || FamilyOf(kind) == Family::kLifetime;
}

}  // namespace racecheck::checker
