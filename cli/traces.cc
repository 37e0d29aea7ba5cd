#include "cli/traces.h"

#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "common/status.h"

namespace racecheck::cli {

absl::StatusOr<std::vector<std::unique_ptr<trace::Input>>> OpenTraces(
    std::span<const std::string> paths) {
  if (paths.empty()) {
    return InvalidInput(
        "no trace was given; name a file, a job's directory, or - for standard input");
  }
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  return trace::OpenInputs(paths);
}

bool ReadsAsTrace(const std::string& path) {
  const auto inputs = OpenTraces({&path, 1});
  if (!inputs.ok()) return false;
  const auto source = inputs->front()->Open();
  trace::Field field;
  return source.ok() && (*source)->Next(field);
}

std::vector<std::filesystem::path> FilesIn(const std::filesystem::path& directory,
                                           std::error_code& error) {
  std::vector<std::filesystem::path> files;
  for (std::filesystem::directory_iterator entry(directory, error), end; entry != end;
       entry.increment(error)) {
    files.push_back(entry->path());
  }
  SortByNumber(files);
  return files;
}

void SortByNumber(std::vector<std::filesystem::path>& files) {
  std::ranges::sort(files, {}, [](const std::filesystem::path& p) {
    return std::pair(p.native().size(), p.native());
  });
}

}  // namespace racecheck::cli
