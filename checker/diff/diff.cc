#include "checker/diff/diff.h"

#include <algorithm>
#include <deque>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/diff/blame.h"
#include "checker/diff/flow/compare.h"
#include "checker/report/enums.h"
#include "checker/report/phrases.h"
#include "checker/report/words.h"
#include "checker/triage/fingerprint.h"
#include "common/dcheck.h"
#include "common/status.h"

namespace racecheck::checker {
namespace diff {
namespace {

// Of differences that the order does not tell apart: the lower step, then the lower layer, and then
// an op that made its difference rather than met it.
bool ComesFirst(const Difference& a, const Difference& b) {
  const Work& x = *a.any().work;
  const Work& y = *b.any().work;
  if (x.op.step && y.op.step && x.op.step != y.op.step) return x.op.step < y.op.step;
  if (x.op.layer && y.op.layer && x.op.layer != y.op.layer) return x.op.layer < y.op.layer;
  return !a.judgement.inputs_differ && b.judgement.inputs_differ;
}

enum class Result : uint8_t { kSame, kDiffers, kUnknown, kUnrelated, kAlike };

const char* Name(Result result) {
  constexpr const char* kNames[] = {"same", "differs", "unknown", "unrelated", "alike"};
  return kNames[static_cast<int>(result)];
}

// Runs share the first, so each would repeat what is said of it.
void AddOnce(const std::string& text, google::protobuf::RepeatedPtrField<std::string>& texts) {
  if (std::ranges::count(texts, text) == 0) *texts.Add() = text;
}

// Of runs that a recorder has labelled.
class Comparison {
 public:
  Comparison(Survey& a, Survey& b, std::array<std::string, 2> names, Words& words,
             const DiffOptions& options, report::Report& report)
      : runs_{{&a, &b}, {a, b, options.requests}, words},
        names_(std::move(names)),
        options_(options),
        tally_(runs_),
        report_(report) {}

  absl::Status Run() {
    report::Determinism::Comparison& out = *report_.mutable_determinism()->add_comparisons();
    out.set_run(names_[1]);
    ASSIGN_OR_RETURN(const bool fits, Match(runs_, options_.budget, tally_));
    for (const int side : {0, 1}) {
      const Survey& survey = *runs_.survey[side];
      for (const std::string& reason : survey.missing) Doubt(names_[side] + ": " + reason);
      if (survey.sites.empty()) Doubt(names_[side] + " has no ops to compare");
    }
    if (!fits) Doubt(Both() + " list their ops in orders too far apart to be held in memory");
    if (!fits || runs_.survey[0]->sites.empty() || runs_.survey[1]->sites.empty()) {
      out.set_outcome(Name(Result::kUnknown));
      return absl::OkStatus();
    }
    if (const std::optional<std::string> reason = WhyUnrelated()) {
      Doubt(absl::StrCat(Both(), " do not line up: ", *reason));
      out.set_outcome(Name(Result::kUnrelated));
      return absl::OkStatus();
    }
    out.set_matched_ops(tally_.matched.size());
    out.set_compared_ops(tally_.compared.size());
    out.set_differing_ops(tally_.differing.size());
    const bool differs = !tally_.of_values.empty() || !tally_.of_structure.empty();
    SayWhatWasLeftOut(differs);
    out.set_outcome(Name(differs     ? Result::kDiffers
                         : in_doubt_ ? Result::kUnknown
                                     : Result::kSame));
    return differs ? AddFinding() : absl::OkStatus();
  }

 private:
  std::string Both() const { return absl::StrCat(names_[0], " and ", names_[1]); }

  void Doubt(const std::string& reason) {
    in_doubt_ = true;
    AddOnce(reason, *report_.mutable_not_checked());
  }

  std::optional<std::string> WhyUnrelated() const {
    const Alignment& alignment = runs_.alignment;
    if (alignment.by_request && alignment.requests[0].empty()) {
      return "no request has the same id in both; pair two with --request";
    }
    const uint64_t fewer = std::min(tally_.offered[0].size(), tally_.offered[1].size());
    const uint64_t matched = tally_.matched.size();
    if (matched == 0) return "no op of one has the site, step and layer of an op of the other";
    if (2 * matched < fewer) {
      return absl::StrCat("only ", WithCommas(matched), " of ", Count(fewer, "op"),
                          " have the site, step and layer of an op of the other");
    }
    constexpr uint64_t kEnoughToJudgeShapes = 8;
    if (matched >= kEnoughToJudgeShapes && 10 * tally_.misshapen.size() > 9 * matched &&
        tally_.compared.size() == tally_.differing.size() && alignment.has_digests &&
        !alignment.batched_otherwise) {
      return "their ops share names, but neither sizes nor values";
    }
    return std::nullopt;
  }

