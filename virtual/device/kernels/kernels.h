// Runs a launch through the interpreter, and reports what it did. See ../computing.h.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ptx/execute/program.h"
#include "virtual/device/computing.h"

namespace racecheck::api {

// A kernel, as one context can run it.
struct KernelCode {
  std::shared_ptr<const execute::Code> code;        // What `program` borrows from.
  std::shared_ptr<const execute::Program> program;  // Null if it cannot run.
  std::string why_not = "it has no PTX";
  std::vector<Address> variables;  // Those of its module, if it cannot run.
};

}  // namespace racecheck::api

namespace racecheck::virtual_gpu {

// Whether each of this process's launches that wait only repeats itself, and so will write nothing.
bool DoWaitingLaunchesRepeat();

// The launch must own its arguments.
Executor::Step StepOf(const api::KernelWork& launch, const Receipt& receipt);

}  // namespace racecheck::virtual_gpu
