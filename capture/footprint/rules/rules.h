// A user's statements of what kernels touch, applied over the analysis. docs/footprints.md has the
// format.
//
// The rules for a pointer replace all that is approximate about it. What the analysis knows exactly
// stays. A rule that does not fit a launch changes no access and makes the launch opaque, so it is
// reported. Patterns are matched once for each kernel.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/status/status.h"
#include "ptx/infer/footprint.h"

namespace racecheck::footprint {

struct Rule;

class Rules {
 public:
  // `source` is "FILE:LINE", and starts any error.
  absl::Status Add(const std::string& source, std::string_view line);

  // Call it on each result of Analyzer::Analyze.
  void Apply(const Launch& launch, const Memory& memory, Footprint& footprint);

  // For a launch that needs no rule, since it was run.
  void CountAsUsed(std::string_view kernel) { Matching(kernel); }

  // The source of each rule that has matched no kernel so far.
  std::vector<std::string> Unused() const;

 private:
  struct Listed {
    std::string source;
    std::shared_ptr<const Rule> rule;
    bool used = false;
  };

  const std::vector<size_t>& Matching(std::string_view kernel);

  std::vector<Listed> rules_;
  std::unordered_map<std::string, std::vector<size_t>> matching_;
};

}  // namespace racecheck::footprint
