// Turns a prompt into the one-turn conversation that an instruction-tuned model expects. A chat
// template is a Jinja program, which is not run here: ChatML, the format of Qwen and SmolLM, is
// recognised by its markers.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace racecheck::runtime {

inline constexpr const char* kEndOfTurn = "<|im_end|>";

// The folder's chat template; empty if it has none.
absl::StatusOr<std::string> LoadChatTemplate(const std::string& folder);

// Nothing if the template is not ChatML.
std::optional<std::string> ApplyChatTemplate(const std::string& chat_template,
                                             const std::string& prompt);

}  // namespace racecheck::runtime
