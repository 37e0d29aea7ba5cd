#include "runtime/flags.h"

#include <algorithm>
#include <variant>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/spelling.h"
#include "common/status.h"

namespace racecheck::runtime {
namespace {

struct Flag {
  const char* name;
  const char* placeholder;
  std::variant<bool*, int*, std::string*, std::vector<int>*, std::vector<std::string>*, Fault*,
               TraceLevel*, std::optional<uint64_t>*>
      target;
  const char* help;
};

std::vector<Flag> FlagsOf(Flags& flags) {
  RunOptions& run = flags.run;
  return {
      {"--model", "=DIR", &flags.model, "a Hugging Face folder (default: a small built-in model)"},
      {"--prompt", "=TEXT", &flags.prompts,
       "what to answer (default: Hello); repeat it for a batch"},
      {"--raw", "", &flags.raw, "do not wrap the prompt in the model's chat template"},
      {"--tokens", "=N", &flags.tokens, "generate up to N tokens (default: 32)"},
      {"--backend", "=NAME", &flags.backend, "run on cpu (default), cuda or hip devices"},
      {"--devices", "=N", &run.stages, "split the layers into N pipeline stages, 1 to 16"},
      {"--tensor-parallel", "=N", &run.tensor_parallel, "give each stage N devices, 1 to 8"},
      {"--boundary", "=N", &run.split.boundary, "start the second of two stages at layer N"},
      {"--boundaries", "=A,B,...", &run.split.boundaries, "start the later stages at these layers"},
      {"--threads", "=N", &run.threads, "run each launch on up to N threads (default: 1)"},
      {"--prefill-chunk", "=N", &run.prefill_chunk, "put up to N tokens in a step (default: 32)"},
      {"--speculate", "=K", &run.speculate, "draft up to K tokens from the context, 0 to 15"},
      {"--deterministic", "", &run.deterministic, "make a request's bits depend on it alone"},
      {"--plan-for", "=NAME", &flags.plan_for,
       "plan kernels for cpu, gfx942, gfx950, h100 or mini"},
      {"--trace", "=FILE", &flags.trace, "record a trace (default: $RACECHECK_TRACE, if set)"},
      {"--trace-level", "=LEVEL", &flags.trace_level, "an op for each launch (default) or tile"},
      {"--trace-digests", "", &flags.replay.digests,
       "record a hash of each access, for `racecheck diff`"},
      {"--schedule", "=FILE", &flags.replay.schedule,
       "run the ops as a file of `racecheck witness` says"},
      {"--schedule-seed", "=N", &flags.replay.seed,
       "run them in a random order that their waits allow"},
      {"--digest", "", &flags.digest, "end with a hash of each request's logits"},
      {"--fault", "=NAME", &run.fault, "make a mistake on purpose"},
      {"--list-faults", "", &flags.list_faults, "print each fault and the finding that it causes"},
      {"--explain-gemm", "=M,N,K", &flags.explain_gemm, "print how GEMM configs rank for a shape"},
      {"--version", "", &flags.version, "print the version"},
      {"--help", "", &flags.help, "print this"},
  };
}

absl::Status UnknownArgument(const std::string& argument, std::span<const Flag> known) {
  if (!argument.starts_with('-')) {
    return InvalidInput("unknown argument '", argument, "'; text to answer goes in --prompt=TEXT");
  }
  std::vector<std::string> names;
  for (const Flag& flag : known) names.emplace_back(flag.name + 2);  // Without "--".
  const size_t start = std::min(argument.find_first_not_of('-'), argument.size());
  const std::string guess = Closest(argument.substr(start, argument.find('=') - start), names);
  return InvalidInput("unknown argument '", argument, "'; ",
                      guess.empty() ? "see --help" : "did you mean --" + guess + "?");
}

absl::Status Assign(const std::string& /*text*/, bool* /*target*/) {
  return InvalidInput("takes no value");
}

absl::Status Assign(const std::string& text, int* target) {
  if (absl::SimpleAtoi(text, target)) return absl::OkStatus();
  return InvalidInput("'", text, "' is not a whole number that fits 32 bits");
}

absl::Status Assign(const std::string& text, std::optional<uint64_t>* target) {
  if (absl::SimpleAtoi(text, &target->emplace())) return absl::OkStatus();
  return InvalidInput("'", text, "' is not a whole number from 0 to 2^64 - 1");
}

absl::Status Assign(const std::string& text, std::string* target) {
  *target = text;
  return absl::OkStatus();
}

absl::Status Assign(const std::string& text, std::vector<int>* target) {
  target->clear();
  for (const absl::string_view item : absl::StrSplit(text, ',')) {
    RETURN_IF_ERROR(Assign(std::string(item), &target->emplace_back()));
  }
  return absl::OkStatus();
}

absl::Status Assign(const std::string& text, std::vector<std::string>* target) {
  target->push_back(text);
  return absl::OkStatus();
}

absl::Status Assign(const std::string& text, TraceLevel* target) {
  if (text != "launch" && text != "tile")
    return InvalidInput("'", text, "' is neither launch nor tile");
  *target = text == "tile" ? TraceLevel::kTile : TraceLevel::kLaunch;
  return absl::OkStatus();
}

absl::Status Assign(const std::string& text, Fault* target) {
  std::vector<std::string> names;
  for (const FaultInfo& info : kFaults) {
    if (names.emplace_back(info.name) != text) continue;
    *target = info.fault;
    return absl::OkStatus();
  }
  const std::string guess = Closest(text, names);
  return InvalidInput("there is no fault '", text, "'; ",
                      guess.empty() ? "see --list-faults" : "did you mean " + guess + "?");
}

// A count that is out of range is left for the planner to refuse.
void MeetNeedsOfFault(Flags& flags) {
  RunOptions& run = flags.run;
  const FaultNeeds needs = NeedsOf(run.fault);
  if (run.stages >= 1) run.stages = std::max(run.stages, needs.stages);
  if (run.tensor_parallel >= 1) run.tensor_parallel = std::max(run.tensor_parallel, needs.ranks);
  if (needs.tiles) flags.trace_level = TraceLevel::kTile;
  if (!needs.drafts || run.speculate < 0 || run.speculate >= kernels::gdn::kMaxRows) return;
  run.speculate = std::max(run.speculate, 1);
  flags.tokens = std::max(flags.tokens, run.speculate + 3);
  // The first request's first two rows must share a step and a tile.
  if (run.prefill_chunk >= 1) run.prefill_chunk = std::max(run.prefill_chunk, 2);
}

}  // namespace

absl::StatusOr<Flags> ParseFlags(std::span<const std::string> arguments) {
  Flags flags;
  const std::vector<Flag> known = FlagsOf(flags);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const size_t equals = arguments[i].find('=');
    const std::string name = arguments[i] == "-h" ? "--help" : arguments[i].substr(0, equals);
    const auto flag = std::find_if(known.begin(), known.end(),
                                   [&](const Flag& candidate) { return name == candidate.name; });
    if (flag == known.end()) return UnknownArgument(arguments[i], known);
    std::string value;
    if (equals != std::string::npos) {
      value = arguments[i].substr(equals + 1);
    } else if (bool* const* const toggle = std::get_if<bool*>(&flag->target)) {
      **toggle = true;
      continue;
    } else if (i + 1 < arguments.size() && !arguments[i + 1].starts_with("--")) {
      value = arguments[++i];
    }
    if (value.empty() && *flag->placeholder != '\0') {
      return InvalidInput(name, " needs a value: ", name, flag->placeholder);
    }
    RETURN_IF_ERROR(FailureAt(
        name, std::visit([&](auto* target) { return Assign(value, target); }, flag->target)));
  }
  if (flags.tokens < 1) return InvalidInput("--tokens: must be at least 1");
  if (flags.backend != "cpu" && flags.backend != "cuda" && flags.backend != "hip") {
    return InvalidInput("--backend: '", flags.backend, "' is not cpu, cuda or hip");
  }
  if (flags.prompts.empty()) flags.prompts.emplace_back("Hello");
  if (flags.backend != "cpu") flags.run.plan_for = flags.backend == "cuda" ? "h100" : "gfx942";
  if (!flags.plan_for.empty()) flags.run.plan_for = flags.plan_for;
  flags.run.requests = static_cast<int>(flags.prompts.size());
  MeetNeedsOfFault(flags);
  return flags;
}

std::string Usage() {
  std::string usage =
      "Usage: racecheck-infer [FLAG]...\n"
      "Runs a Qwen3.5 or Llama model on asynchronous devices, and can record a trace of it.\n\n";
  Flags unused;
  for (const Flag& flag : FlagsOf(unused)) {
    absl::StrAppendFormat(&usage, "  %-22s %s\n", absl::StrCat(flag.name, flag.placeholder),
                          flag.help);
  }
  return usage;
}

}  // namespace racecheck::runtime
