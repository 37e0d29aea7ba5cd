// Writes the finding that says where two runs part. Both ways of lining runs up build on it.
#pragma once

#include <array>
#include <string>

#include "checker/diff/survey.h"
#include "checker/report/report.pb.h"

namespace racecheck::checker::diff {

using RunNames = std::array<std::string, 2>;

report::Op Describe(const Survey& run, const OpInfo& op);
// "`gemm` (layer.cc:41), device 1, stream copy".
std::string Whereabouts(const report::Op& op);

class DivergenceWriter {
 protected:
  explicit DivergenceWriter(const RunNames& names);

  report::Divergence& out() { return *finding_.mutable_divergence(); }

  // The op at which they part, as the run `side` has it.
  void AddOp(int side, report::Op op);
  void Headline(const std::string& what, const std::string& words);
  void Detail(const std::string& sentence) { finding_.add_details(sentence); }
  // The first is the cause, and others follow as "also". It returns true.
  bool Cause(const std::string& cause, const std::string& words);
  // One line for each run.
  void ShowBoth(const std::string& a, const std::string& b);
  void ShowConfigs(const std::string& a, const std::string& b);
  // The checker's own finding in the run `side` is the cause. It returns true.
  bool Cause(const report::Finding& finding, int side);

  const RunNames& names_;
  report::Finding finding_;
};

}  // namespace racecheck::checker::diff
