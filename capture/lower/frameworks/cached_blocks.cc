#include "capture/lower/frameworks/cached_blocks.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "capture/log/records.h"

namespace racecheck::lower {
namespace {

using log::Type;

// The ops that take a queue from what it has `awaited` to `history`.
std::vector<Op> AwaitsOf(const History& history, History& awaited) {
  std::vector<Op> awaits;
  for (const auto& [key, progress] : history.any) {
    if (progress.round <= awaited.any[key].round) continue;
    awaits.push_back({.action = capture::Await{key, progress.round}, .incidental = true});
  }
  awaited.Merge(history, Order::kIncidental);
  return awaits;
}

}  // namespace

void CachedBlocks::Apply(const Caller& caller, const log::Record& block) {
  const auto logged = block.As<log::CachedBlock>();
  Stream& stream = streams_.Of(block, logged.stream);
  Owner& owner = owners_[&stream];
  owner.context = stream.context;
  if (logged.what == log::CachedBlock::kAllocate) return Allocate(caller, block, stream, owner);
  std::vector<BufferId> buffers = memory_.space.BuffersOfBlock(logged.address);
  if (buffers.empty()) return;
  layers_.DropParameter(buffers.front());
  if (logged.is_private) return;
  const SiteId site = sites_.Of(block, "tensor dropped");
  sites_.SetRole(site, SiteRole::kFreesTensor);
  for (const BufferId buffer : buffers) captured_.Drop(buffer, site);
  const auto dropper = std::make_shared<Dropper>(Dropper{caller.thread});
  threads_.Release(caller.thread, site, dropper->history);
  droppers_.Assign(Range::Sized(logged.address, logged.size), dropper);
  owner.freed.push_back({logged.address, std::move(buffers), site, dropper});
  owner.has_freed_busy_block |= owner.has_unfenced_work;
}

void CachedBlocks::Free(const Caller& caller, const Freed& freed, Stream& stream, Owner& owner) {
  if (!memory_.space.FreeBlock(freed.address, freed.buffers.front())) return;
  const bool is_own = freed.dropper->thread == caller.thread;
  std::vector<Op> ops;
  if (!is_own) {
    ops = AwaitsOf(freed.dropper->history, owner.awaited_aside);
    streams_.Prepare(caller, stream);
    if (stream.queue != QueueId{}) ops.push_back({.join = {stream.queue}});
    if (owner.aside == QueueId{}) owner.aside = out_.AddQueue({{}, stream.context->device});
    out_.declarations().Rename(owner.aside, stream.name);
  }
  for (const BufferId buffer : freed.buffers) {
    ops.push_back({.action = capture::Free{buffer}});
    captured_.MarkFreed(buffer);
  }
  for (Op& op : ops) {
    op.site = freed.site;
    op.queue = owner.aside;
    op.issuer = caller.queue;
    is_own ? streams_.AddMark(caller, stream, std::move(op)) : out_.Add(op);
  }
}

void CachedBlocks::FollowDroppers(const Caller& caller, Range reused, Stream& stream,
                                  Owner& owner) {
  droppers_.ForEach(reused, [&](Range, const std::shared_ptr<const Dropper>& dropper) {
    if (dropper->thread == caller.thread) return;
    for (Op& await : AwaitsOf(dropper->history, owner.awaited)) {
      streams_.AddMark(caller, stream, std::move(await));
    }
  });
  droppers_.Erase(reused);
}

void CachedBlocks::Allocate(const Caller& caller, const log::Record& record, Stream& stream,
                            Owner& owner) {
  const auto logged = record.As<log::CachedBlock>();
  const Range range = Range::Sized(logged.address, logged.size);
  // A stream that is capturing takes its blocks from a private pool, and can have no op.
  if (!logged.is_private) {
    for (const Freed& freed : std::exchange(owner.freed, {})) Free(caller, freed, stream, owner);
    FollowDroppers(caller, range, stream, owner);
  }
  const SiteId site = caller.site;
  sites_.SetRole(site, SiteRole::kAllocatesTensor);
  const Name block = {.site = site, .fallback = "tensor"};
  // A graph's replay also uses blocks that have since been handed out in parts.
  const bool is_bounded = !logged.is_private;
  for (const BufferId buffer : memory_.space.AddCachedBlock(range, block, is_bounded)) {
    if (logged.is_private || !owner.has_freed_busy_block) continue;
    streams_.AddMark(caller, stream, {.site = site, .action = capture::Alloc{buffer}});
  }
}

void CachedBlocks::Describe(const log::Record& tensor) {
  const auto logged = tensor.As<log::Tensor>();
  std::string_view tail = tensor.tail;
  const std::vector<uint64_t> shape = log::Take<uint64_t>(tail, logged.rank);
  const std::string_view type = tail.substr(0, tail.find('\0'));
  const std::vector<BufferId> buffers = memory_.space.BuffersOfBlock(logged.address);
  const std::string_view path = tail.substr(std::min(type.size() + 1, tail.size()));
  if (!buffers.empty()) layers_.AddParameter(buffers.front(), path);
  for (const BufferId id : buffers) {
    BufferInfo& buffer = out_.declarations().Revise(id);
    if (!path.empty()) buffer.name.given = path;
    if (buffers.size() > 1 || shape.empty()) continue;
    buffer.element_type = type;
    buffer.element_bytes = logged.element_bytes;
    buffer.shape = shape;
  }
}

void CachedBlocks::Follow(const log::Record& call) {
  if (owners_.empty()) return;
  const Type type = call.header.type;
  const auto fence = [](Owner& owner) {
    owner.has_unfenced_work = false;
    owner.has_freed_busy_block = false;
  };
  if (type == Type::kSynchronize) {
    const auto wait = call.As<log::Synchronize>();
    if (wait.what == log::Synchronize::kStream) fence(owners_[&streams_.Of(call, wait.handle)]);
    if (wait.what != log::Synchronize::kDevice) return;
    for (auto& [stream, owner] : owners_) {
      if (owner.context == &streams_.ContextOf(call)) fence(owner);
    }
  }
  if (log::RoleOf(type) != log::Role::kWork || type == Type::kEventWait) return;
  const auto target = call.As<log::Target>();
  if (target.how != log::Target::kStream || target.node != 0) return;
  const Stream& stream = streams_.Of(call, target.handle);
  Owner& owner = owners_[&stream];
  owner.context = stream.context;
  if (type == Type::kEventRecord) return fence(owner);
  owner.has_unfenced_work = true;
}

}  // namespace racecheck::lower