  std::string Ops(const CountedOps& ops) const { return ops.InWords(runs_.words); }

  void SayWhatWasLeftOut(bool differs) {
    const Alignment& alignment = runs_.alignment;
    const std::string prefix = report_.determinism().runs_size() > 2 ? names_[1] + ": " : "";
    const auto note = [&](const std::string& text) { report_.add_notes(prefix + text); };
    if (!alignment.has_digests) {
      const bool neither = !runs_.survey[0]->has_digests && !runs_.survey[1]->has_digests;
      Doubt(absl::StrCat("values were not compared, only structure and configs: ",
                         neither ? Both() + " have" : names_[runs_.survey[0]->has_digests] + " has",
                         " no digests"));
    } else if (tally_.compared.size() == 0) {
      Doubt(prefix + "values were not compared: no access has a digest in both runs");
    } else if (tally_.unhashed.size() > 0) {
      Doubt(absl::StrCat(prefix, "values were not compared for ", Ops(tally_.unhashed),
                         " whose writes lack a digest"));
    }
    if (tally_.incomparable.size() > 0) {
      Doubt(absl::StrCat(prefix, Ops(tally_.incomparable),
                         " with work that the other run lacks, or cuts into other pieces"));
    }
    if (tally_.miscopied.size() > 0 && !differs) {
      Doubt(absl::StrCat(prefix, Ops(tally_.miscopied),
                         " copied different bytes, which may be those of different layers: give "
                         "each copy its layer"));
    }
    if (alignment.requests_paired_in_order) {
      note("no request has the same id in both runs, so they were paired in order");
    }
    const auto skipped = [&](SkipReason reason) -> const CountedOps& {
      return tally_.skipped[static_cast<size_t>(reason)];
    };
    if (skipped(SkipReason::kNoRequest).ops[0].size() > tally_.matched.size()) {
      Doubt(prefix + "the runs batch their requests differently, and most ops name no request");
    }
    std::vector<std::string> parts;
    if (skipped(SkipReason::kOtherRequest).size() > 0) parts.emplace_back("other requests' rows");
    if (skipped(SkipReason::kRedone).size() > 0)
      parts.emplace_back("rows that were computed again");
    for (const auto& [reason, words] : {std::pair{SkipReason::kNoRequest, " of no request"},
                                        {SkipReason::kSetUp, " of the set-up"},
                                        {SkipReason::kHandOver, " that hand data over"}}) {
      if (skipped(reason).size() > 0) parts.push_back(Ops(skipped(reason)) + words);
    }
    if (!parts.empty()) note("left out, for want of a counterpart: " + absl::StrJoin(parts, "; "));
    if (differs) return;
    if (tally_.reconfigured.size() > 0) {
      note(Ops(tally_.reconfigured) + " had another config, which changed no result this time");
    }
    if (!alignment.has_digests && runs_.survey[0]->plans != runs_.survey[1]->plans) {
      note("the layer plans differ");
    }
    if (!alignment.has_digests && tally_.regraphed.size() > 0) {
      note(Ops(tally_.regraphed) + " ran in another graph, or in none");
    }
  }

  absl::StatusOr<Difference> FirstOfValues(RunOrder& order) {
    ASSIGN_OR_RETURN(const std::set<uint64_t> earliest, order.Earliest(tally_));
    const auto is_kept = [&](uint64_t number) {
      return number <= tally_.of_values.rbegin()->first.first;
    };
    Tally again(runs_, earliest);
    const bool rereads = !std::ranges::all_of(earliest, is_kept);
    if (rereads) RETURN_IF_ERROR(Match(runs_, options_.budget, again).status());
    const Difference* first = nullptr;
    for (const auto& [place, difference] : (rereads ? again : tally_).of_values) {
      if (!earliest.empty() && !earliest.contains(place.first)) continue;
      if (first == nullptr || ComesFirst(difference, *first)) first = &difference;
    }
    if (first == nullptr) return absl::DataLossError("a trace changed while it was being read");
    return *first;
  }

