// Lowers and checks logs as `racecheck run` does, a record at a time.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "capture/lower/lower.h"
#include "tests/lower/program.h"

namespace racecheck::lower::test {

// Each record's bytes are spoilt once it is let go, and the report is the live check's own. Nothing
// if a log is not whole.
std::optional<Outcome> CheckLive(const std::vector<std::string>& logs, const Options& options);

}  // namespace racecheck::lower::test
