#include "kernels/gemm/launcher.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "kernels/gemm/simulator.h"

namespace racecheck::kernels::gemm {
namespace {

template <typename... Pieces>
absl::Status Refuse(const Pieces&... why) {
  return absl::InvalidArgumentError(absl::StrCat("GEMM ", why...));
}

std::string Shape(const Matrix& matrix) {
  return absl::StrCat("[", matrix.rows, ", ", matrix.cols, "]");
}

absl::Status CheckOperands(const Operands& operands) {
  const Matrix& in = operands.in;
  const Matrix& weight = operands.weight;
  const Matrix& out = operands.out;
  if (in.type != DType::kF32 || out.type != DType::kF32 || weight.type == DType::kI32) {
    return Refuse("takes an fp32 input and output, and floating-point weights");
  }
  if (in.cols != weight.cols || out.rows != in.rows || out.cols != weight.rows) {
    return Refuse("cannot multiply ", Shape(in), " by weights ", Shape(weight), " into ",
                  Shape(out));
  }
  return absl::OkStatus();
}

absl::Status CheckScratch(const Operands& operands, const Config& config) {
  const auto holds = [](const Matrix& row, DType type) {
    return row.rows >= 1 && row.type == type ? row.cols : 0;
  };
  if (const int64_t has = holds(operands.workspace, DType::kF32); has < WorkspaceFloats(config)) {
    return Refuse(ToString(config), " needs ", WorkspaceFloats(config),
                  " floats of workspace, and has ", has);
  }
  if (const int64_t has = holds(operands.flags, DType::kI32); has < FlagCount(config)) {
    return Refuse(ToString(config), " needs ", FlagCount(config), " flags, and has ", has);
  }
  return absl::OkStatus();
}

absl::Status CheckOptions(const Problem& problem, const Config& config,
                          const LaunchOptions& options) {
  if (options.isa > BestIsa()) return Refuse("cannot use ", ToString(options.isa), " here");
  if (config.workgroups > std::numeric_limits<int>::max()) {
    return Refuse(ToString(config), " has more workgroups than a launch can");
  }
  if (options.mistake != Mistake::kNone &&
      (config.reduction != Reduction::kFixup ||
       !Tiling(problem, config.tile).SharesTiles(config.workgroups))) {
    return Refuse(ToString(config), " uses no flags to make a mistake with");
  }
  return CheckProgress(problem, config, options.slots);
}

}  // namespace

Problem ProblemOf(const Operands& operands) {
  return {.m = operands.in.rows,
          .n = operands.weight.rows,
          .k = operands.in.cols,
          .a_bytes = static_cast<int>(SizeOf(operands.in.type)),
          .b_bytes = static_cast<int>(SizeOf(operands.weight.type))};
}

absl::StatusOr<std::vector<Gemm>> Prepare(const Operands& operands, const Config& config,
                                          const LaunchOptions& options) {
  const Problem problem = ProblemOf(operands);
  absl::Status status = CheckOperands(operands);
  if (status.ok()) status = Validate(problem, config);
  if (status.ok()) status = CheckScratch(operands, config);
  if (status.ok()) status = CheckOptions(problem, config, options);
  if (!status.ok()) return status;

  std::vector<Gemm> launches;
  const auto add = [&](Gemm::Pass pass) {
    launches.push_back(Gemm(pass, operands, config, options));
  };
  if (config.reduction == Reduction::kAtomic && !operands.accumulate) add(Gemm::Pass::kZero);
  add(Gemm::Pass::kMultiply);
  if (config.reduction == Reduction::kParallel) add(Gemm::Pass::kReduce);
  return launches;
}

}  // namespace racecheck::kernels::gemm
