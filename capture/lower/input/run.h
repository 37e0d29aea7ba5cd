// An Execution record with its tail taken apart. It borrows its texts from the record, whose bytes
// it keeps.
#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <vector>

#include "capture/log/reader.h"
#include "capture/log/records.h"

namespace racecheck::lower {

struct Run {
  struct Hazard {
    log::Hazard record;
    std::string_view detail;
    std::string_view advice;
    std::array<std::string_view, 2> files;
  };
  // Its ties are known to name waits and posts of the run.
  struct Phase {
    log::KernelThread at;
    std::string_view shortfall;
    std::string_view file;
    std::vector<log::Phase::Tie> waits;
    std::vector<log::Phase::Tie> posts;
    std::vector<log::Touch> touches;
  };

  static Run Of(const log::Record& record);

  bool ran() const { return record.outcome == log::Execution::kRan; }
  bool Has(log::Execution::Flag flag) const { return (record.flags & flag) != 0; }
  bool HasStrongLoads() const;
  bool was_substituted() const { return Has(log::Execution::kSubstituted); }

  log::Execution record;
  std::vector<log::Touch> touches;
  std::vector<log::Stray> strays;
  std::string_view indices;
  std::string_view reason;
  std::vector<std::string_view> files;  // By stray.
  std::vector<Hazard> hazards;
  std::vector<log::FlagWait> waits;
  std::vector<log::FlagPost> posts;
  std::vector<Phase> phases;
  std::string_view values;  // Still encoded.
  std::shared_ptr<const void> owner;
};

}  // namespace racecheck::lower
