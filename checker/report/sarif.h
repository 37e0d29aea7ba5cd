// A report as SARIF 2.1.0: a result for each finding, accepted ones too, and one more if the check
// is incomplete.
#pragma once

#include <string>

#include "checker/report/report.pb.h"

namespace racecheck::report {

// Some readers refuse a result with no file, so one with no source line is placed in `trace_path`.
std::string ToSarif(const Report& report, const std::string& trace_path);

}  // namespace racecheck::report
