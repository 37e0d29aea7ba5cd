#include "runtime/flags.h"

#include <algorithm>
#include <variant>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "runtime/status.h"

namespace racecheck::runtime {
namespace {

struct Flag {
  const char* name;
  const char* placeholder;
  std::variant<bool*, int*, std::string*, std::vector<int>*, Fault*> target;
  const char* help;
};

std::vector<Flag> FlagsOf(Flags& flags) {
  RunOptions& run = flags.run;
  return {
      {"--model", "=DIR", &flags.model, "a Hugging Face folder (default: a small built-in model)"},
      {"--prompt", "=TEXT", &flags.prompt, "what to answer or continue (default: Hello)"},
      {"--raw", "", &flags.raw, "do not wrap the prompt in the model's chat template"},
      {"--tokens", "=N", &flags.tokens, "generate up to N tokens (default: 32)"},
      {"--devices", "=N", &run.stages, "split the layers into N pipeline stages, 1 to 16"},
      {"--tensor-parallel", "=N", &run.tensor_parallel, "give each stage N devices, 1 to 8"},
      {"--boundary", "=N", &run.split.boundary, "start the second of two stages at layer N"},
      {"--boundaries", "=A,B,...", &run.split.boundaries, "start the later stages at these layers"},
      {"--trace", "=FILE", &flags.trace, "record a trace (default: $RACECHECK_TRACE, if set)"},
      {"--digest", "", &flags.digest, "print a hash of every logit's bits as the last line"},
      {"--fault", "=NAME", &run.fault, "make a mistake on purpose"},
      {"--list-faults", "", &flags.list_faults, "print each fault and the finding that it causes"},
      {"--help", "", &flags.help, "print this"},
  };
}

absl::Status Assign(const std::string& /*text*/, bool* /*target*/) {
  return Invalid("takes no value");
}

absl::Status Assign(const std::string& text, int* target) {
  if (absl::SimpleAtoi(text, target)) return absl::OkStatus();
  return Invalid("'", text, "' is not a whole number that fits 32 bits");
}

absl::Status Assign(const std::string& text, std::string* target) {
  *target = text;
  return absl::OkStatus();
}

absl::Status Assign(const std::string& text, std::vector<int>* target) {
  target->clear();
  for (const absl::string_view item : absl::StrSplit(text, ',')) {
    RUNTIME_RETURN_IF_ERROR(Assign(std::string(item), &target->emplace_back()));
  }
  return absl::OkStatus();
}

absl::Status Assign(const std::string& text, Fault* target) {
  for (const FaultInfo& info : kFaults) {
    if (info.name != text) continue;
    *target = info.fault;
    return absl::OkStatus();
  }
  return Invalid("there is no fault '", text, "'; see --list-faults");
}

// A count below 1 is left for the planner to refuse.
void MeetNeedsOfFault(RunOptions& run) {
  for (const FaultInfo& info : kFaults) {
    if (info.fault != run.fault || run.stages < 1 || run.tensor_parallel < 1) continue;
    run.stages = std::max(run.stages, info.stages);
    run.tensor_parallel = std::max(run.tensor_parallel, info.tensor_parallel);
  }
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
    if (flag == known.end()) return Invalid("unknown argument '", arguments[i], "'; see --help");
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
      return Invalid(name, " needs a value: ", name, flag->placeholder);
    }
    RUNTIME_RETURN_IF_ERROR(
        At(name, std::visit([&](auto* target) { return Assign(value, target); }, flag->target)));
  }
  if (flags.tokens < 1) return Invalid("--tokens: must be at least 1");
  MeetNeedsOfFault(flags.run);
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
