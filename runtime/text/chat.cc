#include "runtime/text/chat.h"

#include <re2/re2.h>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "common/status.h"
#include "runtime/files/json.h"
#include "runtime/files/model_file.h"

namespace racecheck::runtime {

absl::StatusOr<std::string> LoadChatTemplate(const std::string& folder) {
  if (const std::string path = folder + "/chat_template.jinja"; FileExists(path)) {
    ASSIGN_OR_RETURN(const std::string text, ReadModelText(path));
    // Jinja reads every line ending as a newline.
    return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
  }
  ASSIGN_OR_RETURN(const Json config, Json::LoadIfPresent(folder + "/tokenizer_config.json"));
  for (const Json& named : config["chat_template"].Items()) {
    if (named["name"].Text() == "default") return named["template"].Text();
  }
  return config["chat_template"].Text();
}

std::optional<std::string> ApplyChatTemplate(const std::string& chat_template,
                                             const std::string& prompt) {
  if (!absl::StrContains(chat_template, "<|im_start|>")) return std::nullopt;
  // A default system turn is one string literal. A turn that quotes the caller's is several.
  std::string system;
  RE2::PartialMatch(absl::StrReplaceAll(chat_template, {{"\\n", "\n"}}),
                    R"((<\|im_start\|>system\n[^'"{}]+<\|im_end\|>\n))", &system);
  // An empty thought asks a reasoning model to answer at once.
  const char* thought =
      absl::StrContains(chat_template, "<think>") ? "<think>\n\n</think>\n\n" : "";
  return absl::StrCat(system, "<|im_start|>user\n", prompt, kEndOfTurn, "\n<|im_start|>assistant\n",
                      thought);
}

}  // namespace racecheck::runtime
