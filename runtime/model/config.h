// The shape of a model, from its config.json. Llama is read as the special case of Qwen3.5 that has
// only attention layers, with no gate and no head norms. A parsed config is consistent, and small
// enough that no size computed from it overflows.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/gdn/gdn.h"
#include "runtime/files/json.h"

namespace racecheck::runtime {

enum class Mixer : uint8_t { kAttention, kGdn };

struct AttentionConfig {
  int64_t query_heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_size = 0;
  bool gated = false;  // Each query is followed by a gate, and queries and keys are normalised.
  std::vector<float> rope_frequencies;

  int64_t query_width() const { return query_heads * head_size; }
  int64_t projected_head_size() const { return gated ? 2 * head_size : head_size; }
  int64_t key_value_width() const { return key_value_heads * head_size; }
};

struct MoeConfig {
  int64_t experts = 0;  // 0 in a dense model.
  int64_t chosen = 0;   // For each token.
  int64_t expert_size = 0;
};

struct ModelConfig {
  static absl::StatusOr<ModelConfig> Parse(const Json& file);

  int layer_count() const { return static_cast<int>(mixers.size()); }

  int64_t vocabulary = 0;
  int64_t hidden_size = 0;
  int64_t mlp_size = 0;  // The shared expert's, in a mixture.
  int64_t max_positions = 0;
  float norm_epsilon = 0;
  float norm_weight_offset = 0;
  bool tied_head = false;
  std::vector<Mixer> mixers;  // One per layer.
  AttentionConfig attention;
  kernels::GdnShape gdn;  // Zero for Llama.
  MoeConfig moe;
};

}  // namespace racecheck::runtime
