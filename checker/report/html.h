// A report as one page that needs no other file and no network. The words are chosen here and
// embedded as JSON; the scripts in page/ lay them out, and only ever insert them as text.
#pragma once

#include <string>

#include "checker/report/report.pb.h"

namespace racecheck::report {

// Findings that have a scene get pictures. `title` names the job.
std::string ToHtml(const Report& report, const std::string& title);

}  // namespace racecheck::report
