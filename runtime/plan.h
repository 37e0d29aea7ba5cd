// What is decided before any device is touched: which devices run which layers, and how much memory
// each needs. Making a plan checks every tensor, so a bad model or split fails with nothing opened.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/device/machine.h"
#include "runtime/model/model.h"
#include "runtime/model/rank.h"
#include "runtime/options.h"

namespace racecheck::runtime {

struct Plan {
  RunOptions options;
  std::vector<Stage> stages;  // Rank r of stage s is device s * tensor_parallel + r.
  std::vector<int64_t> bytes_by_device;
  int64_t host_bytes = 0;
  PlanningTarget target;
  std::string warning;

  int device_count() const { return static_cast<int>(bytes_by_device.size()); }
};

// What kernels would be planned for. It needs no model.
absl::StatusOr<PlanningTarget> MakeTarget(const RunOptions& options);

absl::StatusOr<Plan> MakePlan(const Model& model, const RunOptions& options);

}  // namespace racecheck::runtime
