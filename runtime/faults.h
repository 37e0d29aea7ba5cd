// Small mistakes that a real engine could make. Each is a branch in model code that changes what
// is submitted to the devices. The device layer cannot see this header, so no fault can alter the
// trace without altering the run.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace racecheck::runtime {

enum class Fault : uint8_t {
  kNone,
  kMissingBoundaryWait,
  kSharedWorkspace,
  kSplitKAtomics,
  kMissingExitBarrier,
  kUploadCutsAtHalf,
  kMissingFullBarrier,
  kTreeMissingEntryBarrier,
  kTreeMissingFullBarrier,
  kTreeMissingExitBarrier,
  kTreeCopyOnSideStream,
  kRanksDisagree,
  kSmallAllGatherScratch,
  kStaleFlag,
  kFlagNeverSet,
  kTwoStreamAtomics,
  kGdnRowsShareState,
  kWrongRowState,
  kStateNotCleared,
  kEarlyBlockReuse,
  kLateBlockAllocation,
  kCacheOnFirstDevice,
  kSkippedLayer,
};

// The least that a mistake needs in order to matter, and to show.
struct FaultNeeds {
  int stages = 1;
  int ranks = 1;
  bool gdn = false;     // A model with such layers.
  bool drafts = false;  // A verifying pass, and another pass after it.
  bool tiles = false;   // A trace of each workgroup.
};

struct FaultInfo {
  Fault fault;
  std::string_view name;
  std::string_view finding;  // The kind that racecheck reports on every run.
  FaultNeeds needs;
};

inline constexpr std::array kFaults = {
    FaultInfo{Fault::kMissingBoundaryWait, "missing-boundary-wait", "read-write", {.stages = 2}},
    FaultInfo{Fault::kSharedWorkspace, "shared-workspace", "write-write"},
    FaultInfo{Fault::kSplitKAtomics, "split-k-atomics", "atomic-order"},
    FaultInfo{Fault::kMissingExitBarrier, "missing-exit-barrier", "read-write", {.ranks = 2}},
    FaultInfo{Fault::kUploadCutsAtHalf, "upload-cuts-at-half", "layer-plan", {.stages = 3}},
    FaultInfo{Fault::kMissingFullBarrier, "missing-full-barrier", "read-write", {.ranks = 2}},
    FaultInfo{
        Fault::kTreeMissingEntryBarrier, "tree-missing-entry-barrier", "read-write", {.ranks = 2}},
    FaultInfo{
        Fault::kTreeMissingFullBarrier, "tree-missing-full-barrier", "read-write", {.ranks = 2}},
    FaultInfo{
        Fault::kTreeMissingExitBarrier, "tree-missing-exit-barrier", "read-write", {.ranks = 2}},
    FaultInfo{Fault::kTreeCopyOnSideStream, "tree-copy-on-side-stream", "read-write", {.ranks = 2}},
    FaultInfo{Fault::kRanksDisagree, "ranks-disagree", "collective-mismatch", {.ranks = 2}},
    FaultInfo{
        Fault::kSmallAllGatherScratch, "small-all-gather-scratch", "out-of-bounds", {.ranks = 2}},
    FaultInfo{Fault::kStaleFlag, "stale-stream-k-flag", "ambiguous-signal", {.tiles = true}},
    FaultInfo{Fault::kFlagNeverSet, "stream-k-flag-never-set", "deadlock", {.tiles = true}},
    FaultInfo{Fault::kTwoStreamAtomics, "two-stream-atomics", "atomic-order"},
    FaultInfo{Fault::kGdnRowsShareState,
              "gdn-rows-share-state",
              "write-write",
              {.gdn = true, .drafts = true, .tiles = true}},
    FaultInfo{
        Fault::kWrongRowState, "wrong-row-state", "stale-read", {.gdn = true, .drafts = true}},
    FaultInfo{Fault::kStateNotCleared, "state-not-cleared", "uninitialized-read", {.gdn = true}},
    FaultInfo{Fault::kEarlyBlockReuse, "early-block-reuse", "use-after-free"},
    FaultInfo{Fault::kLateBlockAllocation, "late-block-allocation", "use-before-alloc"},
    FaultInfo{
        Fault::kCacheOnFirstDevice, "cache-on-first-device", "layer-placement", {.stages = 2}},
    FaultInfo{Fault::kSkippedLayer, "skipped-layer", "layer-order", {.stages = 2}},
};

constexpr FaultNeeds NeedsOf(Fault fault) {
  for (const FaultInfo& info : kFaults) {
    if (info.fault == fault) return info.needs;
  }
  return {};
}

}  // namespace racecheck::runtime
