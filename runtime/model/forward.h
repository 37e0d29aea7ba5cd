// The forward pass, as launches on one device's streams. Nothing here blocks. When a method
// returns, all that it submitted precedes whatever is next put on the compute stream.
#pragma once

#include <cstdint>
#include <memory>

#include "kernels/collective/all_reduce.h"
#include "kernels/gemm/gemm.h"
#include "runtime/device/machine.h"
#include "runtime/faults.h"
#include "runtime/model/config.h"
#include "runtime/model/layout.h"

namespace racecheck::runtime {

// One pass through the model with consecutive tokens.
struct Step {
  int64_t first_position = 0;
  int64_t rows = 0;
  int slot = 0;
};

// One device's part in the computation.
struct Rank {
  int index = 0;  // In its tensor-parallel group.
  const kernels::Communicator* group = nullptr;
  uint64_t all_reduce_calls = 0;
  const DeviceMemory* memory = nullptr;
  std::unique_ptr<Stream> compute;
  std::unique_ptr<Stream> side;  // Runs a branch beside `compute`.
  std::unique_ptr<Event> forked;
  std::unique_ptr<Event> joined;
};

class Forward {
 public:
  Forward(const ModelConfig& config, Fault fault, Rank& rank, const Step& step)
      : config_(config), fault_(fault), rank_(rank), memory_(*rank.memory), step_(step) {}

  void Embed();
  void RunLayer(const Layer& layer);
  // Leaves the last row's logits in the device's `logits`.
  void RunHead();

 private:
  void Mix(const AttentionLayer& layer);
  void Mix(const GdnLayer& layer);
  void RunMlp(const Layer& layer);
  void ProjectDown(const Layer& layer);

  kernels::Matrix Rows(const kernels::Matrix& activation) const {
    return activation.Rows(0, step_.rows);
  }
  kernels::Matrix Hidden() const { return Rows(memory_.hidden[step_.slot]); }
  kernels::Gemm Project(const kernels::Matrix& in, const kernels::Matrix& weight,
                        const kernels::Matrix& out) const;
  kernels::Gemm ProjectOntoHidden(const kernels::Matrix& in, const kernels::Matrix& weight) const;
  void Normalize(const kernels::Matrix& in, const kernels::Matrix& weight,
                 const kernels::Matrix& out, const char* name, Where where = Where::current());

  const ModelConfig& config_;
  Fault fault_;
  Rank& rank_;
  const DeviceMemory& memory_;
  Step step_;
};

}  // namespace racecheck::runtime
