// An op between the wire and the consumer: decoded, and checked against every rule that needs no
// other op or declaration, with its ids not yet turned into indices. One draft is used again and
// again, so decoding allocates only when an op is larger than any before it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "trace/op.h"

namespace racecheck::trace {

struct AccessList {
  struct Detail {
    uint64_t buffer_id = 0;
    uint64_t last_byte = 0;  // From the start of the buffer; 0 if the access is empty.
    uint32_t first_dimension = 0;
    uint32_t dimension_count = 0;
  };

  std::vector<Access> accesses;
  std::vector<Detail> details;  // One for each access.
  std::vector<Dimension> dimensions;
  bool has_labels = false;
  std::vector<Labels> labels;  // If so, one for each access.
};

struct ReleasedIds {
  std::vector<uint64_t> queues;
  std::vector<uint64_t> events;
  std::vector<uint64_t> buffers;
  std::vector<uint64_t> graphs;
  std::vector<uint64_t> ops;

  void Clear();
  void Append(const ReleasedIds& other);
};

struct Draft {
  struct PatchIds {
    uint64_t op = 0;
    uint32_t first_access = 0;  // In `patch_accesses`.
    uint32_t access_count = 0;
  };

  explicit Draft(Detail detail) {
    accesses.has_labels = patch_accesses.has_labels = detail == Detail::kWithLabels;
  }

  // Strings point into `payload`. Throws; see invalid.h.
  void Decode(std::string_view payload);

  Op op;  // Lacks its position and whatever is an index.

  uint64_t id = 0;
  uint32_t queue_id = 0;
  uint32_t issuer_id = 0;
  std::optional<uint32_t> site_id;
  std::string_view name;  // Not yet known to be UTF-8.
  uint64_t target_id = 0;
  std::vector<uint64_t> after_ids;
  std::vector<uint32_t> joined_ids;
  std::vector<PatchIds> patch_ids;
  bool releases = false;
  ReleasedIds released;  // Stale unless `releases`.

  // What `op` points into.
  AccessList accesses;
  AccessList patch_accesses;
  std::vector<Call> calls;
  std::vector<OpIndex> after;
  std::vector<QueueIndex> joined;
  std::vector<Patch> patches;

  // Never changed. GCC copies it with a few moves, but zeroes a new Op with a slow `rep stos`.
  Op blank;
};

}  // namespace racecheck::trace
