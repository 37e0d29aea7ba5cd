#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <random>

#include "common/status.h"
#include "runtime/model/model.h"

namespace racecheck::runtime {
namespace {

constexpr const char* kConfig = R"({
  "model_type": "qwen3_5_text", "vocab_size": 256, "max_position_embeddings": 262144,
  "num_hidden_layers": 40, "hidden_size": 64, "intermediate_size": 192,
  "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16,
  "linear_num_key_heads": 2, "linear_num_value_heads": 4,
  "linear_key_head_dim": 16, "linear_value_head_dim": 16
})";

// The standard fixes this engine and this seeding, though not its distributions, so the values are
// the same everywhere. They are scaled so that a product has the variance of its input.
std::vector<float> RandomTensor(const std::string& name, int64_t rows, int64_t cols) {
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937 random(seed);
  const float scale = std::sqrt(3 / static_cast<float>(cols));
  std::vector<float> values(rows * cols);
  for (float& value : values) value = (static_cast<float>(random() >> 8) * 0x1p-23F - 1) * scale;
  if (name == kHeadTensor) {
    // Only letters and the space get a score, which keeps control codes off the terminal.
    for (int64_t byte = 0; byte < rows; ++byte) {
      if (byte != ' ' && (byte < 'a' || byte > 'z')) std::fill_n(&values[byte * cols], cols, 0.0F);
    }
  }
  return values;
}

}  // namespace

absl::StatusOr<Model> BuiltInModel() { return RandomModel(kConfig); }

absl::StatusOr<Model> RandomModel(std::string_view config_json) {
  Model model{.tokenizer = Tokenizer::PlainBytes()};
  ASSIGN_OR_RETURN(const Json config, Json::Parse(config_json));
  ASSIGN_OR_RETURN(model.config, ModelConfig::Parse(config));
  model.tensor = [made = std::make_shared<std::map<std::string, std::vector<float>>>()](
                     const std::string& name, const std::vector<int64_t>& shape) {
    const int64_t rows =
        std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies<>());
    std::vector<float>& values = (*made)[name];
    if (values.empty()) values = RandomTensor(name, rows, shape.back());
    return kernels::Matrix::Dense(kernels::BufferId::kUnshared, values.data(), kernels::DType::kF32,
                                  rows, shape.back());
  };
  return model;
}

}  // namespace racecheck::runtime
