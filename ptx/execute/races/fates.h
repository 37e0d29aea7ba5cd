// What has become of each block of a launch.
#pragma once

#include <bitset>
#include <cstdint>
#include <memory>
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
    if (block / kChunkBlocks >= chunks_.size()) return Fate::kOpen;
    const Chunk& chunk = chunks_[block / kChunkBlocks];
    if (!chunk.bits) return chunk.of_all;
    if (!chunk.bits->has_ended[block % kChunkBlocks]) return Fate::kOpen;
    return chunk.bits->has_published[block % kChunkBlocks] ? Fate::kPublished : Fate::kDismissed;
  }

  void End(uint32_t first_block, uint32_t count, bool have_published);

 private:
  static constexpr uint32_t kChunkBlocks = 1 << 12;

  struct Bits {
    std::bitset<kChunkBlocks> has_ended;
    std::bitset<kChunkBlocks> has_published;
  };
  // Blocks mostly end alike, and then need no bits.
  struct Chunk {
    Fate of_all = Fate::kOpen;
    std::unique_ptr<Bits> bits;
  };

  std::vector<Chunk> chunks_;
};

}  // namespace racecheck::execute
