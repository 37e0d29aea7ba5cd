#include "ptx/execute/races/fates.h"

namespace racecheck::execute {

void Fates::End(uint32_t first_block, uint32_t count, bool have_published) {
  for (uint32_t block = first_block; block - first_block < count; ++block) {
    if (block / kChunkBlocks >= chunks_.size()) chunks_.resize(block / kChunkBlocks + 1);
    Chunk& chunk = chunks_[block / kChunkBlocks];
    // A launch that stops ends its clusters again.
    if (chunk.of_all != Fate::kOpen) continue;
    if (!chunk.bits) chunk.bits = std::make_unique<Bits>();
    auto& [has_ended, has_published] = *chunk.bits;
    has_ended[block % kChunkBlocks] = true;
    has_published[block % kChunkBlocks] = have_published;
    if (!has_ended.all() || !(has_published.all() || has_published.none())) continue;
    chunk = {have_published ? Fate::kPublished : Fate::kDismissed};
  }
}

}  // namespace racecheck::execute
