#include "capture/api/hip/work.h"

#include <atomic>
#include <utility>

namespace racecheck::api::hip {
namespace {

std::atomic<int> captures{0};

// The node that capture has just made of work on `stream`; 0 if none.
Handle CapturedNode(Handle stream) {
  if (captures <= 0 || stream == log::kLegacyStream) return 0;
  int status = 0;
  std::uint64_t id = 0;
  Handle graph = 0;
  const Handle* nodes = nullptr;
  Size count = 0;
  Ask("hipStreamGetCaptureInfo_v2", stream, &status, &id, &graph, &nodes, &count);
  return status == 1 && count == 1 ? *nodes : 0;
}

// In a capture an event makes edges instead, unless it is external.
bool MakesNode(const Work& work) {
  if (const auto* record = std::get_if<log::EventRecord>(&work)) return record->external != 0;
  if (const auto* wait = std::get_if<log::EventWait>(&work)) return wait->external != 0;
  return true;
}

// A real runtime may touch pinned memory itself, or ask the kernel for its pages.
void ForwardWithMemoryOpen(const log::Copy& copy) {
  const auto open = [&](const log::Pitched& side) {
    return probe::OpenHostMemory(reinterpret_cast<void*>(side.address),
                                 probe::ExtentOf(copy, side));
  };
  const auto to = open(copy.to);
  const auto from = open(copy.from);
  Forward();
}

}  // namespace

void CountCaptures(int change) { captures += change; }

void Submit(const Destination& destination, Work work, const char* unmodelled) {
  Request request{destination, std::move(work), unmodelled};
  log::Target& target = request.to.target;
  const bool may_make_node = target.how == log::Target::kStream && MakesNode(request.work);
  // An empty copy may make none, and must not take the handle of the one before it.
  const Handle earlier = may_make_node && IsNothing(request.work) ? CapturedNode(target.handle) : 0;
  const auto* copy = std::get_if<CopyWork>(&request.work);
  if (copy != nullptr && !backend::IsVirtual()) ForwardWithMemoryOpen(copy->record);
  Carry(request);
  const Handle latest = may_make_node ? CapturedNode(target.handle) : 0;
  if (latest != earlier) target.node = latest;
  LogRequest(CurrentCall(), request);
}

}  // namespace racecheck::api::hip
