#include "runtime/flags.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/flags.h"
#include "common/spelling.h"
#include "common/status.h"

namespace racecheck::runtime {
namespace {

std::vector<Flag> KnownFlags() {
  return {
      {"model", "DIR", {}, "a Hugging Face folder (default: a small built-in model)"},
      {"prompt", "TEXT", {}, "what to answer (default: Hello); repeat it for a batch"},
      {"raw", "", {}, "do not wrap the prompt in the model's chat template"},
      {"tokens", "N", {}, "generate up to N tokens (default: 32)"},
      {"backend", "", {"cpu", "cuda", "hip"}, "the kind of device to run on"},
      {"devices", "N", {}, "split the layers into N pipeline stages, 1 to 16"},
      {"tensor-parallel", "N", {}, "give each stage N devices, 1 to 8"},
      {"boundary", "N", {}, "start the second of two stages at layer N"},
      {"boundaries", "A,B,...", {}, "start the later stages at these layers"},
      {"threads", "N", {}, "run each launch on up to N threads (default: 1)"},
      {"prefill-chunk", "N", {}, "put up to N tokens in a step (default: 32)"},
      {"speculate", "K", {}, "draft up to K tokens from the context, 0 to 15"},
      {"deterministic", "", {}, "make a request's bits depend on it alone"},
      {"plan-for", "NAME", {}, "plan kernels for cpu, gfx942, gfx950, h100 or mini"},
      {"trace", "FILE", {}, "record a trace (default: $RACECHECK_TRACE, if set)"},
      {"trace-level", "", {"launch", "tile"}, "what each op stands for"},
      {"trace-digests", "", {}, "record a hash of each access, for `racecheck diff`"},
      {"schedule", "FILE", {}, "run the ops as a file of `racecheck witness` says"},
      {"schedule-seed", "N", {}, "run them in a random order that their waits allow"},
      {"digest", "", {}, "end with a hash of each request's logits"},
      {"fault", "NAME", {}, "make a mistake on purpose"},
      {"list-faults", "", {}, "print each fault and the finding that it causes"},
      {"explain-gemm", "M,N,K", {}, "print how GEMM configs rank for a shape"},
      {"version", "", {}, "print the version"},
      {"help", "", {}, "print this"},
  };
}

absl::Status ParseNumber(const char* flag, const std::string& text, int& number) {
  if (absl::SimpleAtoi(text, &number)) return absl::OkStatus();
  return InvalidInput("--", flag, ": '", text, "' is not a whole number that fits 32 bits");
}

absl::Status ReadNumbers(const Arguments& given, Flags& flags) {
  RunOptions& run = flags.run;
  for (const auto& [flag, number] : {std::pair{"tokens", &flags.tokens},
                                     {"devices", &run.stages},
                                     {"tensor-parallel", &run.tensor_parallel},
                                     {"boundary", &run.split.boundary},
                                     {"threads", &run.threads},
                                     {"prefill-chunk", &run.prefill_chunk},
                                     {"speculate", &run.speculate}}) {
    if (given.Has(flag)) RETURN_IF_ERROR(ParseNumber(flag, given.Get(flag), *number));
  }
  if (given.Has("boundaries")) {
    const std::vector<std::string> items = absl::StrSplit(given.Get("boundaries"), ',');
    for (const std::string& item : items) {
      RETURN_IF_ERROR(ParseNumber("boundaries", item, run.split.boundaries.emplace_back()));
    }
  }
  const std::string seed = given.Get("schedule-seed");
  if (!seed.empty() && !absl::SimpleAtoi(seed, &flags.replay.seed.emplace())) {
    return InvalidInput("--schedule-seed: '", seed, "' is not a whole number from 0 to 2^64 - 1");
  }
  return flags.tokens < 1 ? InvalidInput("--tokens: must be at least 1") : absl::OkStatus();
}

absl::StatusOr<Fault> ParseFault(const std::string& text) {
  if (text.empty()) return Fault::kNone;
  std::vector<std::string> names;
  for (const FaultInfo& info : kFaults) {
    if (names.emplace_back(info.name) == text) return info.fault;
  }
  const std::string guess = Closest(text, names);
  return InvalidInput("--fault: there is no fault '", text, "'; ",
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
  ASSIGN_OR_RETURN(const Arguments given,
                   ParseArguments("racecheck-infer", KnownFlags(), arguments));
  if (!given.operands.empty()) {
    return InvalidInput("unknown argument '", given.operands.front(),
                        "'; text to answer goes in --prompt=TEXT");
  }
  Flags flags = {
      .model = given.Get("model"),
      .prompts = {given.GetAll("prompt").begin(), given.GetAll("prompt").end()},
      .backend = given.Get("backend"),
      .trace = given.Get("trace"),
      .trace_level = given.Get("trace-level") == "tile" ? TraceLevel::kTile : TraceLevel::kLaunch,
      .explain_gemm = given.Get("explain-gemm"),
      .plan_for = given.Get("plan-for"),
      .raw = given.Has("raw"),
      .digest = given.Has("digest"),
      .list_faults = given.Has("list-faults"),
      .version = given.Has("version"),
      .help = given.Has("help")};
  flags.replay.digests = given.Has("trace-digests");
  flags.replay.schedule = given.Get("schedule");
  flags.run.deterministic = given.Has("deterministic");
  ASSIGN_OR_RETURN(flags.run.fault, ParseFault(given.Get("fault")));
  RETURN_IF_ERROR(ReadNumbers(given, flags));
  if (flags.prompts.empty()) flags.prompts.emplace_back("Hello");
  if (flags.backend != "cpu") flags.run.plan_for = flags.backend == "cuda" ? "h100" : "gfx942";
  if (!flags.plan_for.empty()) flags.run.plan_for = flags.plan_for;
  flags.run.requests = static_cast<int>(flags.prompts.size());
  MeetNeedsOfFault(flags);
  return flags;
}

std::string Usage() {
  return "Usage: racecheck-infer [FLAG]...\n"
         "Runs a Qwen3.5 or Llama model on asynchronous devices, and can record a trace of it.\n" +
         HelpTable(KnownFlags());
}

}  // namespace racecheck::runtime
