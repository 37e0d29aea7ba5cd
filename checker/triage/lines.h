// What suppression and baseline files share. Each is UTF-8 text with an entry on each line, after
// a line "racecheck FORMAT 1". That line may repeat, so that files can be concatenated.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace racecheck::checker {

struct Line {
  absl::Status Error(std::string_view cause) const;

  std::string source;  // "FILE:LINE".
  std::string text;    // Trimmed, and never empty.
};

// The line that opens a file of that format, without its newline.
std::string VersionLine(std::string_view format);

// Without blank lines, comments and version lines.
absl::StatusOr<std::vector<Line>> EntriesOf(const std::string& name, std::string_view text,
                                            std::string_view format);

absl::StatusOr<std::string> ReadSmallFile(const std::string& path);

}  // namespace racecheck::checker
