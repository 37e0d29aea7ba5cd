#include "virtual/device/steps.h"

#include <optional>

#include "virtual/device/blas/routines.h"
#include "virtual/device/collectives/collectives.h"
#include "virtual/device/frameworks/substitutes.h"
#include "virtual/device/job/small_writes.h"
#include "virtual/device/kernels/kernels.h"
#include "virtual/device/memory.h"
#include "virtual/device/memory_map.h"
#include "virtual/device/touches.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

using Progress = Executor::Progress;

template <typename Transfer>
Executor::Step StepToSkip(const Transfer& transfer) {
  return [target = Range::Sized(transfer.to.address, SpanOf(transfer, transfer.to))](auto) {
    TheMemoryMap().MarkUnknown(target);
    return Progress::kDone;
  };
}

// It comes before the copy, whose source and target may overlap.
std::optional<Values> ValuesOf(const api::CopyWork& work, const Receipt& receipt) {
  const log::Copy& copy = work.record;
  const log::Touch from = {copy.from.address,
                           copy.width_bytes,
                           {copy.height, copy.depth},
                           {copy.from.row_bytes, copy.from.slice_bytes}};
  if (!Hashes() || copy.from.address == 0 || !IsKnown(from)) return std::nullopt;
  Values values = receipt.NoValuesYet();
  values.AddCopy(from, /*is_to_host=*/work.sides.to != Residence::kDevice);
  return values;
}

Executor::Step StepOf(const api::CopyWork& work, const std::shared_ptr<Enqueued>& enqueued) {
  if (work.sides.from != Residence::kDevice && work.sides.to == Residence::kDevice) {
    NoteUpload(work.record.width_bytes * work.record.height * work.record.depth);
  }
  std::optional<Receipt> receipt;
  if (enqueued && work.record.target.id != 0) receipt.emplace(enqueued, work.record.target);
  std::optional<SmallWrite> small;
  if (receipt && MaySetFlags(work)) small.emplace(work, *receipt);
  return [work, receipt, small](Executor::Urgency) {
    const log::Copy& copy = work.record;
    const auto target = HoldMemoryOpen(copy.to.address, SpanOf(copy, copy.to));
    const auto source = HoldMemoryOpen(copy.from.address, SpanOf(copy, copy.from));
    const std::optional<Values> values = receipt ? ValuesOf(work, *receipt) : std::nullopt;
    const auto write = [&] {
      Execute(copy);
      TheMemoryMap().Follow(copy);
    };
    if (small) {
      small->Make(write, values ? &*values : nullptr);
      return Progress::kDone;
    }
    if (receipt) receipt->Log({}, {}, values ? &*values : nullptr);
    write();
    return Progress::kDone;
  };
}

Executor::Step StepOf(const log::Fill& fill, const std::shared_ptr<Enqueued>& enqueued) {
  const Allocation* allocation = AllocationAt(fill.to.address);
  const bool is_discardable = allocation != nullptr && allocation->memory == log::Memory::kDevice;
  std::optional<SmallWrite> small;
  if (enqueued && fill.target.id != 0) small.emplace(fill, Receipt(enqueued, fill.target));
  return [fill, is_discardable, small](Executor::Urgency) {
    const auto target = HoldMemoryOpen(fill.to.address, SpanOf(fill, fill.to));
    const auto write = [&] {
      Execute(fill, is_discardable);
      TheMemoryMap().Follow(fill);
    };
    small ? small->Make(write) : write();
    return Progress::kDone;
  };
}

}  // namespace

Executor::Step StepOf(const api::Work& work, const std::shared_ptr<Enqueued>& enqueued,
                      bool must_skip) {
  if (api::IsNothing(work) || std::holds_alternative<log::Empty>(work)) return nullptr;
  if (const auto* copy = std::get_if<api::CopyWork>(&work)) {
    return must_skip ? StepToSkip(copy->record) : StepOf(*copy, enqueued);
  }
  if (const auto* fill = std::get_if<log::Fill>(&work)) {
    return must_skip ? StepToSkip(*fill) : StepOf(*fill, enqueued);
  }
  if (!Computes()) NoteSkippedKernel();
  if (!enqueued) return nullptr;
  if (const auto* launch = std::get_if<api::KernelWork>(&work)) {
    const Receipt receipt(enqueued, launch->record.target, must_skip);
    return launch->deferred ? StepToDefer(*launch, receipt) : StepOf(*launch, receipt);
  }
  if (const auto* call = std::get_if<api::CollectiveWork>(&work)) {
    return call->group ? StepOf(*call->group, enqueued, must_skip) : nullptr;
  }
  const auto* routine = std::get_if<api::LibraryWork>(&work);
  if (routine == nullptr || routine->record.target.id == 0) return nullptr;
  return StepOf(*routine, {enqueued, routine->record.target, must_skip});
}

Executor::Kind KindOfStep(const api::Work& work) {
  const bool is_transfer =
      std::holds_alternative<api::CopyWork>(work) || std::holds_alternative<log::Fill>(work);
  return is_transfer ? Executor::Kind::kNeverBlocks : Executor::Kind::kMaySuspend;
}

}  // namespace racecheck::virtual_gpu
