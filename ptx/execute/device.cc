#include "ptx/execute/device.h"

#include <ranges>
#include <set>

namespace racecheck::execute {

std::vector<FlagWrite> WritesToFollow(const std::vector<FlagWrite>& history) {
  std::vector<FlagWrite> writes;
  std::set<uint64_t> launches;
  for (const FlagWrite& write : history | std::views::reverse) {
    const bool is_outside = write.serial != 0 && write.origin != FlagWrite::Origin::kSameStream;
    if (is_outside && launches.insert(write.serial / kMostFlagWrites).second)
      writes.push_back(write);
    if (!write.is_update) break;
  }
  return writes;
}

}  // namespace racecheck::execute