  Difference FirstOfStructure() const {
    const Difference* first = &tally_.of_structure.begin()->second;
    for (const auto& [place, difference] : tally_.of_structure) {
      if (ComesFirst(difference, *first)) first = &difference;
    }
    return *first;
  }

  std::string Spread() const {
    if (tally_.of_values.empty()) {
      return absl::StrCat(
          "spread: ", Count(tally_.unlike[0].size() + tally_.unlike[1].size(), "op"),
          " with other work",
          tally_.compared.size() > 0 ? "; every value that was compared is equal" : "");
    }
    std::string text = absl::StrCat("spread: to ", WithCommas(tally_.differing.size()), " of ",
                                    Count(tally_.compared.size(), "op"), " compared");
    if (tally_.steps) {
      const auto [low, high] = *tally_.steps;
      absl::StrAppend(&text, low == high ? absl::StrCat(", step ", low)
                                         : absl::StrCat(", steps ", low, "-", high));
    }
    std::vector<uint32_t> layers(tally_.layers.begin(), tally_.layers.end());
    std::ranges::sort(layers);
    if (!layers.empty()) absl::StrAppend(&text, ", ", Numbered("layer", layers));
    if (runs_.alignment.requests[0].size() > 1) {
      absl::StrAppend(&text, ", ", tally_.requests.size(), " of ",
                      Count(runs_.alignment.requests[0].size(), "request"));
    }
    return absl::StrCat(text, "; the last is ", Quoted(runs_.words[tally_.last->site]));
  }

  absl::Status AddFinding() {
    RunOrder a(*runs_.survey[0], options_.strict);
    RunOrder b(*runs_.survey[1], options_.strict);
    ASSIGN_OR_RETURN(const Difference first,
                     tally_.of_values.empty() ? FirstOfStructure() : FirstOfValues(a));
    ASSIGN_OR_RETURN(report::Finding finding,
                     Blame({runs_, names_, {&a, &b}, tally_, options_.strict}, first));
    if (a.gave_up() || b.gave_up()) {
      Doubt(
          "too many ops stand on no queue: \"first\" goes by step, layer and file order, and a "
          "race may have been missed");
    }
    finding.add_details(Spread());
    *report_.add_findings() = std::move(finding);
    return absl::OkStatus();
  }

