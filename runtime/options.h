// How a model is to be run. MakePlan checks the values.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "runtime/faults.h"
#include "runtime/layer_split.h"

namespace racecheck::runtime {

struct RunOptions {
  int stages = 1;
  int tensor_parallel = 1;  // Devices in each stage.
  SplitOverrides split;
  int64_t context = 0;  // The most tokens that one request will be fed.
  Fault fault = Fault::kNone;
  int requests = 1;
  int prefill_chunk = 32;  // The most rows in a step.
  int speculate = 0;       // The most drafted tokens in a verifying pass.
  int threads = 1;         // For the workgroups of one launch.
  bool deterministic = false;
  std::string plan_for = "cpu";  // Whose GEMM configs and collective gates to use.
  // The compute units of a plan for a GPU. A CPU has to run every workgroup that is planned, and a
  // few show all that many would.
  int unit_budget = 8;
  const char* gpu = nullptr;  // The back end, as a trace names its arithmetic. Null on the CPU.
  // What a trace calls each request. With none, they count from 1.
  std::vector<uint64_t> request_ids;

  int64_t step_rows() const { return std::min<int64_t>(prefill_chunk, requests * context); }
  // The most rows whose logits one Feed returns, and the most of them in one step.
  int64_t logit_rows() const { return int64_t{requests} * (speculate + 1); }
  int64_t step_logit_rows() const { return std::min(step_rows(), logit_rows()); }
  // A verifying pass reads one GDN state and writes another for each row.
  int gdn_states() const { return speculate > 0 ? speculate + 2 : 1; }
};

}  // namespace racecheck::runtime
