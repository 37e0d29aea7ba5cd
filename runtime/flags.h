// The command line of racecheck-infer.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/plan.h"

namespace racecheck::runtime {

struct Flags {
  std::string model;  // Empty for the built-in one.
  std::vector<std::string> prompts;
  std::string backend = "cpu";
  std::string trace;
  TraceLevel trace_level = TraceLevel::kLaunch;
  ReplayOptions replay;
  std::string explain_gemm;
  std::string plan_for;  // Empty unless it was given.
  int tokens = 32;
  RunOptions run;  // All but the context, and raised to what the fault needs.
  bool raw = false;
  bool digest = false;
  bool list_faults = false;
  bool version = false;
  bool help = false;
};

// Takes the arguments after the program's name. A value follows `=`, or is the next argument.
absl::StatusOr<Flags> ParseFlags(std::span<const std::string> arguments);

std::string Usage();

}  // namespace racecheck::runtime
