// write-write, read-write and atomic-order.
#pragma once

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "checker/memory/shadow.h"
#include "checker/rules/finding.h"

namespace racecheck::checker {

// The accessors conflict.
FindingKey RaceKey(Accessor a, Accessor b);

class RaceRule : ConflictListener {
 public:
  RaceRule(const Tuning& tuning, Findings& findings) : shadow_(tuning), findings_(findings) {}

  void Observe(const Task& task, Order& order);

  // Whether an op that expects a tag has raced with an earlier one.
  bool tagged_read_raced() const { return tagged_read_raced_; }

  Shadow& shadow() { return shadow_; }
  const Shadow& shadow() const { return shadow_; }

 private:
  void OnConflict(const MemoryAccess& access, const Conflict& conflict) override;
  bool HasEnough(const MemoryAccess& access, Accessor accessor) const override;
  bool IsSibling(Stamp op) const override;
  bool WantsOnlyOne() const override { return findings_.flooded(); }

  Shadow shadow_;
  Findings& findings_;
  const Task* task_ = nullptr;
  Time time_ = kNoTime;
  bool tagged_read_raced_ = false;
  std::vector<uint64_t> furthest_;  // For each process, the highest position of an op that has run.
  // Of the latest phases: the process, the place of their graph's launch if any, and `part_of`.
  std::map<Time, std::tuple<uint32_t, uint64_t, uint64_t>> wholes_;
};

}  // namespace racecheck::checker
