#include "kernels/collective/dispatch.h"

#include <algorithm>

#include "kernels/integers.h"

namespace racecheck::kernels {
namespace {

bool IsAmdWithIpc(Architecture architecture) {
  return architecture == Architecture::kGfx942 || architecture == Architecture::kGfx950;
}

bool HasResources(const CollectiveArguments& call) {
  const Communicator* group = call.group;
  return group != nullptr && call.rank >= 0 && call.rank < group->ranks &&
         std::ssize(group->scratch) == group->ranks && std::ssize(group->mailboxes) == group->ranks;
}

bool HasRightShapes(const CollectiveArguments& call) {
  const int64_t slices = call.kind == CollectiveKind::kAllReduce ? 1 : call.group->ranks;
  const Matrix& larger = call.kind == CollectiveKind::kAllGather ? call.out : call.in;
  return call.in.contiguous() && call.out.contiguous() && call.in.type == call.out.type &&
         larger.rows * larger.cols == slices * call.count();
}

// What the direct launcher demands of a call, once the resources exist.
bool FitsDirectKernels(const CollectiveArguments& call) {
  const DType type = call.in.type;
  return HasRightShapes(call) && call.op == ReduceOp::kSum &&
         (type == DType::kF32 || type == DType::kF16 || type == DType::kBF16) &&
         ScratchBytesNeeded(call) <= call.group->scratch_bytes();
}

bool IsAligned(const Matrix& matrix) {
  return reinterpret_cast<uintptr_t>(matrix.Row<std::byte>(0)) % kVectorBytes == 0;
}

bool IsLargeAllReduce(const CollectiveArguments& call) {
  return call.kind == CollectiveKind::kAllReduce && call.bytes() > kLargestFlatBytes;
}

}  // namespace

bool PassesOuterGate(const DirectSettings& settings, Architecture architecture, int ranks,
                     int64_t bytes) {
  const int64_t limit =
      settings.limit_bytes.value_or(architecture == Architecture::kGfx942 ? 8 << 20 : 128 << 20);
  return settings.enabled && settings.implicit_launch_order != 1 && settings.group_depth == 0 &&
         architecture != Architecture::kOther && (!IsAmdWithIpc(architecture) || ranks >= 8) &&
         limit > 0 && bytes <= limit;
}

bool PassesGates(const CollectiveArguments& call, const DirectSettings& settings) {
  if (!HasResources(call) || !FitsDirectKernels(call)) return false;
  const Communicator& group = *call.group;
  // gfx1250 passes the outer gate for the sake of a fabric path, which these kernels are not.
  return PassesOuterGate(settings, group.architecture, group.ranks, call.bytes()) &&
         group.architecture != Architecture::kGfx1250 && group.nodes == 1 && group.ranks >= 2 &&
         group.ranks <= kMaxRanks && call.count() > 0 && IsAligned(call.in) &&
         IsAligned(call.out) &&
         call.bytes() % (kVectorBytes * (IsLargeAllReduce(call) ? group.ranks : 1)) == 0;
}

int64_t ScratchBytesNeeded(const CollectiveArguments& call) {
  return call.bytes() * (call.kind == CollectiveKind::kAllReduce ? 1 : call.group->ranks);
}

Geometry GeometryFor(Architecture architecture, int64_t bytes) {
  const bool nvidia = architecture == Architecture::kH100;
  const int64_t wave = nvidia ? 32 : 64;
  const int64_t most_threads = nvidia ? 1024 : 512;
  const int64_t vectors = std::max<int64_t>(1, CeilDiv(bytes, kVectorBytes));
  const int64_t blocks = std::min<int64_t>(kMaxBlocks, CeilDiv(vectors, most_threads));
  const int64_t threads = std::min(most_threads, wave * CeilDiv(CeilDiv(vectors, wave), blocks));
  return {static_cast<int>(blocks), static_cast<int>(threads)};
}

LaunchResult LaunchDirect(const CollectiveArguments& call, LaunchQueue& queue,
                          std::optional<Algorithm> algorithm) {
  if (!HasResources(call)) return LaunchResult::kInvalidUsage;
  const bool divides = IsLargeAllReduce(call) && call.count() % call.group->ranks == 0;
  const Collective kernel{call, algorithm.value_or(divides ? Algorithm::kTree : Algorithm::kFlat),
                          GeometryFor(call.group->architecture, call.bytes())};
  const bool tree = kernel.algorithm == Algorithm::kTree;
  if (!FitsDirectKernels(call) || kernel.algorithm == Algorithm::kRing ||
      (tree && call.kind != CollectiveKind::kAllReduce)) {
    return LaunchResult::kInvalidArgument;
  }
  if (tree &&
      !queue.Enqueue(Copy{call.in.Flat(), kernel.Scratch(call.rank).Cols(0, call.count())})) {
    return LaunchResult::kDeviceError;
  }
  queue.Enqueue(kernel);
  return LaunchResult::kOk;
}

LaunchResult LaunchRing(const CollectiveArguments& call, LaunchQueue& queue) {
  if (!HasResources(call)) return LaunchResult::kInvalidUsage;
  if (!HasRightShapes(call) ||
      call.group->scratch_bytes() < call.group->ranks * SizeOf(call.in.type)) {
    return LaunchResult::kInvalidArgument;
  }
  if (call.count() > 0) {
    queue.Enqueue(Collective{
        call, Algorithm::kRing, {1, GeometryFor(call.group->architecture, call.bytes()).threads}});
  }
  return LaunchResult::kOk;
}

LaunchResult LaunchCollective(const CollectiveArguments& call, LaunchQueue& queue,
                              const DirectSettings& settings) {
  return PassesGates(call, settings) ? LaunchDirect(call, queue) : LaunchRing(call, queue);
}

}  // namespace racecheck::kernels
