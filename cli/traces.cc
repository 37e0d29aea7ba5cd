#include "cli/traces.h"

#include <sys/resource.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "trace/open.h"

namespace racecheck::cli {

absl::StatusOr<std::vector<std::unique_ptr<trace::Input>>> OpenTraces(
    std::span<const std::string> paths) {
  if (paths.empty()) {
    return absl::InvalidArgumentError(
        "no trace was given; name a file, a job's directory, or - for standard input");
  }
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  return trace::OpenInputs(paths);
}

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    // Terminals obey U+0080 to U+009F too.
    const bool wide_control = text.size() > 1 && text[0] == '\xc2' && (text[1] & 0xe0) == 0x80;
    const std::string unit(text.substr(0, wide_control ? 2 : 1));
    printable += wide_control || absl::ascii_iscntrl(text[0]) ? absl::CHexEscape(unit) : unit;
    text.remove_prefix(unit.size());
  }
  return printable;
}

}  // namespace racecheck::cli
