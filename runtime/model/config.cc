#include "runtime/model/config.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <string>

#include "common/status.h"

namespace racecheck::runtime {
namespace {

constexpr int64_t kMaxCount = 1 << 12;  // Of layers, of heads, and of a head's entries.
constexpr int64_t kMaxWidth = 1 << 24;

// Keeps the first complaint and goes on with harmless values, so that parsing reads as a list.
class Fields {
 public:
  int64_t Count(const Json& object, const char* key, int64_t limit,
                std::optional<int64_t> otherwise = {}) {
    const int64_t value = (object[key].is_null() ? otherwise : object[key].Int()).value_or(0);
    const bool valid = value >= 1 && value <= limit;
    Require(valid, key, " must be an integer from 1 to ", limit);
    return valid ? value : 1;
  }

  double Positive(const Json& object, const char* key, std::optional<double> otherwise = {}) {
    const double value = (object[key].is_null() ? otherwise : object[key].Number()).value_or(0);
    const bool valid = value > 0 && std::isfinite(value);
    Require(valid, key, " must be a positive number");
    return valid ? value : 1;
  }

  template <typename... Pieces>
  void Require(bool condition, const Pieces&... complaint) {
    if (!condition) status_.Update(InvalidInput(complaint...));
  }

  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

// Llama 3 slows the waves that outlast its original context, and blends in the middle ones.
void ScaleAsLlama3(const Json& rope, Fields& fields, std::vector<float>& frequencies) {
  const double factor = fields.Positive(rope, "factor");
  const double low = fields.Positive(rope, "low_freq_factor");
  const double high = fields.Positive(rope, "high_freq_factor");
  const double context = fields.Positive(rope, "original_max_position_embeddings");
  fields.Require(high > low, "high_freq_factor must exceed low_freq_factor");
  for (float& frequency : frequencies) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }
}

std::vector<float> RopeFrequencies(const Json& text, const AttentionConfig& attention,
                                   Fields& fields) {
  // Older files keep the base at the top level, and the rest under rope_scaling.
  const Json rope = text["rope_scaling"].Or(text["rope_parameters"]);
  const auto setting = [&](const char* key, double otherwise) {
    return fields.Positive(rope[key].is_null() ? text : rope, key, otherwise);
  };
  const auto base = static_cast<float>(setting("rope_theta", 10000));
  const double share = attention.gated ? setting("partial_rotary_factor", 0.25) : 1;
  const auto rotated =
      static_cast<int>(static_cast<double>(attention.head_size) * std::min(share, 1.0));
  fields.Require(share <= 1 && rotated >= 2 && rotated % 2 == 0,
                 "head_dim times partial_rotary_factor must be even, from 2 to head_dim");
  std::vector<float> frequencies;
  for (int i = 0; i < rotated; i += 2) {
    frequencies.push_back(1 / std::pow(base, static_cast<float>(i) / static_cast<float>(rotated)));
  }
  const std::string type = rope["rope_type"].Or(rope["type"]).String().value_or("default");
  fields.Require(type == "default" || type == "llama3", "rope_type '", type, "' is not supported");
  if (type == "llama3") ScaleAsLlama3(rope, fields, frequencies);
  return frequencies;
}

AttentionConfig ParseAttention(const Json& text, int64_t hidden_size, Fields& fields,
                               AttentionConfig attention) {
  attention.query_heads = fields.Count(text, "num_attention_heads", kMaxCount);
  attention.key_value_heads =
      fields.Count(text, "num_key_value_heads", kMaxCount, attention.query_heads);
  attention.head_size = fields.Count(text, "head_dim", kMaxCount,
                                     attention.gated ? 256 : hidden_size / attention.query_heads);
  fields.Require(attention.query_heads % attention.key_value_heads == 0,
                 "num_attention_heads must be a multiple of num_key_value_heads");
  attention.rope_frequencies = RopeFrequencies(text, attention, fields);
  return attention;
}

void ParseGdnLayers(const Json& text, Fields& fields, ModelConfig& config) {
  config.gdn = {.key_heads = fields.Count(text, "linear_num_key_heads", kMaxCount),
                .value_heads = fields.Count(text, "linear_num_value_heads", kMaxCount),
                .key_size = fields.Count(text, "linear_key_head_dim", kMaxCount),
                .value_size = fields.Count(text, "linear_value_head_dim", kMaxCount)};
  fields.Require(config.gdn.value_heads % config.gdn.key_heads == 0,
                 "linear_num_value_heads must be a multiple of linear_num_key_heads");
  config.gdn.taps = fields.Count(text, "linear_conv_kernel_dim", kMaxCount, 4);
  fields.Require(config.gdn.taps >= 2, "linear_conv_kernel_dim must be at least 2");

  const int64_t interval = fields.Count(text, "full_attention_interval", kMaxCount, 4);
  const std::vector<Json> types = text["layer_types"].Items();
  fields.Require(text["layer_types"].is_null() || types.size() == config.mixers.size(),
                 "layer_types must have num_hidden_layers entries");
  for (int layer = 0; layer < config.layer_count(); ++layer) {
    std::string type = (layer + 1) % interval == 0 ? "full_attention" : "linear_attention";
    if (layer < std::ssize(types)) type = types[layer].Text();
    fields.Require(type == "full_attention" || type == "linear_attention", "layer type '", type,
                   "' is not supported");
    if (type == "linear_attention") config.mixers[layer] = Mixer::kGdn;
  }
}

}  // namespace

absl::StatusOr<ModelConfig> ModelConfig::Parse(const Json& file) {
  const std::string type = file["model_type"].Text();
  const bool moe = type == "qwen3_5_moe" || type == "qwen3_5_moe_text";
  const bool qwen = moe || type == "qwen3_5" || type == "qwen3_5_text";
  if (!qwen && type != "llama") {
    return InvalidInput("model_type '", type,
                        "' is not supported; use qwen3_5, qwen3_5_moe or llama");
  }
  const Json text = file["text_config"].Or(file);
  Fields fields;
  ModelConfig config{
      .vocabulary = fields.Count(text, "vocab_size", kMaxWidth),
      .hidden_size = fields.Count(text, "hidden_size", kMaxWidth),
      .mlp_size = fields.Count(text, moe ? "shared_expert_intermediate_size" : "intermediate_size",
                               kMaxWidth),
      .max_positions =
          fields.Count(text, "max_position_embeddings", INT32_MAX, qwen ? 32768 : 2048),
      .norm_epsilon = static_cast<float>(fields.Positive(text, "rms_norm_eps", 1e-6)),
      .norm_weight_offset = qwen ? 1.0F : 0.0F,
      .tied_head = file["tie_word_embeddings"].Or(text["tie_word_embeddings"]).IsTrue()};
  config.mixers.assign(fields.Count(text, "num_hidden_layers", kMaxCount), Mixer::kAttention);
  config.attention = ParseAttention(text, config.hidden_size, fields, {.gated = qwen});
  if (qwen) ParseGdnLayers(text, fields, config);
  if (moe) {
    config.moe.experts = fields.Count(text, "num_experts", kMaxCount);
    config.moe.chosen = fields.Count(text, "num_experts_per_tok", config.moe.experts);
    config.moe.expert_size = fields.Count(text, "moe_intermediate_size", kMaxWidth);
  }
  const std::string activation = text["hidden_act"].String().value_or("silu");
  fields.Require(activation == "silu", "hidden_act '", activation, "' is not supported");
  for (const char* bias : {"attention_bias", "mlp_bias"}) {
    fields.Require(!text[bias].IsTrue(), bias, " is not supported");
  }
  fields.Require(file["quantization_config"].is_null(), "quantized models are not supported");
  RETURN_IF_ERROR(fields.status());
  return config;
}

}  // namespace racecheck::runtime
