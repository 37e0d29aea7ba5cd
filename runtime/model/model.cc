#include "runtime/model/model.h"

#include <sys/stat.h>

#include <memory>
#include <utility>

#include "runtime/files/safetensors.h"
#include "runtime/status.h"
#include "runtime/text/chat.h"

namespace racecheck::runtime {
namespace {

// Multimodal releases, causal models and bare ones each name their tensors differently.
std::string TensorPrefix(const Safetensors& tensors) {
  for (const std::string prefix : {"model.language_model.", "language_model.", ""}) {
    if (tensors.Has(prefix + "embed_tokens.weight")) return prefix;
  }
  return "model.";
}

// The field holds one id or a list of them.
void AddStopTokens(const Json& settings, std::vector<int32_t>& tokens) {
  std::vector<Json> ids = settings["eos_token_id"].Items();
  ids.push_back(settings["eos_token_id"]);
  for (const Json& id : ids) {
    if (const std::optional<int64_t> value = id.Int()) {
      tokens.push_back(static_cast<int32_t>(*value));
    }
  }
}

// Blames the file for a failure.
template <typename T>
absl::StatusOr<T> ParseFile(const std::string& path, const Json& json) {
  absl::StatusOr<T> parsed = T::Parse(json);
  if (!parsed.ok()) return At(path, parsed.status());
  return parsed;
}

}  // namespace

absl::StatusOr<Model> LoadModel(const std::string& folder) {
  if (struct stat info{}; stat(folder.c_str(), &info) != 0 || !S_ISDIR(info.st_mode)) {
    return Invalid(folder, ": not a folder; give the one that holds config.json");
  }
  Model model;
  const std::string config_path = folder + "/config.json";
  RUNTIME_ASSIGN_OR_RETURN(const Json config, Json::Load(config_path));
  RUNTIME_ASSIGN_OR_RETURN(model.config, ParseFile<ModelConfig>(config_path, config));

  RUNTIME_ASSIGN_OR_RETURN(Safetensors opened, Safetensors::Open(folder));
  const auto tensors = std::make_shared<const Safetensors>(std::move(opened));
  const std::string prefix = TensorPrefix(*tensors);
  model.tensor = [=](const std::string& name, const std::vector<int64_t>& shape) {
    return tensors->Get(name == kHeadTensor ? name : prefix + name, shape);
  };
  model.has_tensor = [=](const std::string& name) { return tensors->Has(prefix + name); };

  const std::string tokenizer_path = folder + "/tokenizer.json";
  RUNTIME_ASSIGN_OR_RETURN(const Json tokenizer, Json::Load(tokenizer_path));
  RUNTIME_ASSIGN_OR_RETURN(model.tokenizer, ParseFile<Tokenizer>(tokenizer_path, tokenizer));
  RUNTIME_ASSIGN_OR_RETURN(model.chat_template, LoadChatTemplate(folder));

  RUNTIME_ASSIGN_OR_RETURN(const Json generation,
                           Json::LoadIfPresent(folder + "/generation_config.json"));
  for (const Json& settings : {generation, config, config["text_config"]}) {
    AddStopTokens(settings, model.stop_tokens);
  }
  if (const std::optional<int32_t> end = model.tokenizer.FindAddedToken(kEndOfTurn)) {
    model.stop_tokens.push_back(*end);
  }
  return model;
}

}  // namespace racecheck::runtime
