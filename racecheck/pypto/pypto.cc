#include "racecheck/pypto/pypto.h"

#include <utility>

#include "trace/import/import.h"

namespace racecheck::pypto {

Launch Read(const std::vector<std::string>& paths) {
  absl::StatusOr<Launch> launch = trace::ReadPyptoLaunch(paths);
  if (!launch.ok()) return {.error = std::string(launch.status().message())};
  return *std::move(launch);
}

}  // namespace racecheck::pypto
