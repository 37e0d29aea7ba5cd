#include "cli/traces.h"

#include <sys/resource.h>

#include "trace/open/open.h"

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

std::vector<const trace::Input*> Pointers(std::span<const std::unique_ptr<trace::Input>> inputs) {
  std::vector<const trace::Input*> pointers;
  pointers.reserve(inputs.size());
  for (const std::unique_ptr<trace::Input>& input : inputs) pointers.push_back(input.get());
  return pointers;
}

}  // namespace racecheck::cli
