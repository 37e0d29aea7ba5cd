// Suppression, baseline and rules files, as common/line_file.h reads them, with errors as statuses.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/line_file.h"

namespace racecheck::checker {

struct Line {
  absl::Status Error(std::string_view cause) const;

  std::string source;  // "FILE:LINE".
  std::string text;    // Trimmed, and never empty.
  int version = 1;     // Of the format.
};

// Without blank lines, comments and version lines.
absl::StatusOr<std::vector<Line>> EntriesOf(const std::string& name, std::string_view bytes,
                                            std::string_view format, int newest_version = 1);

absl::StatusOr<std::string> ReadSmallFile(const std::string& path);

}  // namespace racecheck::checker
