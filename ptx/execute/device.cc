#include "ptx/execute/device.h"

#include <ranges>
#include <set>

namespace racecheck::execute {

std::vector<FlagWrite> HistoryAsRead(std::vector<FlagWrite> history, uint64_t value,
                                     uint32_t size) {
  if (size < sizeof value) {
    for (FlagWrite& write : history) write.value %= uint64_t{1} << 8 * size;
  }
  if (history.empty() || history.back().value != value) return {{value}};
  return history;
}

std::vector<FlagWrite> WritesToFollow(const std::vector<FlagWrite>& history) {
  std::vector<FlagWrite> writes;
  std::set<uint64_t> launches;
  for (const FlagWrite& write : history | std::views::reverse) {
    if (write.writer != FlagWrite::Writer::kStrongAccess) break;
    const bool is_outside = write.serial != 0 && write.origin != FlagWrite::Origin::kSameStream;
    if (is_outside && launches.insert(write.serial / kMostFlagWrites).second)
      writes.push_back(write);
    if (!write.is_update) break;
  }
  return writes;
}

std::vector<Wait> WaitsForWholeWork(const FlagWrite& write) {
  if (write.origin == FlagWrite::Origin::kSameStream) return {};
  const Wait for_end = {
      .serial = write.serial, .strength = FlagStrength::kSystem, .is_observed = write.is_part};
  if (!write.is_part) return {for_end};
  return {{write.serial, FlagStrength::kReached}, for_end};
}

}  // namespace racecheck::execute
