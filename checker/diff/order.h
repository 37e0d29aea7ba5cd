// The questions that `diff` asks of one run's order, each at the cost of one reading by the
// checker.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "checker/diff/survey.h"
#include "checker/diff/tally.h"
#include "checker/job/task.h"
#include "checker/report/report.pb.h"
#include "checker/rules/kinds.h"
#include "checker/schedule/pass.h"

namespace racecheck::checker::diff {

// Some bytes that an op touches.
struct Bytes {
  uint64_t space = 0;
  geometry::Region region;
  Accessor accessor;
  std::optional<BufferInfo> buffer;
  uint32_t float_addends = 0;
  bool tagged = false;
  std::optional<uint32_t> index;  // Of its access, where that is known.

  uint64_t offset() const {
    return static_cast<uint64_t>(region.start - (buffer ? buffer->base : 0));
  }
};

// An op, and the bytes of it that are in question.
struct Suspect {
  report::Op op;
  OpId id;
  Time time = kNoTime;
  std::vector<Bytes> bytes;
};

struct Race {
  Kind kind;
  report::Op ops[2];
  Bytes bytes;
  bool certain = true;
};

struct History {
  // One on those bytes: with a suspect, or between the ops that last wrote what a suspect reads.
  std::optional<Race> race;
  std::vector<Suspect> writers;  // Those ops, with all their bytes. Whole only if there is no race.
};

class RunOrder {
 public:
  RunOrder(Survey& survey, bool strict);

  // The numbers of the first few differing ops that no differing op precedes.
  absl::StatusOr<std::set<uint64_t>> Earliest(const Counts& counts);
  // Nothing if the op never starts.
  absl::StatusOr<std::optional<Suspect>> Locate(OpId id);
  absl::StatusOr<History> Trace(std::span<const Suspect> suspects);

  std::span<const trace::Input* const> inputs() const { return survey_.inputs; }
  // Whether a reading was given up, because the order of too many queue-less ops had to be held.
  bool gave_up() const { return gave_up_; }
  // Whether a reading came upon mismatched collectives or a deadlock.
  bool is_broken() const { return is_broken_; }

 private:
  template <class T, class... Arguments>
  absl::StatusOr<std::unique_ptr<T>> Observe(const Arguments&... arguments);
  report::Op Describe(const OpInfo& op) const;

  const Survey& survey_;
  Job job_;
  bool gave_up_ = false;
  bool is_broken_ = false;
};

}  // namespace racecheck::checker::diff
