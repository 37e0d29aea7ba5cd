#include "runtime/infer.h"

#include <algorithm>
#include <filesystem>
#include <ostream>
#include <set>

#include "absl/strings/str_replace.h"
#include "kernels/gemm/explain.h"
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

absl::StatusOr<std::vector<int32_t>> EncodePrompt(const Model& model, const std::string& prompt,
                                                  bool raw, std::set<std::string>& warnings) {
  std::optional<std::string> chat;
  if (!raw && !model.chat_template.empty()) {
    chat = ApplyChatTemplate(model.chat_template, prompt);
    if (!chat) warnings.emplace("the chat template is not ChatML, so the prompt goes in raw");
  }
  absl::StatusOr<std::vector<int32_t>> tokens = model.tokenizer.Encode(chat.value_or(prompt));
  if (!tokens.ok()) return At("--prompt", tokens.status());
  // A template supplies its own opening tokens.
  const std::vector<int32_t>& prefix = model.tokenizer.prefix();
  if (!chat) tokens->insert(tokens->begin(), prefix.begin(), prefix.end());
  RUNTIME_RETURN_IF_ERROR(CheckVocabulary(*tokens, model.config.vocabulary));
  return tokens;
}

// The first request's text appears as it comes, and the others follow it in order.
absl::Status Answer(Engine& engine, const Model& model, std::span<const Tokens> prompts,
                    const Flags& flags, std::ostream& out, std::ostream& err) {
  std::vector<std::string> held(prompts.size());
  const auto emit = [&](int request, int32_t token) {
    held[request] += model.tokenizer.Decode(token);
    if (request == 0) out << std::exchange(held[0], "") << std::flush;
  };
  // An answer that stopped early might never reach the fault.
  const auto stops =
      flags.run.fault == Fault::kNone ? model.stop_tokens : decltype(model.stop_tokens)();
  RUNTIME_ASSIGN_OR_RETURN(const std::vector<Generated> results,
                           Generate(engine, prompts, flags.tokens, stops, emit));
  for (const std::string& text : held) out << text << '\n';
  Generated total;
  for (const Generated& result : results) {
    if (flags.digest)
      out << absl::StrCat("digest ", absl::Hex(result.digest, absl::kZeroPad16), "\n");
    total.drafted += result.drafted;
    total.accepted += result.accepted;
  }
  if (flags.run.speculate > 0) {
    Say(err, absl::StrCat("accepted ", total.accepted, " of ", total.drafted, " drafted tokens"));
  }
  return absl::OkStatus();
}

absl::Status CheckTraceSparesModel(const Flags& flags) {
  namespace fs = std::filesystem;
  std::error_code error;
  std::error_code ignored;
  for (fs::directory_iterator file(flags.model, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    const fs::path ending = file->path().extension();
    const bool is_models = ending == ".safetensors" || ending == ".json" || ending == ".jinja";
    if (is_models && fs::equivalent(file->path(), flags.trace, ignored)) {
      return Invalid("--trace would overwrite the model's ", file->path().filename().string());
    }
  }
  return absl::OkStatus();
}

absl::Status RunModel(Flags flags, std::ostream& out, std::ostream& err) {
  RUNTIME_RETURN_IF_ERROR(CheckTraceSparesModel(flags));
  RUNTIME_ASSIGN_OR_RETURN(const Model model,
                           flags.model.empty() ? BuiltInModel() : LoadModel(flags.model));
  std::set<std::string> warnings;
  std::vector<Tokens> prompts;
  for (const std::string& prompt : flags.prompts) {
    RUNTIME_ASSIGN_OR_RETURN(prompts.emplace_back(),
                             EncodePrompt(model, prompt, flags.raw, warnings));
    // The last token is never fed.
    flags.run.context = std::max(flags.run.context, std::ssize(prompts.back()) + flags.tokens - 1);
  }
  RUNTIME_ASSIGN_OR_RETURN(const Plan plan, MakePlan(model, flags.run));
  if (!plan.warning.empty()) warnings.insert(plan.warning);
  std::unique_ptr<Backend> backend = NewCpuBackend(flags.run.threads);
  RUNTIME_RETURN_IF_ERROR(backend->Admit(plan.bytes_by_device));

  // The trace is opened last, so that a refusal leaves an earlier one alone.
  RUNTIME_ASSIGN_OR_RETURN(
      const std::unique_ptr<Machine> machine,
      Machine::Open(std::move(backend), plan.device_count(), flags.trace, flags.trace_level));
  RUNTIME_ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine, Engine::Create(*machine, model, plan));
  for (const std::string& warning : warnings) Say(err, "warning: " + warning);
  absl::Status status = Answer(*engine, model, prompts, flags, out, err);
  // After a hang too: only a complete trace shows that a signal never comes.
  engine.reset();
  status.Update(machine->Close());
  return status;
}

absl::Status Run(std::span<const std::string> arguments, std::ostream& out, std::ostream& err) {
  RUNTIME_ASSIGN_OR_RETURN(const Flags flags, ParseFlags(arguments));
  if (flags.help) {
    out << Usage();
  } else if (flags.list_faults) {
    for (const FaultInfo& info : kFaults) out << info.name << ' ' << info.finding << '\n';
  } else if (!flags.explain_gemm.empty()) {
    const absl::StatusOr<std::string> text = kernels::gemm::ExplainEverywhere(
        flags.explain_gemm, flags.run.threads, {.batch_invariant = flags.run.deterministic});
    if (!text.ok()) return At("--explain-gemm", text.status());
    out << *text;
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
