#include "checker/diff/tally.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/words.h"

namespace racecheck::checker::diff {
namespace {

constexpr size_t kMaxKept = 2048;

template <class Map>
void KeepIfEarly(Map& kept, const typename Map::key_type& key, const Difference& difference) {
  if (kept.size() == kMaxKept) {
    if (kept.rbegin()->first < key) return;
    kept.erase(std::prev(kept.end()));
  }
  kept.emplace(key, difference);
}

// Whether it has the shape of a copy or of one end of it, and no digests that show it is none.
bool MayHandOver(const Work& work) {
  const auto writes = std::ranges::count(work.operands, true, &Operand::writes);
  const auto reads = std::ssize(work.operands) - writes;
  if (reads == 0 || writes == 0) return !work.opaque && writes <= 1;
  return reads == 1 && writes == 1 && !(work.operands[0].digest && work.operands[1].digest);
}

}  // namespace

void CountedOps::Add(int side, uint64_t number, Word site) {
  if (ops[side].Insert(number)) sites.insert(site);
}

std::string CountedOps::InWords(const Words& words) const {
  constexpr size_t kMaxNames = 3;
  std::vector<std::string> names;
  names.reserve(sites.size());
  for (const Word site : sites) names.push_back(Quoted(words[site]));
  std::ranges::sort(names);
  if (names.size() > kMaxNames) {
    names.resize(kMaxNames);
    names.emplace_back("...");
  }
  return absl::StrCat(Count(size(), "op"), " (", absl::StrJoin(names, ", "), ")");
}

void Tally::OnSkipped(int side, const Work& work, SkipReason reason) {
  // An op that computes outside the steps may as well finish the run as set it up.
  if (reason == SkipReason::kSetUp && work.computes) return incomparable.Add(side, work);
  skipped[static_cast<size_t>(reason)].Add(side, work);
}

// Buffers are sized for the run, and what matters of them shows where they are read.
bool Tally::IsMereSetUp(const Work& work) const {
  const Alignment& alignment = runs_.alignment;
  return work.sets_up && ((alignment.has_digests && !work.computes) || alignment.placed_otherwise ||
                          alignment.batched_otherwise);
}

void Tally::OnPair(const Unit& a, const Unit& b, const Judgement& judgement) {
  const Alignment& alignment = runs_.alignment;
  const Work& work = *a.work;
  offered[0].Insert(work.number);
  offered[1].Insert(b.work->number);
  matched.Insert(work.number);
  // The n-th hand-over of two splits carries the output of different layers.
  if (alignment.placed_otherwise && work.only_moves && b.work->only_moves && !work.op.layer &&
      !judgement.identical()) {
    if (judgement.values_differ() && !(work.crosses && b.work->crosses)) {
      return miscopied.Add(0, work);
    }
    OnSkipped(0, work, SkipReason::kHandOver);
    return OnSkipped(1, *b.work, SkipReason::kHandOver);
  }
  if (judgement.inputs_compared || judgement.outputs_compared) compared.Insert(work.number);
  if (judgement.outputs_compared && !judgement.unhashed) {
    outputs_compared[0].Insert(work.number);
    outputs_compared[1].Insert(b.work->number);
  }
  if (judgement.shape_differs) misshapen.Insert(work.number);
  if (judgement.unhashed) unhashed.Add(0, work);
  if (work.graph != b.work->graph) regraphed.Add(0, work);

  if (judgement.values_differ()) {
    AddValues(a, b, judgement);
  } else if (!judgement.work_differs()) {
    if (judgement.config_differs) reconfigured.Add(0, work);
  } else if (!judgement.config_differs && IsMereSetUp(work)) {
    OnSkipped(0, work, SkipReason::kSetUp);
  } else if (!judgement.config_differs && alignment.batched_otherwise) {
    incomparable.Add(0, work);
  } else {
    AddStructure({{a, b}, judgement});
  }
}

void Tally::OnLone(int side, const Unit& unit, bool is_reconfigured) {
  const Alignment& alignment = runs_.alignment;
  const Work& work = *unit.work;
  const Survey& other = *runs_.survey[1 - side];
  const bool is_foreign = other.CountOf(work.site).all == 0;
  offered[side].Insert(work.number);
  if (is_reconfigured) {
    reconfigured.Add(side, work);
  } else if (IsMereSetUp(work)) {
    OnSkipped(side, work, SkipReason::kSetUp);
  } else if (alignment.placed_otherwise ? work.only_moves || (is_foreign && MayHandOver(work))
                                        : work.only_moves && is_foreign) {
    OnSkipped(side, work, SkipReason::kHandOver);
  } else if (alignment.batched_otherwise || !other.missing.empty() ||
             (alignment.placed_otherwise && is_foreign)) {
    incomparable.Add(side, work);
  } else {
    Difference difference;
    difference.units[side] = unit;
    AddStructure(difference);
  }
}

void Tally::AddValues(const Unit& unit, const Unit& other, const Judgement& judgement) {
  const Work& work = *unit.work;
  differing.Insert(work.number);
  queues.insert(work.op.is_in_line() ? work.op.queue : std::nullopt);
  const bool is_late =
      of_values.size() == kMaxKept && of_values.rbegin()->first.first < work.number;
  if (!is_late && (wanted_.empty() || wanted_.contains(work.number))) {
    const auto same_op = of_values.lower_bound({work.number, {}});
    const bool is_known = same_op != of_values.end() && same_op->first.first == work.number;
    if (!is_known || unit.row < same_op->first.second) {
      if (is_known) of_values.erase(same_op);
      KeepIfEarly(of_values, {work.number, unit.row}, {{unit, other}, judgement});
    }
  }
  if (work.op.layer) layers.insert(*work.op.layer);
  if (unit.row.first != 0) requests.insert(unit.row.first);
  if (const std::optional<uint64_t> step = work.op.step) {
    const auto [low, high] = steps.value_or(std::pair(*step, *step));
    steps = {std::min(low, *step), std::max(high, *step)};
  }
  if (!last || std::tie(last->op.step, last->number) < std::tie(work.op.step, work.number)) {
    last = unit.work;
  }
}

void Tally::AddStructure(const Difference& difference) {
  const Unit& unit = difference.any();
  const int side = &unit == &difference.units[0] ? 0 : 1;
  unlike[side].Insert(unit.work->number);
  KeepIfEarly(of_structure, {unit.work->number, side, unit.row}, difference);
}

}  // namespace racecheck::checker::diff
