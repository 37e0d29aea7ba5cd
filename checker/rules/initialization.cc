#include "checker/rules/initialization.h"

#include <algorithm>

namespace racecheck::checker {
namespace {

inline bool NeedsNoLook(const MemoryAccess& access, const Order& order) {
  const Stamp op = access.cache.initialized_by;
  return !access.may_be_uninitialized || (op.time != kNoTime && order.PlainlyCovers(op));
}

}  // namespace

void InitializationRule::Observe(const Task& task, Order& order) {
  // The launch that checked the graph precedes this one, and made the same reads and writes.
  if (task.folded) return;
  // Reads come first, since an op's own writes do not precede them.
  for (const MemoryAccess& read : task.accesses) {
    if (!read.accessor.writes() && !read.accessor.approximate && !NeedsNoLook(read, order))
      CheckRead(task, read, order);
  }
  for (const MemoryAccess& write : task.accesses) {
    if (write.accessor.writes() && !NeedsNoLook(write, order)) AddWrite(write, order);
  }
  if (task.opaque) opaque_ops_[task.op.id.process].AddCurrent(order);
}

void InitializationRule::AddWrite(const MemoryAccess& write, Order& order) {
  auto& written = write.buffer->Get<Written>();
  written.AddWrite(write, order, common_);
  peak_size_ = std::max(peak_size_, written.size());
  if (watermarks_ != nullptr)
    written.JoinIfGrown(watermarks_->Of(write.space), order, common_.tuning);
}

bool InitializationRule::FollowsOpaqueOp(const Task& task, const MemoryAccess& read,
                                         Order& order) const {
  const auto follows_one_of = [&](uint32_t process) {
    const auto ops = opaque_ops_.find(process);
    return ops != opaque_ops_.end() && ops->second.FindPreceding(order);
  };
  const SharedObject* object = read.buffer->object;
  return follows_one_of(task.op.id.process) ||
         (object != nullptr && std::ranges::any_of(object->opaque_users, follows_one_of));
}

void InitializationRule::CheckRead(const Task& task, const MemoryAccess& read, Order& order) {
  const FindingKey key(Kind::kUninitializedRead, read.accessor.site);
  const Finding* known = findings_.Find(key);
  const bool only_counting = known != nullptr && (known->severity == Severity::kError ||
                                                  FollowsOpaqueOp(task, read, order));
  const geometry::ByteSearch unwritten = read.buffer->Get<Written>().FindUnwritten(
      read, order, common_, only_counting ? Written::Effort::kQuick : Written::Effort::kFull);
  if (unwritten.outcome == geometry::ByteSearch::Outcome::kNone) return;

  const bool found = unwritten.outcome == geometry::ByteSearch::Outcome::kFound;
  const Doubt doubt = !found                               ? Doubt::kUndecided
                      : FollowsOpaqueOp(task, read, order) ? Doubt::kOpaqueWriter
                                                           : Doubt::kNone;
  if (Witness* witness = findings_.Add(key, order.time(), doubt)) {
    witness->parties = {PartyOf(task, order.time(), read)};
    if (found) witness->byte = unwritten.byte;
  }
}

}  // namespace racecheck::checker
