// Baselines, suppressions, rules and schedules have an entry on each line, after a line such as
// "racecheck baseline 1". That line may repeat, so that files can be joined. This needs only the
// standard library, since the recorder reads schedules.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.h"
#include "common/text.h"

namespace racecheck {

struct LineFile {
  struct Line {
    int number = 0;  // From 1.
    std::string text;
  };

  std::vector<Line> entries;  // Trimmed, and without blank lines, comments and version lines.
  bool has_version = false;   // An empty file has none.
  std::optional<Line> fault;  // Where the reading stopped, and why.
};

// The line that opens a file of that format, without its newline.
std::string VersionLine(std::string_view format);

LineFile ParseLineFile(const DecodedText& text, std::string_view format);

// Reads a file or a pipe of up to 64 MiB. An error does not name it.
Result<std::string> ReadSmallFile(const std::string& path);

}  // namespace racecheck
