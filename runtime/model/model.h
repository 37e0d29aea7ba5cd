// A model as it stands on the host: its shape, its tensors and its text conventions.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/matrix.h"
#include "runtime/model/config.h"
#include "runtime/text/tokenizer.h"

namespace racecheck::runtime {

inline constexpr const char* kHeadTensor = "lm_head.weight";

struct Model {
  // Takes a name without the checkpoint's prefix, such as "layers.0.mlp.up_proj.weight", and the
  // shape that it must have. The view, whose columns are the last dimension, lasts as the model
  // does.
  using TensorSource = std::function<absl::StatusOr<kernels::Matrix>(
      const std::string& name, const std::vector<int64_t>& shape)>;

  ModelConfig config;
  TensorSource tensor;
  std::function<bool(const std::string& name)> has_tensor;  // Only a checkpoint has this.
  Tokenizer tokenizer;
  std::string chat_template;  // Empty if it has none.
  std::vector<int32_t> stop_tokens;
  std::vector<std::string> warnings;
};

// Reads a Hugging Face folder.
absl::StatusOr<Model> LoadModel(const std::string& folder);

// The model that this config.json describes, with seeded random weights. It reads bytes and writes
// gibberish.
absl::StatusOr<Model> RandomModel(std::string_view config_json);

// A random Qwen3.5 of 40 small layers.
absl::StatusOr<Model> BuiltInModel();

}  // namespace racecheck::runtime
