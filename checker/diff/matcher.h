// Pairs the units of two runs. Units with one key (step, layer, site, request and position) form a
// group. Where one queue orders a group in each run, the n-th pairs with the n-th. Otherwise file
// order means nothing, so equal units pair first, and then those with equal inputs.
//
// The runs are read side by side, and equal units cancel at once, so memory holds only what is out
// of step. If that outgrows the budget, the runs are read again for one share of the keys at a
// time. A site is in step if the surveys show that one queue runs it in each run, with the same
// keys. Its units pair at once whether they are equal or not.
//
// Take one key whose units have the digests 1, 2, 3 in one run and 1, 3, 9 in the other. The two 1s
// cancel as they are read. If each run has them on one queue, the rest pair as 2 with 3 and 3
// with 9. If not, the two 3s pair, which leaves 2 with 9 as the only difference.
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
