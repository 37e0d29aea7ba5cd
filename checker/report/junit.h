// A report as JUnit XML. Each finding is a case: failed if it reaches `fail_on`, and skipped if it
// is accepted or only a warning. One more case is an error unless everything was checked.
#pragma once

#include <string>

#include "checker/report/report.pb.h"

namespace racecheck::report {

std::string ToJunit(const Report& report);

}  // namespace racecheck::report
