// One device's part in the computation: its streams and its allocator, and the two kinds of launch
// that take planning, GEMMs and collectives. Nothing here blocks. A launch that is refused is left
// out and remembered, so that the forward pass reads as a list.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "kernels/collective/collective.h"
#include "kernels/gemm/config.h"
#include "kernels/gemm/launcher.h"
#include "kernels/gemm/rules.h"
#include "runtime/device/allocator.h"
#include "runtime/device/machine.h"
#include "runtime/model/layout.h"
#include "runtime/options.h"

namespace racecheck::runtime {

// The hardware that kernels are planned for, whatever runs them.
struct PlanningTarget {
  static absl::StatusOr<PlanningTarget> For(const RunOptions& options);

  kernels::gemm::Target gemm;
  kernels::Architecture architecture = kernels::Architecture::kCpu;
};

// out = in * weight'.
struct Product {
  kernels::Matrix in;
  kernels::Matrix weight;
  kernels::Matrix out;
  bool accumulate = false;
  bool on_side = false;
  const GemmScratch* scratch = nullptr;           // By default, its stream's own.
  std::optional<kernels::gemm::Reduction> split;  // Overrules the selector.
  kernels::gemm::Mistake mistake = kernels::gemm::Mistake::kNone;
};

struct Rank {
  void Multiply(const Product& product, const char* name, Where where = Where::current());
  void AllReduce(const kernels::Matrix& data, Where where = Where::current());
  void AllGather(const kernels::Matrix& own, const kernels::Matrix& all,
                 Where where = Where::current());
  // Makes the side stream follow the compute stream's work so far, and the other way round.
  void Fork(Where where = Where::current()) const;
  void Join(Where where = Where::current()) const;

  int index = 0;  // In its tensor-parallel group.
  const RunOptions* options = nullptr;
  const PlanningTarget* target = nullptr;
  const kernels::Communicator* reduce_group = nullptr;
  const kernels::Communicator* gather_group = nullptr;
  const DeviceMemory* memory = nullptr;
  std::unique_ptr<Stream> compute;
  std::unique_ptr<Stream> side;  // Runs a branch beside `compute`.
  std::unique_ptr<Event> forked;
  std::unique_ptr<Event> joined;
  std::unique_ptr<Allocator> allocator;  // Ordered by `compute`.
  // By m, n, k and the size of a weight.
  std::map<std::array<int64_t, 4>, kernels::gemm::Config> selected;
  absl::Status refusal;  // The first.
};

}  // namespace racecheck::runtime
