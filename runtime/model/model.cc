#include "runtime/model/model.h"

#include <sys/stat.h>

#include <memory>
#include <utility>

#include "absl/strings/numbers.h"
#include "common/status.h"
#include "runtime/files/safetensors.h"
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

// Leaving layers out would give fluent nonsense.
absl::Status CheckNoLayerIsLeftOut(const Safetensors& tensors, const std::string& prefix,
                                   int layers) {
  const std::string start = prefix + "layers.";
  for (const std::string& name : tensors.NamesStartingWith(start)) {
    const std::string number =
        name.substr(start.size(), name.find('.', start.size()) - start.size());
    if (int layer = 0; absl::SimpleAtoi(number, &layer) && layer >= layers) {
      return InvalidInput("num_hidden_layers is ", layers, ", but the checkpoint holds ", name);
    }
  }
  return absl::OkStatus();
}

// The field holds one id or a list of them. A model with a wrong one still computes rightly.
void AddStopTokens(const char* file, const Json& settings, Model& model) {
  std::vector<Json> ids = settings["eos_token_id"].Items();
  if (ids.empty() && !settings["eos_token_id"].is_null()) ids.push_back(settings["eos_token_id"]);
  for (const Json& id : ids) {
    if (const int64_t value = id.Int().value_or(-1);
        value >= 0 && value < model.config.vocabulary) {
      model.stop_tokens.push_back(static_cast<int32_t>(value));
    } else {
      model.warnings.push_back(
          absl::StrCat(file, ": ignoring an eos_token_id that is not from 0 to ",
                       model.config.vocabulary - 1, ", so an answer may not stop"));
    }
  }
}

// Blames the file for a failure.
template <typename T>
absl::StatusOr<T> ParseFile(const std::string& path, const Json& json) {
  absl::StatusOr<T> parsed = T::Parse(json);
  RETURN_IF_ERROR(FailureAt(path, parsed.status()));
  return parsed;
}

}  // namespace

absl::StatusOr<Model> LoadModel(const std::string& folder) {
  if (struct stat info{}; stat(folder.c_str(), &info) != 0 || !S_ISDIR(info.st_mode)) {
    return InvalidInput(folder, ": not a folder; give the one that holds config.json");
  }
  Model model;
  const std::string config_path = folder + "/config.json";
  ASSIGN_OR_RETURN(const Json config, Json::Load(config_path));
  ASSIGN_OR_RETURN(model.config, ParseFile<ModelConfig>(config_path, config));

  ASSIGN_OR_RETURN(Safetensors opened, Safetensors::Open(folder));
  const auto tensors = std::make_shared<const Safetensors>(std::move(opened));
  const std::string prefix = TensorPrefix(*tensors);
  RETURN_IF_ERROR(
      FailureAt(config_path, CheckNoLayerIsLeftOut(*tensors, prefix, model.config.layer_count())));
  model.tensor = [=](const std::string& name, const std::vector<int64_t>& shape) {
    return tensors->Get(name == kHeadTensor ? name : prefix + name, shape);
  };
  model.has_tensor = [=](const std::string& name) { return tensors->Has(prefix + name); };

  const std::string tokenizer_path = folder + "/tokenizer.json";
  ASSIGN_OR_RETURN(const Json tokenizer, Json::Load(tokenizer_path));
  ASSIGN_OR_RETURN(model.tokenizer, ParseFile<Tokenizer>(tokenizer_path, tokenizer));
  ASSIGN_OR_RETURN(model.chat_template, LoadChatTemplate(folder));

  ASSIGN_OR_RETURN(const Json generation, Json::LoadIfPresent(folder + "/generation_config.json"));
  AddStopTokens("generation_config.json", generation, model);
  AddStopTokens("config.json", config, model);
  AddStopTokens("config.json", config["text_config"], model);
  if (const std::optional<int32_t> end = model.tokenizer.FindAddedToken(kEndOfTurn)) {
    model.stop_tokens.push_back(*end);
  }
  return model;
}

}  // namespace racecheck::runtime
