#include "capture/lower/memory/address_space.h"

#include <utility>

#include "capture/lower/memory/access.h"

namespace racecheck::lower {
namespace {

using Origin = Allocation::Origin;

constexpr size_t kMaxFreedKept = 4096;

// The addresses of the allocation that `address` is among.
Range View(const Allocation& allocation, uint64_t address) {
  return Range::Sized(address - allocation.OffsetOf(address), allocation.range.size());
}

Range HostRange(const Allocation& allocation, Range part) {
  return allocation.memory == log::Memory::kDevice ? Range{} : part;
}

}  // namespace

std::shared_ptr<Allocation> AddressSpace::Add(Allocation allocation, Name name,
                                              std::optional<Shared> place) {
  if (name.fallback.empty()) name.fallback = "allocation " + std::to_string(++added_);
  if (place && place->offset > UINT64_MAX - allocation.range.size()) place.reset();
  const bool is_fresh =
      allocation.memory == log::Memory::kDevice && allocation.origin != Origin::kVariable;
  allocation.buffer = out_.AddBuffer({.name = std::move(name),
                                      .size = allocation.range.size(),
                                      .device = allocation.device,
                                      .place = place,
                                      .is_fresh = is_fresh,
                                      .host_range = HostRange(allocation, allocation.range),
                                      .address = allocation.range.begin});
  const auto added = std::make_shared<Allocation>(allocation);
  EndBlocks(allocation.range);
  allocations_.Assign(allocation.range, added);
  if (allocation.second_address != 0) {
    allocations_.Assign(Range::Sized(allocation.second_address, allocation.range.size()), added);
  }
  return added;
}

void AddressSpace::Free(Allocation& allocation) {
  allocation.freed = true;
  EndBlocks(allocation.range);
  const auto* owner = allocations_.At(allocation.range.begin);
  if (owner == nullptr || owner->get() != &allocation) return;
  freed_.push_back(*owner);
  if (freed_.size() <= kMaxFreedKept) return;

  const Allocation& oldest = *freed_.front();
  std::vector<Range> parts;
  for (const uint64_t begin : {oldest.range.begin, oldest.second_address}) {
    allocations_.ForEach(Range::Sized(begin, oldest.range.size()), [&](Range part, const auto& at) {
      if (at.get() == &oldest) parts.push_back(part);
    });
  }
  for (const Range part : parts) allocations_.Erase(part);
  out_.Release(oldest.buffer);
  freed_.pop_front();
}

bool AddressSpace::IsVisible(const Allocation& allocation, Accessor accessor) const {
  if (!allocation.freed) return true;
  if (allocation.origin == Origin::kRegistered || accessor == Accessor::kHost) return false;
  // A virtual runtime never gives a freed address to the host's allocator. A real one may.
  return accessor == Accessor::kKernel || facts_.is_virtual || allocation.origin == Origin::kPool;
}

Allocation* AddressSpace::At(uint64_t address, Accessor accessor) const {
  const auto* found = allocations_.At(address);
  return found != nullptr && IsVisible(**found, accessor) ? found->get() : nullptr;
}

std::vector<Allocation*> AddressSpace::Within(Range range, Accessor accessor) const {
  std::vector<Allocation*> found;
  allocations_.ForEach(range, [&](Range, const std::shared_ptr<Allocation>& allocation) {
    if (IsVisible(*allocation, accessor)) found.push_back(allocation.get());
  });
  return found;
}

std::optional<Range> AddressSpace::Reach(uint64_t address) const {
  if (const Block* block = blocks_.At(address)) return block->whole;
  const Allocation* allocation = At(address, Accessor::kKernel);
  if (allocation == nullptr) return std::nullopt;
  Range reach = View(*allocation, address);
  const auto mapping_at = [&](uint64_t at) {
    const Allocation* next = allocation->origin == Origin::kMapping ? At(at) : nullptr;
    return next != nullptr && next->origin == Origin::kMapping ? next : nullptr;
  };
  while (const Allocation* next = mapping_at(reach.end)) reach.end = next->range.end;
  while (const Allocation* next = mapping_at(reach.begin - 1)) reach.begin = next->range.begin;
  return reach;
}

Shared AddressSpace::MakeShared(const Allocation& allocation) {
  if (!out_.buffer(allocation.buffer).place) {
    out_.declarations().Revise(allocation.buffer).place = {keys_.New("memory")};
  }
  return *out_.buffer(allocation.buffer).place;
}

BufferId AddressSpace::AddPartOfBlock(const Allocation& pool, Block part, BufferInfo info) {
  info.size = part.range.size();
  info.device = pool.device;
  info.place = MakeShared(pool);
  info.place->offset += part.range.begin - pool.range.begin;
  info.host_range = HostRange(pool, part.range);
  info.address = part.range.begin;
  part.buffer = out_.AddBuffer(std::move(info));
  blocks_.Assign(part.range, part);
  return part.buffer;
}

bool AddressSpace::AddBlock(Range range, Name name, std::optional<uint32_t> layer) {
  const Allocation* pool = At(range.begin);
  if (pool == nullptr || !pool->range.Contains(range)) return false;
  EndBlocks(range);
  AddPartOfBlock(*pool, {.range = range, .whole = range},
                 {.name = std::move(name), .layer = layer});
  return true;
}

std::vector<BufferId> AddressSpace::AddCachedBlock(Range range, const Name& name, bool is_bounded) {
  const std::vector<Allocation*> pools = Within(range, Accessor::kHost);
  uint64_t covered = 0;
  for (const Allocation* pool : pools) covered += pool->range.Within(range).size();
  if (covered != range.size()) return {};
  EndBlocks(range);
  std::vector<BufferId> buffers;
  buffers.reserve(pools.size());
  for (const Allocation* pool : pools) {
    const Block part = {
        .range = pool->range.Within(range), .whole = range, .is_bounded = is_bounded};
    buffers.push_back(AddPartOfBlock(*pool, part, {.name = name}));
  }
  return buffers;
}

std::vector<BufferId> AddressSpace::BuffersOfBlock(uint64_t address) const {
  const Block* first = blocks_.At(address);
  if (first == nullptr || first->whole.begin != address || first->freed) return {};
  std::vector<BufferId> buffers;
  blocks_.ForEach(first->whole, [&](Range, const Block& part) { buffers.push_back(part.buffer); });
  return buffers;
}

std::vector<BufferId> AddressSpace::BuffersOfBoundedBlockAround(uint64_t address) const {
  const Block* block = blocks_.At(address);
  if (block == nullptr || !block->is_bounded) return {};
  return BuffersOfBlock(block->whole.begin);
}

bool AddressSpace::FreeBlock(uint64_t address, BufferId first_buffer) {
  const Block* first = blocks_.At(address);
  if (first == nullptr || first->buffer != first_buffer || first->freed) return false;
  std::vector<Block> parts;
  blocks_.ForEach(first->whole, [&](Range, const Block& part) { parts.push_back(part); });
  for (Block& part : parts) {
    part.freed = true;
    blocks_.Assign(part.range, part);
  }
  return true;
}

bool AddressSpace::IsInFreedBlock(uint64_t address) const {
  const Block* block = blocks_.At(address);
  return block != nullptr && block->freed;
}

bool AddressSpace::StartsBoundedBlock(uint64_t address) const {
  const Block* block = blocks_.At(address);
  return block != nullptr && block->is_bounded && block->whole.begin == address;
}

void AddressSpace::EndBlock(uint64_t address) { EndBlocks(Range::Sized(address, 1)); }

std::vector<Range> AddressSpace::CutAtBlocks(Range range) const {
  std::vector<Range> parts;
  for (uint64_t next = range.begin; next < range.end; next = parts.back().end) {
    parts.push_back(blocks_.Around(next).Within(range));
  }
  return parts;
}

void AddressSpace::EndBlocks(Range range) {
  ++version_;
  if (range.size() == 0) return;
  if (const Block* first = blocks_.At(range.begin)) range.begin = first->whole.begin;
  if (const Block* last = blocks_.At(range.end - 1)) range.end = last->whole.end;
  std::vector<Block> ended;
  blocks_.ForEach(range, [&](Range, const Block& block) { ended.push_back(block); });
  for (const Block& block : ended) {
    blocks_.Erase(block.range);
    if (!out_.buffer(block.buffer).is_captured) out_.Release(block.buffer);
  }
}

const AddressSpace::Block* AddressSpace::OverrunBy(Range run) const {
  const Block* block = blocks_.At(run.begin);
  // What a kernel was seen to touch has been cut at the block's end.
  if (block == nullptr && At(run.begin) == At(run.begin - 1)) block = blocks_.At(run.begin - 1);
  if (block == nullptr || !block->is_bounded || block->freed) return nullptr;
  return blocks_.At(block->range.end) == nullptr ? block : nullptr;
}

Range AddressSpace::Resolve(Access access, Accessor accessor, std::vector<Access>& out) const {
  const Range hull = Normalize(access);
  if (hull.size() == 0) return hull;
  if (const Block* block = blocks_.At(hull.begin);
      block != nullptr && block->whole.Contains(hull)) {
    blocks_.ForEach(hull, [&](Range bytes, const Block& part) {
      AppendPart(access, bytes, part.buffer, part.range.begin, out);
    });
    return hull;
  }
  if (accessor == Accessor::kKernel && !access.approximate && access.dimensions.empty()) {
    if (const Block* block = OverrunBy(hull)) {
      AppendPart(access, hull, block->buffer, block->range.begin, out);
      return hull;
    }
  }
  std::vector<std::pair<Range, const Allocation*>> parts;
  allocations_.ForEach(hull, [&](Range part, const std::shared_ptr<Allocation>& allocation) {
    // What runs out of one allocation is not a use of a freed neighbour.
    const bool strays = allocation->freed && part.begin != hull.begin;
    if (IsVisible(*allocation, accessor) && !strays) parts.emplace_back(part, allocation.get());
  });
  if (parts.empty()) {
    if (accessor == Accessor::kKernel) out.push_back(std::move(access));
    return hull;
  }
  for (auto [part, allocation] : parts) {
    // Bytes beyond the outermost allocations stay with those, and so are out of bounds.
    const bool is_bounded = !access.approximate && accessor != Accessor::kHost &&
                            allocation->origin != Origin::kRegistered;
    const Range view = View(*allocation, part.begin);
    const bool starts_below = part.begin == parts.front().first.begin && hull.begin < view.begin;
    if (is_bounded && part.end == parts.back().first.end) part.end = hull.end;
    const size_t first = out.size();
    AppendPart(access, part, allocation->buffer, view.begin, out);
    if (is_bounded && starts_below && out.size() > first) {
      // An offset cannot be negative, but a stride can: this is a byte inside and the first byte.
      Access below = out[first];
      below.size_bytes = 1;
      const uint64_t distance = view.begin - hull.begin + below.offset_bytes;
      below.dimensions = {{2, -static_cast<int64_t>(distance)}};
      out.push_back(std::move(below));
    }
  }
  return hull;
}

}  // namespace racecheck::lower
