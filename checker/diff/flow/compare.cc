#include "checker/diff/flow/compare.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/diff/flow/cause.h"
#include "checker/diff/flow/structure.h"
#include "checker/diff/tally.h"
#include "checker/report/words.h"
#include "common/status.h"

namespace racecheck::checker::diff::flow {
namespace {

using State = Match::State;

class Comparison {
 public:
  Comparison(const Lineup& lineup, const Question& question)
      : lineup_(lineup), question_(question), names_(question.names) {}

  absl::StatusOr<Outcome> Run() && {
    Tally();
    if (lineup_.shares_no_request) {
      outcome_.doubts.emplace_back("no request has the same label in both runs");
      return std::move(outcome_);
    }
    const Results results = FindDifferingResults(lineup_);
    const std::optional<Parting> parting = FindParting(lineup_, results);
    // With values missing, an op may seem to lack a counterpart that was only not run.
    if (parting && (unhashed_.size() == 0 || IsOfHashedPair(*parting))) {
      ASSIGN_OR_RETURN(outcome_.finding, Explain(lineup_, *parting, names_, question_.strict));
    } else if (unhashed_.size() != 0) {
      CompareWithoutValues();
    } else {
      SayWhatWasLeftOut(results);
    }
    return std::move(outcome_);
  }

 private:
  void Tally() {
    report::Determinism::Comparison& counts = outcome_.counts;
    for (const int side : {0, 1}) {
      const Side& own = lineup_.sides[side];
      uint64_t same = 0;
      for (NodeId id = 0; id < own.size(); ++id) {
        const auto& [state, counterpart] = own.matches[id];
        same += state == State::kSame;
        if (state == State::kUnhashed) unhashed_.Add(side, id, own[id].name);
        if (state == State::kLone) lone_.Add(side, id, own[id].name);
        if (side != 0) continue;
        if (state == State::kDiffers) differing_.Add(side, id, own[id].name);
        if (state == State::kSame && counterpart && own[id].computes() &&
            own[id].config != lineup_.sides[1][*counterpart].config) {
          reconfigured_.Add(side, id, own[id].name);
        }
      }
      counts.set_compared_ops(std::max(counts.compared_ops(), same + differing_.size()));
    }
    counts.set_differing_ops(differing_.size());
    counts.set_matched_ops(counts.compared_ops());
  }

  bool IsOfHashedPair(const Parting& parting) const {
    return parting.nodes[0] && lineup_.sides[0].matches[*parting.nodes[0]].state == State::kDiffers;
  }

  void CompareWithoutValues() {
    Structure structure = CompareStructure(lineup_, names_);
    outcome_.counts.set_matched_ops(structure.matched_ops);
    outcome_.doubts.push_back(outcome_.counts.compared_ops() == 0
                                  ? "values were not compared: they need kernels that run on a "
                                    "virtual device, under `verify` or `run --digests`"
                                  : "values were not compared for " +
                                        unhashed_.InWords(lineup_.words) +
                                        " that were not run, or not hashed");
    outcome_.is_alike = !structure.finding && !structure.doubt;
    outcome_.finding = std::move(structure.finding);
    if (structure.doubt) outcome_.doubts.push_back(*std::move(structure.doubt));
  }

  // A stand-in treats all rows alike, whatever the real kernel would do.
  void DoubtStandIns(int side) {
    const std::set<Lineup::Launch> others = lineup_.LaunchesOf(1 - side);
    for (const Node& node : lineup_.sides[side].flow.nodes) {
      const bool is_resized = lineup_.smaller || node.has_equal_rows();
      if (!is_resized || !lineup_.HasStandIn(node) || others.contains(lineup_.LaunchOf(node)))
        continue;
      outcome_.doubts.push_back(absl::StrCat(
          "the bits were equal, but a GPU's need not be: ",
          Whereabouts(Describe(lineup_.sides[side].run, node.op)),
          " is the first op whose config depends on the batch, and whose real kernel was not run"));
      return;
    }
  }

  void SayWhatWasLeftOut(const Results& results) {
    if (results.incomparable) {
      const auto [side, id] = *results.incomparable;
      outcome_.doubts.push_back(
          absl::StrCat("the runs cut their results into different pieces, first at ",
                       Whereabouts(Describe(lineup_.sides[side].run, lineup_.sides[side][id].op)),
                       "; `verify` cuts them into equal rows where it can, and "
                       "racecheck_label_rows always does"));
      return;
    }
    if (outcome_.counts.compared_ops() == outcome_.counts.differing_ops()) {
      outcome_.doubts.emplace_back("no result was found in both runs");
    }
    // Only labels say whose bytes are whose once the host has them.
    if (question_.prints_otherwise && !lineup_.goes_by_labels) {
      outcome_.doubts.push_back(absl::StrCat(
          names_[0], " and ", names_[1],
          " print different text, so the host may put equal results in other places or lose some; "
          "label a batch's rows, or send text that must differ to standard error"));
    }
    DoubtStandIns(lineup_.smaller.value_or(0));
    const auto note = [&](const CountedOps& ops, const char* words) {
      if (ops.size() != 0) outcome_.notes.push_back(ops.InWords(lineup_.words) + words);
    };
    note(reconfigured_, " had another config, which changed no result this time");
    if (lineup_.smaller || lineup_.goes_by_labels) {
      outcome_.is_by_rows = true;
      return;
    }
    if (results.extra) {
      const auto [side, id] = *results.extra;
      outcome_.doubts.push_back(
          absl::StrCat("only ", names_[side], " reads back the results of ",
                       Whereabouts(Describe(lineup_.sides[side].run, lineup_.sides[side][id].op))));
    }
    note(lone_, " had no counterpart, and changed no result");
    note(differing_, " wrote different bytes, which changed no result this time");
  }

  const Lineup& lineup_;
  const Question& question_;
  const RunNames& names_;
  Outcome outcome_;
  CountedOps unhashed_;
  CountedOps lone_;
  CountedOps differing_;
  CountedOps reconfigured_;
};

}  // namespace

absl::StatusOr<Outcome> Compare(const Question& question, RowSizes& row_sizes) {
  std::vector<Side> sides;
  for (const int side : {0, 1}) {
    ASSIGN_OR_RETURN(std::optional<Flow> flow, ReadFlow(*question.runs[side], question.words));
    if (!flow) {
      return Outcome{.doubts = {absl::StrCat(question.names[side],
                                             " is too long to compare; make it shorter")}};
    }
    sides.push_back({*question.runs[side], *std::move(flow)});
  }
  const Lineup lineup(std::move(sides[0]), std::move(sides[1]), question.words, question.requests,
                      question.is_repeat, row_sizes);
  return Comparison(lineup, question).Run();
}

}  // namespace racecheck::checker::diff::flow
