// Usage: read_pypto PATH...
// Lists the leaf tasks in the files of a PyPTO run. Needs C++20.
#include <cstdio>

#include "racecheck/pypto/pypto.h"

int main(int argc, char** argv) {
  const racecheck::pypto::Launch launch = racecheck::pypto::Read({argv + 1, argv + argc});
  if (!launch.error.empty()) {
    std::fprintf(stderr, "%s\n", launch.error.c_str());
    return 2;
  }
  for (const auto& [number, device_task] : launch.device_tasks) {
    for (const auto& [instance, root] : device_task.roots) {
      for (const auto& [call, leaf] : root.leaves) {
        std::printf("%u.%u.%u: %zu successors\n", number, instance, call, leaf.successors.size());
      }
    }
  }
}
