// The checks of all the runs of `verify`, as one. A finding that several have is given once, at its
// gravest.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "checker/report/report.pb.h"

namespace racecheck::cli {

class MergedChecks {
 public:
  void Add(const std::string& run, const report::Report& report);
  // `report` is the comparison of the runs.
  void MergeInto(report::Report& report) &&;

 private:
  void AddFindings(const std::string& run, const report::Report& report);
  void AddAccepted(const report::Report& report);

  report::Report all_;
  std::map<std::string, std::vector<std::string>> runs_;  // By fingerprint.
  std::map<std::string, int> places_;                     // Likewise, in `all_`.
  bool fails_ = false;
};

}  // namespace racecheck::cli
