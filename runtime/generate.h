// Greedy decoding of a batch: each token is the first with the highest logit. With speculation, a
// pass also takes drafts copied from the request's own text, and keeps those that the model would
// have chosen itself. A request leaves the batch when it ends.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/engine.h"

namespace racecheck::runtime {

using Tokens = std::vector<int32_t>;

// Up to `count` tokens that followed the latest earlier occurrence of the text's last three tokens;
// failing that, of its last two, or its last one. It costs O(text).
Tokens Draft(std::span<const int32_t> text, int64_t count);

struct Generated {
  uint64_t digest = 0;  // Of the bits of the logits that chose each token, in order.
  int64_t drafted = 0;
  int64_t accepted = 0;
};

// Passes up to `count` tokens of each request to `emit` as they come, ending early before any of
// `stop_tokens`.
absl::StatusOr<std::vector<Generated>> Generate(
    Engine& engine, std::span<const Tokens> prompts, int count,
    std::span<const int32_t> stop_tokens,
    const std::function<void(int request, int32_t token)>& emit);

}  // namespace racecheck::runtime
