#include "runtime/infer.h"

#include <ostream>

#include "absl/strings/str_replace.h"
#include "runtime/device/cpu_backend.h"
#include "runtime/engine.h"
#include "runtime/flags.h"
#include "runtime/generate.h"
#include "runtime/status.h"
#include "runtime/text/chat.h"

namespace racecheck::runtime {
namespace {

// Messages quote paths and files' contents, which may hold line breaks.
void Say(std::ostream& err, absl::string_view message) {
  err << "racecheck-infer: " << absl::StrReplaceAll(message, {{"\n", "\\n"}, {"\r", "\\r"}})
      << '\n';
}

absl::StatusOr<std::vector<int32_t>> EncodePrompt(const Model& model, const Flags& flags,
                                                  std::vector<std::string>& warnings) {
  std::optional<std::string> chat;
  if (!flags.raw && !model.chat_template.empty()) {
    chat = ApplyChatTemplate(model.chat_template, flags.prompt);
    if (!chat) warnings.emplace_back("the chat template is not ChatML, so the prompt goes in raw");
  }
  absl::StatusOr<std::vector<int32_t>> tokens = model.tokenizer.Encode(chat.value_or(flags.prompt));
  if (!tokens.ok()) return At("--prompt", tokens.status());
  // A template supplies its own opening tokens.
  const std::vector<int32_t>& prefix = model.tokenizer.prefix();
  if (!chat) tokens->insert(tokens->begin(), prefix.begin(), prefix.end());
  return tokens;
}

absl::Status RunModel(Flags flags, std::ostream& out, std::ostream& err) {
  RUNTIME_ASSIGN_OR_RETURN(const Model model,
                           flags.model.empty() ? BuiltInModel() : LoadModel(flags.model));
  std::vector<std::string> warnings;
  RUNTIME_ASSIGN_OR_RETURN(const std::vector<int32_t> prompt, EncodePrompt(model, flags, warnings));
  flags.run.context = std::ssize(prompt) + flags.tokens - 1;  // The last token is never fed.
  RUNTIME_ASSIGN_OR_RETURN(const Plan plan, MakePlan(model, flags.run));
  if (!plan.warning.empty()) warnings.push_back(plan.warning);

  // The trace is opened last, so that a mistyped command leaves an earlier one alone.
  RUNTIME_ASSIGN_OR_RETURN(const std::unique_ptr<Machine> machine,
                           Machine::Open(NewCpuBackend(), plan.device_count(), flags.trace));
  RUNTIME_ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine, Engine::Create(*machine, model, plan));
  for (const std::string& warning : warnings) Say(err, "warning: " + warning);
  RUNTIME_ASSIGN_OR_RETURN(
      const uint64_t digest,
      Generate(*engine, prompt, flags.tokens, model.stop_tokens,
               [&](int32_t token) { out << model.tokenizer.Decode(token) << std::flush; }));
  out << '\n';
  if (flags.digest) out << absl::StrCat("digest ", absl::Hex(digest, absl::kZeroPad16), "\n");
  engine.reset();
  return machine->Close();
}

absl::Status Run(std::span<const std::string> arguments, std::ostream& out, std::ostream& err) {
  RUNTIME_ASSIGN_OR_RETURN(const Flags flags, ParseFlags(arguments));
  if (flags.help) {
    out << Usage();
  } else if (flags.list_faults) {
    for (const FaultInfo& info : kFaults) out << info.name << ' ' << info.finding << '\n';
  } else {
    RUNTIME_RETURN_IF_ERROR(RunModel(flags, out, err));
  }
  return out.flush() ? absl::OkStatus() : absl::DataLossError("cannot write to standard output");
}

}  // namespace

int Infer(std::span<const std::string> arguments, std::ostream& out, std::ostream& err) {
  const absl::Status status = Run(arguments, out, err);
  if (status.ok()) return 0;
  Say(err, status.message());
  return 2;
}

}  // namespace racecheck::runtime
