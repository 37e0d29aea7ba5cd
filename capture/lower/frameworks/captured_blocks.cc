#include "capture/lower/frameworks/captured_blocks.h"

#include <set>
#include <string_view>
#include <utility>

namespace racecheck::lower {
namespace {

// A program that keeps a graph for each address would replay this one for such a tensor.
bool IsItsLike(const BufferInfo& a, const BufferInfo& b) {
  return a.address == b.address && a.size == b.size && a.name.site == b.name.site;
}

}  // namespace

void CapturedBlocks::Capture(Work& work) {
  if (TargetOf(work.records.front()).node == 0) return;
  std::set<BufferId> blocks;
  for (const log::Record& record : work.records) {
    for (std::string_view bytes : {record.body, record.tail}) {
      // Arguments are packed, so a pointer can start anywhere.
      for (; bytes.size() >= sizeof(uint64_t); bytes.remove_prefix(1)) {
        const auto word = log::Record{.body = bytes}.As<uint64_t>();
        for (const BufferId block : space_.BuffersOfBoundedBlockAround(word)) blocks.insert(block);
      }
    }
  }
  for (const BufferId block : blocks) out_.declarations().Revise(block).is_captured = true;
  work.captured.assign(blocks.begin(), blocks.end());
}

void CapturedBlocks::Drop(BufferId block, SiteId site) {
  if (out_.buffer(block).is_captured) dropped_[block] = {site};
}

void CapturedBlocks::MarkFreed(BufferId block) {
  if (out_.buffer(block).is_captured) dropped_[block].is_freed = true;
}

bool CapturedBlocks::Restore(BufferId block, Op& op) {
  const BufferInfo& captured = out_.buffer(block);
  const Range bytes = Range::Sized(captured.address, captured.size);
  bool has_restored = false;
  for (Access access : std::exchange(op.accesses, {})) {
    Access& kept = op.accesses.emplace_back(access);
    if (access.buffer == BufferId{} || access.buffer == block) continue;
    const BufferInfo& present = out_.buffer(access.buffer);
    const uint64_t address = present.address + access.offset_bytes;
    if (present.address == 0 || !bytes.Contains(Range::Sized(address, 1))) continue;
    has_restored = true;
    access.buffer = block;
    access.offset_bytes = address - bytes.begin;
    if (!IsItsLike(captured, present)) {
      kept = std::move(access);
      continue;
    }
    sites_.Doubt(op.site,
                 "the line that made the captured tensor has made another at its address, and the "
                 "program may have checked that");
    access.approximate = true;
    op.accesses.push_back(std::move(access));
  }
  return has_restored;
}

void CapturedBlocks::Replay(const Caller& launch, const Work& node, Task& task) {
  for (const BufferId block : node.captured) {
    const auto dropped = dropped_.find(block);
    if (dropped == dropped_.end() || sites_.NameOf(launch.site) == log::kCompiledGraph) continue;
    bool is_stale = task.early && Restore(block, *task.early);
    for (Op& op : task.ops) is_stale |= Restore(block, op);
    for (Op& op : task.parts) is_stale |= Restore(block, op);
    if (!is_stale || std::exchange(dropped->second.is_freed, true)) continue;
    // Its segment went back to CUDA before its stream allocated again.
    threads_.Add(launch, {.site = dropped->second.site, .action = capture::Free{block}});
  }
}

}  // namespace racecheck::lower
