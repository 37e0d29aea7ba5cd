#include "checker/diff/divergence.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/explain/describer.h"
#include "checker/report/enums.h"
#include "checker/report/phrases.h"
#include "checker/report/words.h"
#include "checker/rules/kinds.h"

namespace racecheck::checker::diff {
namespace {

std::string ConfigInWords(const std::string& config) {
  return config.empty() ? "none" : absl::StrCat("\"", config, "\"");
}

}  // namespace

report::Op Describe(const Survey& run, const OpInfo& op) {
  return Describer(run.catalog, run.processes).Describe(op);
}

std::string Whereabouts(const report::Op& op) { return report::Whereabouts(op, op.process() > 0); }

DivergenceWriter::DivergenceWriter(const RunNames& names) : names_(names) {
  finding_.set_kind(Name(Kind::kDivergence));
  finding_.set_severity(report::Name(InfoOf(Kind::kDivergence).severity));
  finding_.set_count(1);
  for (const std::string& name : names) out().add_runs(name);
}

void DivergenceWriter::AddOp(int side, report::Op op) {
  op.set_role(names_[side]);
  *finding_.add_ops() = std::move(op);
}

void DivergenceWriter::Headline(const std::string& what, const std::string& words) {
  out().set_what(what);
  finding_.set_message(
      absl::StrCat("the runs part at ", Quoted(report::Name(finding_.ops(0))), ": ", words));
}

bool DivergenceWriter::Cause(const std::string& cause, const std::string& words) {
  Detail(absl::StrCat(out().cause().empty() ? "cause: " : "also: ", words));
  if (out().cause().empty()) out().set_cause(cause);
  return true;
}

void DivergenceWriter::ShowBoth(const std::string& a, const std::string& b) {
  Detail(absl::StrCat("  ", names_[0], ": ", a));
  Detail(absl::StrCat("  ", names_[1], ": ", b));
}

void DivergenceWriter::ShowConfigs(const std::string& a, const std::string& b) {
  out().add_configs(a);
  out().add_configs(b);
  ShowBoth(ConfigInWords(a), ConfigInWords(b));
}

bool DivergenceWriter::Cause(const report::Finding& finding, int side) {
  out().mutable_because()->Add(finding.ops().begin(), finding.ops().end());
  finding_.set_advice("`racecheck check` on that run says more");
  const Kind kind = report::KindOf(finding);
  const bool is_race = kind == Kind::kReadWrite || kind == Kind::kWriteWrite;
  return Cause(is_race ? "race" : finding.kind(),
               absl::StrCat(finding.message(), ", in ", names_[side]));
}

}  // namespace racecheck::checker::diff
