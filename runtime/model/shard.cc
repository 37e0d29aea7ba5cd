#include "runtime/model/shard.h"

#include <algorithm>

#include "kernels/collective/collective.h"

namespace racecheck::runtime {
namespace {

Range EvenShare(int64_t total, int64_t index, int64_t parts) {
  const int64_t first = total * index / parts;
  return {first, total * (index + 1) / parts - first};
}

}  // namespace

HeadShard ShardHeads(int64_t heads, int64_t key_heads, int rank, int ranks) {
  if (heads == 0) return {};
  const int64_t group = heads / key_heads;
  if (ranks <= key_heads) {
    const Range own = EvenShare(key_heads, rank, ranks);
    return {own.Times(group), own};
  }
  int64_t key_head = key_heads - 1;
  while (EvenShare(ranks, key_head, key_heads).first > rank) --key_head;
  const Range holders = EvenShare(ranks, key_head, key_heads);
  const Range own = EvenShare(group, rank - holders.first, holders.count);
  return {{key_head * group + own.first, own.count}, {key_head, own.count > 0 ? 1 : 0}};
}

Shard Shard::Of(const ModelConfig& config, int rank, int ranks) {
  const AttentionConfig& attention = config.attention;
  Shard shard{
      .attention = ShardHeads(attention.query_heads, attention.key_value_heads, rank, ranks),
      .gdn = ShardHeads(config.gdn.value_heads, config.gdn.key_heads, rank, ranks),
      .gdn_shape = config.gdn,
      .mlp = EvenShare(config.mlp_size, rank, ranks),
      .expert = EvenShare(config.moe.expert_size, rank, ranks)};
  shard.gdn_shape.key_heads = shard.gdn.key_heads.count;
  shard.gdn_shape.value_heads = shard.gdn.heads.count;
  // Whole vectors, so that the direct all-gather takes the logits.
  const int64_t unit = ranks > 1 ? kernels::kVectorBytes / 4 : 1;
  shard.logit_width = (config.vocabulary + unit * ranks - 1) / (unit * ranks) * unit;
  const int64_t first = std::min(config.vocabulary, rank * shard.logit_width);
  shard.vocabulary = {first, std::min(shard.logit_width, config.vocabulary - first)};
  return shard;
}

}  // namespace racecheck::runtime
