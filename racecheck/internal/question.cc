#include "racecheck/internal/question.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/words.h"
#include "checker/rules/kinds.h"

namespace racecheck::internal {
namespace {

std::vector<std::string> Kinds() {
  std::vector<std::string> kinds;
  for (const checker::KindInfo& info : checker::AllKinds()) kinds.emplace_back(info.name);
  kinds.insert(kinds.end(), {"incomplete", "invalid"});
  return kinds;
}

// A name that is given twice needs two ops.
bool HasOps(const Finding& finding, const std::vector<std::string>& names) {
  return std::ranges::all_of(names, [&](const std::string& name) {
    return std::ranges::count(finding.ops, name, &Finding::Op::name) >=
           std::ranges::count(names, name);
  });
}

// Of a report with no finding that would settle the question.
std::string Doubt(const Report& report) {
  const std::string causes = absl::StrJoin(report.not_checked, "; ");
  if (report.verdict == Verdict::kInvalid) return "it is invalid: " + causes;
  return causes.empty() ? "" : "not all of it was checked: " + causes;
}

}  // namespace

Answer Ask(const Question& question, const Report& report) {
  if (!question.kind) {
    if (report.verdict == Verdict::kFindings) return {.yes = false};
    return {.yes = report.verdict == Verdict::kClean, .doubt = Doubt(report)};
  }
  const std::vector<std::string> kinds = Kinds();
  if (std::ranges::count(kinds, *question.kind) == 0) {
    return {.doubt = "there is no such kind; use " + absl::StrJoin(kinds, ", ")};
  }
  for (const Finding& finding : report.findings) {
    if (finding.kind == *question.kind && HasOps(finding, question.names)) return {.yes = true};
  }
  if (report.verdict == Verdict::kInvalid) return {.doubt = Doubt(report)};
  for (const std::string& name : question.names) {
    if (std::ranges::count(report.op_names, name) == 0) {
      return {.doubt = "no op of the trace is named " + Quoted(name)};
    }
  }
  if (question.kind == "incomplete") return {.yes = !report.not_checked.empty()};
  return {.doubt = Doubt(report)};
}

std::string Describe(const Question& question, bool negated) {
  if (!question.kind) return negated ? "is not race-free" : "is race-free";
  std::string text =
      absl::StrCat(negated ? "has no" : "has a", " finding of kind ", Quoted(*question.kind));
  for (size_t i = 0; i < question.names.size(); ++i) {
    absl::StrAppend(&text, i == 0 ? " with " : " and ", Quoted(question.names[i]));
  }
  return text;
}

}  // namespace racecheck::internal
