#include "runtime/infer.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <ostream>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "capture/recorder/schedule.h"
#include "common/status.h"
#include "common/version.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/gemm/explain.h"
#include "kernels/numeric.h"
#include "runtime/device/cpu_backend.h"
#include "runtime/device/gpu/gpu_backend.h"
#include "runtime/device/gpu/plug_in.h"
#include "runtime/engine.h"
#include "runtime/flags.h"
#include "runtime/generate.h"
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
  RETURN_IF_ERROR(FailureAt("--prompt", tokens.status()));
  // A template supplies its own opening tokens.
  const std::vector<int32_t>& prefix = model.tokenizer.prefix();
  if (!chat) tokens->insert(tokens->begin(), prefix.begin(), prefix.end());
  RETURN_IF_ERROR(CheckVocabulary(*tokens, model.config.vocabulary));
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
  ASSIGN_OR_RETURN(const std::vector<Generated> results,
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

std::string Environment(const char* name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here changes the environment.
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Adds what `racecheck verify` and `confirm` ask for, and refuses what cannot be done.
absl::Status SettleReplay(Flags& flags, std::set<std::string>& warnings) {
  namespace fs = std::filesystem;
  ReplayOptions& replay = flags.replay;
  const std::string trace = flags.trace.empty() ? Environment("RACECHECK_TRACE") : flags.trace;
  const bool wants_digests = Environment("RACECHECK_DIGESTS") == "1" && !trace.empty();
  if (flags.backend != "cpu") {
    if (replay.digests || replay.scheduled()) {
      return InvalidInput("--trace-digests and schedules need --backend=cpu");
    }
    if (wants_digests) warnings.emplace("only --backend=cpu records digests and follows schedules");
    return absl::OkStatus();
  }
  if (replay.digests && trace.empty()) return InvalidInput("--trace-digests needs --trace=FILE");
  replay.digests |= wants_digests;
  if (replay.schedule.empty()) replay.schedule = Environment("RACECHECK_SCHEDULE");
  std::error_code ignored;
  // A pipe can be read only once, by the gate.
  if (replay.schedule.empty() || fs::is_fifo(replay.schedule, ignored)) return absl::OkStatus();
  if (fs::equivalent(replay.schedule, trace, ignored))
    return InvalidInput("the trace would overwrite the schedule ", replay.schedule);
  const auto schedule = capture::ReadSchedule(replay.schedule);
  return schedule.ok() ? absl::OkStatus() : InvalidInput(schedule.error().message);
}

// Made from the prompt alone, so that a request has one id in whatever batch.
uint64_t NewRequestId(const Tokens& prompt, std::span<const uint64_t> taken) {
  constexpr uint64_t kLowest = 100'000;
  constexpr uint64_t kPrime = 899'981;
  uint64_t hash = 0;
  for (const int32_t token : prompt) hash = (hash * 151'687 + token + 1) % kPrime;
  while (std::ranges::count(taken, kLowest + hash) > 0) ++hash;
  return kLowest + hash;
}

absl::Status CheckTracePath(const Flags& flags) {
  namespace fs = std::filesystem;
  const std::string inherited = Environment("RACECHECK_TRACE");
  const bool inherits = flags.trace.empty() && !inherited.empty();
  const char* const source = inherits ? "RACECHECK_TRACE" : "--trace";
  const fs::path trace = inherits ? inherited : flags.trace;
  std::error_code error;
  std::error_code ignored;
  for (fs::directory_iterator file(flags.model, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    const fs::path ending = file->path().extension();
    const bool is_models = ending == ".safetensors" || ending == ".json" || ending == ".jinja";
    if (is_models && fs::equivalent(file->path(), trace, ignored)) {
      return InvalidInput(source, " would overwrite the model's ",
                          file->path().filename().string());
    }
  }
  const std::string ending = absl::AsciiStrToLower(
      (trace.extension() == ".zst" ? trace.stem() : trace).extension().string());
  for (const char* text : {".txtpb", ".textpb", ".textproto", ".pbtxt", ".txt", ".json"}) {
    if (ending != text) continue;
    return InvalidInput(source, ": a recorded trace is binary, so name it .pb, not ", ending,
                        "; `racecheck dump` prints it as text");
  }
  return absl::OkStatus();
}

// Adds the weight that is to blame for logits that are not finite, if one is. Only a run that has
// already failed pays for reading them all.
absl::Status BlameWeight(const absl::Status& failure, Model model, const RunOptions& options) {
  model.tensor = [source = model.tensor](
                     const std::string& name,
                     const std::vector<int64_t>& shape) -> absl::StatusOr<kernels::Matrix> {
    ASSIGN_OR_RETURN(const kernels::Matrix tensor, source(name, shape));
    // A checkpoint's tensors may be unaligned.
    std::vector<float> row(tensor.cols);
    const auto aligned = kernels::Matrix::Dense({}, row.data(), tensor.type, 1, tensor.cols);
    for (int64_t index = 0; index < tensor.rows; ++index) {
      kernels::Copy{tensor.Rows(index, 1), aligned}.RunOnCpu();
      if (!kernels::AllFinite(kernels::Widen(aligned)))
        return InvalidInput("so is a value of ", name);
    }
    return tensor;
  };
  const absl::Status blame = MakePlan(model, options).status();
  return blame.ok() ? failure : InvalidInput(failure.message(), ", and ", blame.message());
}

absl::StatusOr<std::string> ExplainGemm(const Flags& flags) {
  namespace gemm = kernels::gemm;
  ASSIGN_OR_RETURN(const PlanningTarget target, MakeTarget(flags.run));
  const gemm::Policy policy{.batch_invariant = flags.run.deterministic};
  const absl::StatusOr<std::string> text =
      flags.plan_for.empty()
          ? gemm::ExplainEverywhere(flags.explain_gemm, flags.run.threads, policy)
          : gemm::ExplainAsLaunched(flags.explain_gemm, target.gemm, policy);
  return text.ok() ? text : FailureAt("--explain-gemm", text.status());
}

// Only a GPU's back end knows its compute units, so the plan is made again for those.
absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(const std::string& name, const Model& model,
                                                     Plan& plan) {
  RunOptions options = plan.options;
  if (name == "cpu") return NewCpuBackend(options.threads);
  absl::StatusOr<std::unique_ptr<gpu::Driver>> driver = gpu::LoadDriver(name);
  RETURN_IF_ERROR(FailureAt("--backend=" + name, driver.status()));
  absl::StatusOr<std::unique_ptr<GpuBackend>> backend =
      NewGpuBackend(name, *std::move(driver), {plan.device_count(), options.tensor_parallel});
  RETURN_IF_ERROR(FailureAt("--backend=" + name, backend.status()));
  options.unit_budget = (*backend)->unit_budget();
  options.gpu = name == "cuda" ? "cuda" : "hip";
  ASSIGN_OR_RETURN(plan, MakePlan(model, options));
  return *std::move(backend);
}

absl::Status RunModel(Flags flags, std::ostream& out, std::ostream& err) {
  RETURN_IF_ERROR(CheckTracePath(flags));
  ASSIGN_OR_RETURN(const Model model,
                   flags.model.empty() ? BuiltInModel() : LoadModel(flags.model));
  std::set<std::string> warnings(model.warnings.begin(), model.warnings.end());
  RETURN_IF_ERROR(SettleReplay(flags, warnings));
  std::vector<Tokens> prompts;
  for (const std::string& prompt : flags.prompts) {
    ASSIGN_OR_RETURN(prompts.emplace_back(), EncodePrompt(model, prompt, flags.raw, warnings));
    flags.run.request_ids.push_back(NewRequestId(prompts.back(), flags.run.request_ids));
    // The last token is never fed.
    flags.run.context = std::max(flags.run.context, std::ssize(prompts.back()) + flags.tokens - 1);
  }
  ASSIGN_OR_RETURN(Plan plan, MakePlan(model, flags.run));
  if (!plan.warning.empty()) warnings.insert(plan.warning);
  ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend, OpenBackend(flags.backend, model, plan));
  RETURN_IF_ERROR(backend->Admit(plan.bytes_by_device, plan.host_bytes));

  // The trace is opened last, so that a refusal leaves an earlier one alone.
  ASSIGN_OR_RETURN(const std::unique_ptr<Machine> machine,
                   Machine::Open(std::move(backend), plan.device_count(), flags.trace,
                                 flags.trace_level, flags.replay));
  ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine, Engine::Create(*machine, model, plan));
  for (const std::string& warning : warnings) Say(err, "warning: " + warning);
  absl::Status status = Answer(*engine, model, prompts, flags, out, err);
  // After a hang too: only a complete trace shows that a signal never comes.
  engine.reset();
  status.Update(machine->Close());
  return absl::IsOutOfRange(status) ? BlameWeight(status, model, flags.run) : status;
}

absl::Status Run(std::span<const std::string> arguments, std::ostream& out, std::ostream& err) {
  ASSIGN_OR_RETURN(const Flags flags, ParseFlags(arguments));
  if (flags.help) {
    out << Usage();
  } else if (flags.version) {
    out << "racecheck-infer " << kVersion << '\n';
  } else if (flags.list_faults) {
    for (const FaultInfo& info : kFaults) out << info.name << ' ' << info.finding << '\n';
  } else if (!flags.explain_gemm.empty()) {
    ASSIGN_OR_RETURN(const std::string text, ExplainGemm(flags));
    out << text;
  } else {
    RETURN_IF_ERROR(RunModel(flags, out, err));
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
