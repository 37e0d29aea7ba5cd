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
    int version = 1;  // That of the last version line before it.
  };

  std::vector<Line> entries;  // Trimmed, and without blank lines, comments and version lines.
  int version = 0;            // The last one given. An empty file has none.
  std::optional<Line> fault;  // Where the reading stopped, and why.
};

// The line that opens a file of that format, without its newline.
std::string VersionLine(std::string_view format, int version = 1);

LineFile ParseLineFile(const DecodedText& text, std::string_view format, int newest_version = 1);

// Reads a file or a pipe of up to 64 MiB. An error does not name it.
Result<std::string> ReadSmallFile(const std::string& path);

}  // namespace racecheck
