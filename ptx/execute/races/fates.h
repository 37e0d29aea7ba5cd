// What has become of each block of a launch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace racecheck::execute {

enum class Fate : uint8_t {
  kOpen,       // It has not ended.
  kPublished,  // It has ended, and a flag may bring another block to follow it.
  kDismissed,  // It has ended, and nothing can come to follow it.
};

class Fates {
 public:
  Fate Of(uint32_t block) const {
    if (block >= has_ended_.size() || !has_ended_[block]) return Fate::kOpen;
    return has_published_[block] ? Fate::kPublished : Fate::kDismissed;
  }

  void End(uint32_t first_block, uint32_t count, bool have_published) {
    if (const size_t end = size_t{first_block} + count; end > has_ended_.size()) {
      has_ended_.resize(2 * end);
      has_published_.resize(2 * end);
    }
    std::fill_n(has_ended_.begin() + first_block, count, true);
    std::fill_n(has_published_.begin() + first_block, count, have_published);
  }

 private:
  std::vector<bool> has_ended_;
  std::vector<bool> has_published_;
};

}  // namespace racecheck::execute