  Runs runs_;
  std::array<std::string, 2> names_;
  const DiffOptions& options_;
  Tally tally_;
  report::Report& report_;
  bool in_doubt_ = false;
};

// Several seeds tend to part from the first run at one op.
void AddDivergence(report::Finding finding, report::Report& report) {
  for (report::Finding& earlier : *report.mutable_findings()) {
    if (report::Mention(earlier.ops(0)) != report::Mention(finding.ops(0)) ||
        earlier.divergence().cause() != finding.divergence().cause()) {
      continue;
    }
    earlier.add_details(finding.divergence().runs(1) + " parts there too");
    return;
  }
  *report.add_findings() = std::move(finding);
}

void AddOutcome(const flow::Question& question, flow::Outcome outcome, report::Report& report) {
  for (const int side : {0, 1}) {
    for (const std::string& reason : question.runs[side]->missing) {
      outcome.doubts.push_back(question.names[side] + ": " + reason);
    }
  }
  for (const std::string& doubt : outcome.doubts) AddOnce(doubt, *report.mutable_not_checked());
  for (const std::string& note : outcome.notes) AddOnce(note, *report.mutable_notes());
  outcome.counts.set_run(question.names[1]);
  outcome.counts.set_outcome(Name(outcome.finding          ? Result::kDiffers
                                  : outcome.is_alike       ? Result::kAlike
                                  : outcome.doubts.empty() ? Result::kSame
                                                           : Result::kUnknown));
  *report.mutable_determinism()->add_comparisons() = outcome.counts;
  if (outcome.finding) AddDivergence(*std::move(outcome.finding), report);
}

void Conclude(report::Report& report, bool is_by_rows) {
  report::Determinism& out = *report.mutable_determinism();
  using Outcome = report::Determinism::Comparison;
  const auto count = [&](Result result) {
    return std::ranges::count(out.comparisons(), Name(result), &Outcome::outcome);
  };
  const Outcome& least = *std::ranges::min_element(out.comparisons(), {}, &Outcome::compared_ops);
  const bool several = out.comparisons_size() > 1;
  if (count(Result::kDiffers) > 0) {
    report.set_verdict(report::Name(report::Verdict::kFindings));
    out.set_conclusion(several ? absl::StrCat("differs: ", count(Result::kDiffers), " of the ",
                                              out.comparisons_size(), " runs after ", out.runs(0))
                               : absl::StrCat("differs: ", out.runs(0), " and ", out.runs(1)));
  } else if (count(Result::kSame) == out.comparisons_size()) {
    report.set_verdict(report::Name(report::Verdict::kClean));
    out.set_conclusion(absl::StrCat(
        "same: equal bits in ", several ? "at least " : "", Count(least.compared_ops(), "op"),
        " of ", out.runs_size(), " runs", is_by_rows ? ", in only the rows that they share" : ""));
  } else if (count(Result::kSame) + count(Result::kAlike) == out.comparisons_size()) {
    report.set_verdict(report::Name(report::Verdict::kIncomplete));
    out.set_conclusion(absl::StrCat("could not tell, but ", out.runs_size(),
                                    " runs have the same kernels, configs and data flow, with no "
                                    "float atomics"));
  } else {
    report.set_verdict(report::Name(report::Verdict::kIncomplete));
    out.set_conclusion(count(Result::kUnrelated) > 0
                           ? "could not tell: these runs do not line up"
                           : absl::StrCat("could not tell: no difference in the ",
                                          Count(least.matched_ops(), "op"), " that line up"));
  }
  report.set_fail_on(report::Name(Severity::kError));
  report.mutable_summary()->set_errors(report.findings_size());
  report.mutable_summary()->set_causes(report.findings_size());
  std::vector<report::Finding> findings(report.findings().begin(), report.findings().end());
  AddFingerprints(findings);
  std::ranges::move(findings, report.mutable_findings()->begin());
}

absl::Status CheckRequests(const DiffOptions& options, const Survey& survey, bool is_first,
                           const std::string& name) {
  for (const auto& [first, second] : options.requests) {
    const uint64_t id = is_first ? first : second;
    if (!survey.has_effects && !survey.requests.contains(id)) {
      return InvalidInput(name, " has no request ", id);
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace diff

absl::StatusOr<report::Report> Diff(std::span<const NamedRun> runs, const DiffOptions& options,
                                    RowSizes* row_sizes) {
  if (runs.size() < 2) return absl::InvalidArgumentError("it takes two runs to compare");
  report::Report report;
  for (const NamedRun& run : runs) report.mutable_determinism()->add_runs(run.name);
  diff::Words words;
  RowSizes unwanted;
  std::deque<diff::Survey> surveys;
  bool is_by_rows = false;
  for (const NamedRun& run : runs) {
    DCHECK(run.base == 0 || run.base < surveys.size());
    const bool is_first = surveys.empty();
    ASSIGN_OR_RETURN(diff::Survey taken, diff::TakeSurvey(run.inputs, words));
    diff::Survey& survey = surveys.emplace_back(std::move(taken));
    RETURN_IF_ERROR(diff::CheckRequests(options, survey, is_first, run.name));
    for (const auto& [site, count] : survey.sites) {
      report.mutable_site_names()->add_names(words[site]);
    }
    report::Summary& summary = *report.mutable_summary();
    summary.set_ops(summary.ops() + survey.ops);
    summary.set_processes(std::max<uint64_t>(summary.processes(), run.inputs.size()));
    if (is_first) continue;
    diff::Survey& base = surveys[run.base];
    const diff::RunNames names = {runs[run.base].name, run.name};
    if (!base.has_effects || !survey.has_effects) {
      RETURN_IF_ERROR(diff::Comparison(base, survey, names, words, options, report).Run());
      continue;
    }
    const diff::flow::Question question = {{&base, &survey},    names,          words,
                                           options.requests,    options.strict, run.is_repeat,
                                           run.prints_otherwise};
    ASSIGN_OR_RETURN(diff::flow::Outcome outcome,
                     diff::flow::Compare(question, row_sizes != nullptr ? *row_sizes : unwanted));
    is_by_rows |= outcome.is_by_rows;
    diff::AddOutcome(question, std::move(outcome), report);
  }
  diff::Conclude(report, is_by_rows);
  return report;
}

}  // namespace racecheck::checker
