// Byte-level byte-pair encoding: a piece starts as one token per byte, and the adjacent pair with
// the earliest merge, leftmost first, is joined until none is left. O(n log n) in the piece's size.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "runtime/files/json.h"

namespace racecheck::runtime {

class BytePairs {
 public:
  // From the "model" of a tokenizer.json.
  static absl::StatusOr<BytePairs> Parse(const Json& model);
  // Token i is byte i, and nothing merges.
  static BytePairs PlainBytes();

  absl::Status Encode(std::string_view piece, std::vector<int32_t>& tokens) const;

  // Each token's id, by its bytes.
  const absl::flat_hash_map<std::string, int32_t>& ids() const { return ids_; }

 private:
  struct Merge {
    int32_t rank;
    int32_t result;
  };

  absl::Status AddMerge(const Json& merge, int32_t rank);
  void MergeAll(std::vector<int32_t>& symbols) const;

  absl::flat_hash_map<std::string, int32_t> ids_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  bool prefer_whole_piece_ = false;
};

// A token's id from JSON.
absl::StatusOr<int32_t> ParseTokenId(const Json& id);

}  // namespace racecheck::runtime
