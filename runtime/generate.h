// Greedy decoding: each token is the first with the highest logit.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "absl/status/statusor.h"
#include "runtime/engine.h"

namespace racecheck::runtime {

// Passes up to `count` tokens to `emit` as they come, ending early before any of `stop_tokens`.
// Returns a hash of the bits of every logit, in order.
absl::StatusOr<uint64_t> Generate(Engine& engine, std::span<const int32_t> prompt, int count,
                                  std::span<const int32_t> stop_tokens,
                                  const std::function<void(int32_t)>& emit);

}  // namespace racecheck::runtime
