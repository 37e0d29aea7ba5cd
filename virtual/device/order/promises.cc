#include "virtual/device/order/promises.h"

#include <algorithm>
#include <set>
#include <variant>
#include <vector>

#include "virtual/device/memory.h"
#include "virtual/device/order/pacer.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

constexpr unsigned kContextSyncMemops = 0x80;

// Those of a blocking transfer, but for pageable memory.
std::vector<const Allocation*> EndsOf(const api::Work& work) {
  std::vector<const Allocation*> ends;
  if (const auto* copy = std::get_if<api::CopyWork>(&work)) {
    ends = {AllocationAt(copy->record.to.address), AllocationAt(copy->record.from.address)};
  } else {
    ends = {AllocationAt(std::get<log::Fill>(work).to.address)};
  }
  std::erase(ends, nullptr);
  return ends;
}

// The contexts with all of whose work it takes its turn (C12).
std::set<Context*> JoinedBy(const api::Work& work, const Stream& stream) {
  const auto* copy = std::get_if<api::CopyWork>(&work);
  if (copy == nullptr) return {};
  std::set<Context*> contexts;
  if ((copy->record.flags & log::Copy::kPeer) != 0) {
    return {stream.context, &PrimaryContext(FindDevice(copy->record.to_device)),
            &PrimaryContext(FindDevice(copy->record.from_device))};
  }
  for (const Allocation* end : EndsOf(work)) {
    if (!end->on_host()) contexts.insert(&PrimaryContext(FindDevice(end->device())));
  }
  if (contexts.size() < 2) return {};
  contexts.insert(stream.context);
  return contexts;
}

}  // namespace

bool IsBlockingTransfer(const api::Work& work) {
  if (const auto* copy = std::get_if<api::CopyWork>(&work)) {
    return (copy->record.flags & log::Copy::kBlocking) != 0;
  }
  const auto* fill = std::get_if<log::Fill>(&work);
  return fill != nullptr && fill->blocking != 0;
}

void KeepPromisesBefore(const api::Work& work, Stream& stream) {
  if (!ThePacer().IsHolding() || !IsBlockingTransfer(work)) return;
  for (const Context* context : JoinedBy(work, stream)) {
    TheExecutor().Merge(stream.position.pending, context->all_work);
  }
}

void KeepPromisesAfter(const api::Work& work, Stream& stream) {
  if (!ThePacer().IsHolding() || !IsBlockingTransfer(work)) return;
  const Frontier transfer = stream.position.pending;
  const std::set<Context*> joined = JoinedBy(work, stream);
  for (Context* context : joined) TheExecutor().Merge(context->all_work, transfer);
  for (auto& [handle, other] : All<Stream>()) {
    if (joined.contains(other.context)) TheExecutor().Merge(other.position.pending, transfer);
  }
  const bool is_flagged = (stream.context->flags & kContextSyncMemops) != 0 ||
                          std::ranges::any_of(EndsOf(work), &Allocation::sync_memops);
  if (is_flagged) AwaitLater(transfer);  // C11
}

}  // namespace racecheck::virtual_gpu
