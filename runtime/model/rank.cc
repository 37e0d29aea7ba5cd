#include "runtime/model/rank.h"

#include <algorithm>

#include "common/status.h"
#include "kernels/collective/dispatch.h"
#include "kernels/gemm/selector.h"

namespace racecheck::runtime {
namespace {

namespace gemm = kernels::gemm;
using kernels::Algorithm;
using kernels::BarrierKind;
using kernels::LaunchResult;

constexpr int kForcedSplit = 4;

// The kernel that a fault needs whatever the message's size, and the barrier that it leaves out.
struct CollectiveFault {
  std::optional<Algorithm> algorithm;
  BarrierKind omitted = BarrierKind::kNone;
};

CollectiveFault CollectiveFaultOf(Fault fault) {
  switch (fault) {
    case Fault::kMissingFullBarrier:
      return {Algorithm::kFlat, BarrierKind::kFull};
    case Fault::kMissingExitBarrier:
      return {Algorithm::kFlat, BarrierKind::kExit};
    case Fault::kTreeMissingEntryBarrier:
      return {Algorithm::kTree, BarrierKind::kEntry};
    case Fault::kTreeMissingFullBarrier:
      return {Algorithm::kTree, BarrierKind::kFull};
    case Fault::kTreeMissingExitBarrier:
      return {Algorithm::kTree, BarrierKind::kExit};
    case Fault::kTreeCopyOnSideStream:
      return {Algorithm::kTree};
    case Fault::kRanksDisagree:
      return {Algorithm::kFlat};
    default:
      return {};
  }
}

class StreamQueue : public kernels::LaunchQueue {
 public:
  StreamQueue(Stream& kernels, Stream& copies, BarrierKind omitted, Where where)
      : kernels_(kernels), copies_(copies), omitted_(omitted), where_(where) {}

  bool Enqueue(const kernels::Copy& copy) override {
    copies_.Launch(copy, "all_reduce_copy", where_);
    return true;
  }
  void Enqueue(const kernels::Collective& kernel) override {
    kernels::Collective launched = kernel;
    launched.omitted = omitted_;
    kernels_.Launch(launched, nullptr, where_);
  }

 private:
  Stream& kernels_;
  Stream& copies_;
  BarrierKind omitted_;
  Where where_;
};

absl::Status StatusOf(LaunchResult result) {
  return result == LaunchResult::kOk ? absl::OkStatus() : InvalidInput("a collective was refused");
}

absl::StatusOr<gemm::Config> Choose(Rank& rank, const gemm::Problem& problem) {
  const std::array<int64_t, 4> key = {problem.m, problem.n, problem.k, problem.b_bytes};
  if (const auto known = rank.selected.find(key); known != rank.selected.end()) {
    return known->second;
  }
  ASSIGN_OR_RETURN(
      const gemm::Config config,
      gemm::Select(rank.target->gemm, problem, {.batch_invariant = rank.options->deterministic}));
  return rank.selected[key] = config;
}

absl::StatusOr<std::vector<gemm::Gemm>> Prepare(Rank& rank, const Product& product) {
  const GemmScratch& own = product.on_side ? rank.memory->side_scratch : rank.memory->scratch;
  const GemmScratch& scratch = product.scratch != nullptr ? *product.scratch : own;
  const gemm::Operands operands{product.in,         product.weight,    product.out,
                                product.accumulate, scratch.workspace, scratch.flags};
  const gemm::Problem problem = gemm::ProblemOf(operands);
  ASSIGN_OR_RETURN(const gemm::Config config,
                   product.split ? gemm::SplitConfig(problem, *product.split, kForcedSplit)
                                 : Choose(rank, problem));
  // A forced split stands for a device that has room for it. The CPU executor does.
  const int64_t slots =
      std::max<int64_t>(rank.target->gemm.slots(), product.split ? kForcedSplit : 1);
  return gemm::Prepare(operands, config,
                       {.slots = slots, .mistake = product.mistake, .device = rank.options->gpu});
}

}  // namespace

absl::StatusOr<PlanningTarget> PlanningTarget::For(const RunOptions& options) {
  using kernels::Architecture;
  PlanningTarget target;
  ASSIGN_OR_RETURN(target.gemm.hardware, gemm::HardwareNamed(options.plan_for, options.threads));
  target.gemm.workspace_bytes = GemmWorkspaceFloats(options) * 4;
  if (target.gemm.hardware.kind == gemm::Hardware::Kind::kCpu) return target;
  target.gemm.unit_budget = options.unit_budget;
  target.architecture = Architecture::kH100;
  if (target.gemm.hardware.name == gemm::Gfx942().name) target.architecture = Architecture::kGfx942;
  if (target.gemm.hardware.name == gemm::Gfx950().name) target.architecture = Architecture::kGfx950;
  return target;
}

void Rank::Multiply(const Product& product, const char* name, Where where) {
  const absl::StatusOr<std::vector<gemm::Gemm>> launches = Prepare(*this, product);
  refusal.Update(FailureAt(name, launches.status()));
  if (!launches.ok()) return;
  for (const gemm::Gemm& launch : *launches) {
    (product.on_side ? side : compute)->Launch(launch, name, where);
  }
}

void Rank::AllReduce(const kernels::Matrix& data, Where where) {
  kernels::CollectiveArguments call{.group = reduce_group, .rank = index, .in = data, .out = data};
  if (options->fault == Fault::kRanksDisagree && index > 0) {
    call.in.type = kernels::DType::kBF16;
    call.in.cols *= 2;
    call.out = call.in;
  }
  const CollectiveFault fault = CollectiveFaultOf(options->fault);
  StreamQueue queue(*compute, options->fault == Fault::kTreeCopyOnSideStream ? *side : *compute,
                    fault.omitted, where);
  refusal.Update(StatusOf(fault.algorithm ? LaunchDirect(call, queue, fault.algorithm)
                                          : LaunchCollective(call, queue)));
}

void Rank::AllGather(const kernels::Matrix& own, const kernels::Matrix& all, Where where) {
  StreamQueue queue(*compute, *compute, BarrierKind::kNone, where);
  refusal.Update(StatusOf(kernels::LaunchCollective(
      {kernels::CollectiveKind::kAllGather, gather_group, index, own, all}, queue)));
}

void Rank::Fork(Where where) const {
  compute->Record(*forked, where);
  side->Wait(*forked, where);
}

void Rank::Join(Where where) const {
  side->Record(*joined, where);
  compute->Wait(*joined, where);
}

}  // namespace racecheck::runtime
