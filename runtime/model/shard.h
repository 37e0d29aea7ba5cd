// One rank's part of a model under tensor parallelism. Every head, MLP column and vocabulary entry
// belongs to exactly one rank. A key head goes with the heads that read it, so where ranks
// outnumber key heads, several hold a copy. A rank may get no heads at all.
#pragma once

#include <cstdint>

#include "kernels/gdn/gdn.h"
#include "runtime/model/config.h"

namespace racecheck::runtime {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  bool operator==(const Range&) const = default;
  // From heads to their entries.
  Range Times(int64_t size) const { return {first * size, count * size}; }
};

struct HeadShard {
  Range heads;      // Query heads in attention, and value heads in GDN.
  Range key_heads;  // Those that `heads` read. Their count divides that of `heads`.
};

HeadShard ShardHeads(int64_t heads, int64_t key_heads, int rank, int ranks);

struct Shard {
  static Shard Of(const ModelConfig& config, int rank, int ranks);

  HeadShard attention;
  HeadShard gdn;
  kernels::GdnShape gdn_shape;
  Range mlp;
  Range expert;  // Of each expert's width.
  Range vocabulary;
  int64_t logit_width = 0;  // Equal on all ranks, so padded on the last ones.
};

}  // namespace racecheck::runtime
