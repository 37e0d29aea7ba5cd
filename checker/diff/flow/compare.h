// Compares two captured runs by the flow of their data. docs/verify.md gives the rules.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checker/diff/divergence.h"
#include "checker/diff/flow/row_sizes.h"
#include "checker/diff/survey.h"

namespace racecheck::checker::diff::flow {

// With no finding and no doubt, the runs are the same.
struct Outcome {
  std::optional<report::Finding> finding;
  std::vector<std::string> doubts;
  std::vector<std::string> notes;
  // Values are lacking, but the runs have the same kernels, configs and data flow.
  bool is_alike = false;
  bool is_by_rows = false;  // They batch otherwise, so only the rows that both have were compared.
  report::Determinism::Comparison counts;
};

struct Question {
  std::array<Survey*, 2> runs;
  RunNames names;
  Words& words;
  const RequestPairs& requests;
  bool strict = false;
  bool is_repeat = false;
  bool prints_otherwise = false;
};

// It adds to `row_sizes` what would let it compare more.
absl::StatusOr<Outcome> Compare(const Question& question, RowSizes& row_sizes);

}  // namespace racecheck::checker::diff::flow
