// Sums up a matching: which ops differ, which were found equal, and which were not compared. It
// takes a few bits for each op, and keeps only the earliest differences whole.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "checker/diff/matcher.h"

namespace racecheck::checker::diff {

// Of the ops of one run, by number.
class OpSet {
 public:
  // True if it is new.
  bool Insert(uint64_t number) {
    if (number >= bits_.size()) bits_.resize(number + number / 4 + 64);
    if (bits_[number]) return false;
    bits_[number] = true;
    ++size_;
    return true;
  }
  bool Contains(uint64_t number) const { return number < bits_.size() && bits_[number]; }
  uint64_t size() const { return size_; }

 private:
  std::vector<bool> bits_;
  uint64_t size_ = 0;
};

// Some ops, for a sentence about them.
struct CountedOps {
  void Add(int side, uint64_t number, Word site);
  void Add(int side, const Work& work) { Add(side, work.number, work.site); }
  // "12 ops (`a`, `b`)".
  std::string InWords(const Words& words) const;
  uint64_t size() const { return ops[0].size() + ops[1].size(); }

  OpSet ops[2];
  std::set<Word> sites;
};

struct Difference {
  const Unit& any() const { return units[units[0].work != nullptr ? 0 : 1]; }

  std::array<Unit, 2> units;  // One has no work if its run lacks the op.
  Judgement judgement;
};

struct Counts {
  OpSet offered[2];  // To the matching.
  OpSet matched;     // This and the next three are of the first run.
  OpSet compared;
  OpSet differing;
  OpSet misshapen;
  OpSet outputs_compared[2];  // Their results were compared, whatever the outcome.
  OpSet unlike[2];            // They differ in structure or config.

  CountedOps skipped[static_cast<size_t>(SkipReason::kCount)];
  CountedOps unhashed;
  CountedOps incomparable;  // Rows that the other run lacks, or cuts otherwise.
  CountedOps miscopied;     // Copies of different bytes, which may be hand-overs or results.
  CountedOps reconfigured;  // With equal results.
  CountedOps regraphed;

  // By op number and row. Pairs with different values, and differences of any other kind.
  std::map<std::pair<uint64_t, Row>, Difference> of_values;
  std::map<std::tuple<uint64_t, int, Row>, Difference> of_structure;

  // How far the different values reach.
  absl::flat_hash_set<uint32_t> layers;
  // The queues of `differing`, and nothing for any that does not run in line on one.
  absl::flat_hash_set<std::optional<QueueId>> queues;
  absl::flat_hash_set<uint64_t> requests;
  std::optional<std::pair<uint64_t, uint64_t>> steps;
  std::shared_ptr<const Work> last;
};

class Tally : public MatchListener, public Counts {
 public:
  // With `wanted`, only the values of those ops of the first run are kept whole.
  explicit Tally(const Runs& runs, std::set<uint64_t> wanted = {})
      : runs_(runs), wanted_(std::move(wanted)) {}

  void Reset() override { static_cast<Counts&>(*this) = {}; }
  void OnPair(const Unit& a, const Unit& b, const Judgement& judgement) override;
  void OnLone(int side, const Unit& unit, bool reconfigured) override;
  void OnSkipped(int side, const Work& work, SkipReason reason) override;

 private:
  void AddValues(const Unit& unit, const Unit& other, const Judgement& judgement);
  void AddStructure(const Difference& difference);
  bool IsMereSetUp(const Work& work) const;

  const Runs& runs_;
  std::set<uint64_t> wanted_;
};

}  // namespace racecheck::checker::diff
