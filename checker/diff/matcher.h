// Pairs the units of two runs. Units with one key (step, layer, site, request and position) form a
// group. Where one queue orders a group in each run, the n-th pairs with the n-th. Otherwise file
// order means nothing, so equal units pair first, and then those with equal inputs.
//
// The runs are read side by side, and equal units cancel at once, so memory holds only what is out
// of step. If that outgrows the budget, the runs are read again for one share of the keys at a
// time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "checker/diff/survey.h"
#include "checker/diff/unit.h"

namespace racecheck::checker::diff {

struct Runs {
  Survey* survey[2];
  Alignment alignment;
  Words& words;
};

class MatchListener {
 public:
  virtual ~MatchListener() = default;

  // Comes first, and again whenever the matching starts afresh.
  virtual void Reset() = 0;
  virtual void OnPair(const Unit& a, const Unit& b, const Judgement& judgement) = 0;
  // `reconfigured`: its site has another config in the other run, which may need fewer ops.
  virtual void OnLone(int side, const Unit& unit, bool reconfigured) = 0;
  virtual void OnSkipped(int side, const Work& work, SkipReason reason) = 0;
};

// Holds about `budget` operands, at under 100 bytes each. False if no sharing out makes that do.
absl::StatusOr<bool> Match(Runs& runs, size_t budget, MatchListener& listener);

}  // namespace racecheck::checker::diff
