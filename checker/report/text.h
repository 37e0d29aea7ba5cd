// The views for a terminal.
#pragma once

#include <string>

#include "checker/report/report.pb.h"

namespace racecheck::report {

std::string ToText(const Report& report);
std::string ToText(const Explanation& explanation);

}  // namespace racecheck::report
