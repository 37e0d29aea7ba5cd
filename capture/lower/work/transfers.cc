#include "capture/lower/work/transfers.h"

#include <algorithm>

#include "capture/log/records.h"

namespace racecheck::lower {
namespace {

using Accessor = AddressSpace::Accessor;

// One side of a transfer. A CUDA array, which has no address, is device memory.
class Side {
 public:
  Side(const AddressSpace& space, uint64_t address)
      : allocation_(space.At(address, Accessor::kCopy)), address_(address) {}

  bool pageable() const { return allocation_ == nullptr && address_ != 0; }
  bool pinned() const { return Is(log::Memory::kPinned); }
  bool managed() const { return Is(log::Memory::kManaged); }
  bool host() const { return pageable() || pinned(); }
  bool interior() const { return allocation_ != nullptr && allocation_->range.begin != address_; }
  bool sync_memops() const { return allocation_ != nullptr && allocation_->sync_memops; }

  bool IsOnOtherDevice(const Side& other) const {
    return Is(log::Memory::kDevice) && other.Is(log::Memory::kDevice) &&
           allocation_->device != other.allocation_->device;
  }

 private:
  bool Is(log::Memory memory) const { return allocation_ && allocation_->memory == memory; }

  const Allocation* allocation_;
  uint64_t address_;
};

template <typename Transfer>
bool IsOneRun(const Transfer& transfer) {
  return transfer.height == 1 && transfer.depth == 1;
}

template <typename Transfer>
bool HasNoBytes(const Transfer& transfer) {
  return transfer.width_bytes == 0 || transfer.height == 0 || transfer.depth == 0;
}

}  // namespace

bool Transfers::IsEmpty(const log::Record& record) {
  return record.header.type == log::Type::kCopy ? HasNoBytes(record.As<log::Copy>())
                                                : HasNoBytes(record.As<log::Fill>());
}

Task Transfers::Lower(const log::Record& record) {
  return record.header.type == log::Type::kCopy ? LowerCopy(record) : LowerFill(record);
}

HostWaits Transfers::WaitsOf(const log::Record& record, bool sync_memops) const {
  return record.header.type == log::Type::kCopy ? WaitsOfCopy(record, sync_memops)
                                                : WaitsOfFill(record, sync_memops);
}

Task Transfers::LowerCopy(const log::Record& record) {
  const auto copy = record.As<log::Copy>();
  Task task;
  Op& op = task.ops.emplace_back(Op{sites_.Of(record)});
  if (copy.flags & (log::Copy::kSourceDuringCall | log::Copy::kSourceAnyTime)) task.early = op;
  op.effect.kind = Effect::Kind::kCopies;
  const Range from = memory_.space.Resolve(SideOf(Mode::kRead, copy.from, copy), Accessor::kCopy,
                                           (task.early ? *task.early : op).accesses);
  const Range to =
      memory_.space.Resolve(SideOf(Mode::kWrite, copy.to, copy), Accessor::kCopy, op.accesses);

  const Side target(memory_.space, copy.to.address);
  if (target.host()) results_.ReadBack(from, op.site);
  Contents& contents = memory_.contents;
  if (target.pageable()) return task;
  if (IsOneRun(copy) && from.size() == to.size()) {
    contents.Copy(to.begin, from);
  } else if (const std::optional<SiteId> writer = contents.ComputedBy(from)) {
    contents.Compute(to, *writer);
  } else {
    contents.ForgetValues(to);
  }
  results_.FollowTransfer(SideOf(Mode::kWrite, copy.to, copy), IsOneRun(copy), from);
  if (!memory_.IsPrivateToDevice(to.begin)) {
    contents.ForgetValues(to);
  } else if (IsOneRun(copy) && record.tail.size() == to.size() && !contents.ComputedBy(from)) {
    // The probe read these at the call, when a kernel's results need not have been there.
    contents.Set(to.begin, record.tail);
  }
  return task;
}

Task Transfers::LowerFill(const log::Record& record) {
  const auto fill = record.As<log::Fill>();
  Task task;
  Op& op = task.ops.emplace_back(Op{sites_.Of(record)});
  op.effect.kind = Effect::Kind::kFills;
  const Range to =
      memory_.space.Resolve(SideOf(Mode::kWrite, fill.to, fill), Accessor::kCopy, op.accesses);
  if (!IsOneRun(fill)) {
    memory_.contents.ForgetValues(to);
    results_.FollowTransfer(SideOf(Mode::kWrite, fill.to, fill), /*is_one_run=*/false);
  } else if (fill.value == 0 && memory_.IsPrivateToDevice(to.begin)) {
    memory_.contents.SetZero(to);
  } else {
    memory_.contents.Forget(to);
  }
  return task;
}

HostWaits Transfers::WaitsOfCopy(const log::Record& record, bool sync_memops) const {
  const auto copy = record.As<log::Copy>();
  const Side to(memory_.space, copy.to.address);
  const Side from(memory_.space, copy.from.address);
  const bool is_hip = record.header.vendor == log::Vendor::kHip;
  HostWaits waits;
  const bool blocks = copy.flags & log::Copy::kBlocking;
  if (from.host() && to.host()) {  // C5, H13
    const bool may_return = is_hip && !blocks && from.pinned() && to.pinned();
    return {.after = may_return ? Order::kIncidental : Order::kPromised};
  }
  if (!blocks) return {.after = to.pageable() ? Order::kIncidental : Order::kNone};  // C6, C7, C13
  if (from.managed() || to.managed()) waits.after = Order::kIncidental;              // C9
  if (from.pageable()) {                                                             // C1, H3
    waits.before = Order::kPromised;
    if (is_hip) waits.after = Order::kIncidental;
  }
  const bool is_peer = copy.flags & log::Copy::kPeer;
  if (from.IsOnOtherDevice(to) || is_peer) {  // C12, H4, H7
    waits.between_devices = is_hip ? Order::kIncidental : Order::kPromised;
    if (is_hip && !is_peer) waits.after = Order::kIncidental;
  }
  if (is_hip && to.sync_memops() && from.sync_memops()) waits.after = Order::kIncidental;  // H14
  const bool is_flagged = !is_hip && (sync_memops || to.sync_memops() || from.sync_memops());
  if (to.host() || (from.pinned() && !to.managed()) || is_flagged) {  // C2, C3, C11
    waits.after = Order::kPromised;
  }
  return waits;
}

HostWaits Transfers::WaitsOfFill(const log::Record& record, bool sync_memops) const {
  const auto fill = record.As<log::Fill>();
  const Side to(memory_.space, fill.to.address);
  const bool is_hip = record.header.vendor == log::Vendor::kHip;
  if (!fill.blocking || (is_hip && to.sync_memops())) return {};      // H14
  if (!is_hip && (sync_memops || to.sync_memops() || to.pinned())) {  // C8, C11
    return {.after = Order::kPromised};
  }
  const bool waits = to.managed() || (is_hip && (to.host() || to.interior()));  // C9, H5
  return {.after = waits ? Order::kIncidental : Order::kNone};
}

}  // namespace racecheck::lower
