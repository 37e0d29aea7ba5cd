#include "runtime/device/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace racecheck::runtime {
namespace {

// A container may see only its own group, at the mount itself, so a missing folder ends nothing.
int64_t LeastLimitAbove(const std::string& mount, std::string group, const char* file) {
  int64_t least = INT64_MAX;
  for (;; group.resize(group.rfind('/'))) {
    // With no limit, v2 says "max" and v1 gives a huge number.
    if (int64_t limit = 0; std::ifstream(mount + group + file) >> limit) {
      least = std::min(least, limit);
    }
    if (group.find('/') == std::string::npos) return least;
  }
}

}  // namespace

int64_t MemoryLimit(const std::string& root) {
  int64_t limit = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const std::string mounts = root + "/sys/fs/cgroup";
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is "hierarchy:controllers:path". v2 lists no controllers.
  for (std::string hierarchy, controllers, group; std::getline(groups, hierarchy, ':') &&
                                                  std::getline(groups, controllers, ':') &&
                                                  std::getline(groups, group);) {
    if (controllers.empty()) {
      limit = std::min(limit, LeastLimitAbove(mounts, group, "/memory.max"));
    } else if (("," + controllers + ",").find(",memory,") != std::string::npos) {
      limit = std::min(limit, LeastLimitAbove(mounts + "/memory", group, "/memory.limit_in_bytes"));
    }
  }
  return limit;
}

}  // namespace racecheck::runtime
