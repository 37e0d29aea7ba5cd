#include "capture/api/allocations.h"

#include <sys/stat.h>

#include <iterator>
#include <map>
#include <mutex>

#include "capture/api/backend.h"

namespace racecheck::api {
namespace {

std::mutex mutex;

// Never destroyed: programs free memory from their own static destructors.
std::map<Address, Block>& Blocks() {
  static auto& blocks = *new std::map<Address, Block>;
  return blocks;
}

std::map<Handle, PoolProperties>& Pools() {
  static auto& pools = *new std::map<Handle, PoolProperties>;
  return pools;
}

std::optional<Block> BlockAt(Address address) {
  const std::lock_guard lock(mutex);
  const auto next = Blocks().upper_bound(address);
  if (next == Blocks().begin()) return std::nullopt;
  const Block& block = std::prev(next)->second;
  return address - block.address < block.size ? std::optional(block) : std::nullopt;
}

}  // namespace

probe::Pages OwnPages() {
  return backend::IsVirtual() ? probe::Pages::kOwned : probe::Pages::kShared;
}

void Remember(const Block& block) {
  // A real driver moves managed pages by their protection, so that must be left alone.
  if (block.memory == log::Memory::kPinned ||
      (block.memory == log::Memory::kManaged && backend::IsVirtual())) {
    probe::WatchHost(reinterpret_cast<void*>(block.address), block.size, block.pages);
  }
  const std::lock_guard lock(mutex);
  Blocks()[block.address] = block;
}

std::optional<Block> Forget(Address address) {
  probe::UnwatchHost(reinterpret_cast<void*>(address));
  const std::lock_guard lock(mutex);
  const auto node = Blocks().extract(address);
  return node.empty() ? std::nullopt : std::optional(node.mapped());
}

void ForgetAllOf(int owner) {
  const std::lock_guard lock(mutex);
  std::erase_if(Blocks(), [&](const auto& block) {
    if (block.second.owner == owner) probe::UnwatchHost(reinterpret_cast<void*>(block.first));
    return block.second.owner == owner;
  });
}

Address StartOfBlock(Address address) {
  const std::optional<Block> block = BlockAt(address);
  return block ? block->address : address;
}

bool MayBeHostMemory(Address address) {
  const std::optional<Block> block = BlockAt(address);
  return !block || block->memory == log::Memory::kPinned;
}

void AddPool(Handle pool, const PoolProperties& properties) {
  const std::lock_guard lock(mutex);
  Pools()[pool] = properties;
}

bool HasExportablePool() {
  const std::lock_guard lock(mutex);
  return std::ranges::any_of(Pools(),
                             [](const auto& pool) { return pool.second.handle_types != 0; });
}

AllocateWork AllocationFrom(Handle pool, Size size, Address* result) {
  AllocateWork work{{.size = size}, result, pool};
  const std::lock_guard lock(mutex);
  if (const auto found = Pools().find(pool); found != Pools().end()) {
    work.record.memory = found->second.memory();
    if (work.record.memory == log::Memory::kDevice) work.device = found->second.location.id;
  }
  return work;
}

std::string KeyOfFile(int descriptor) {
  struct stat status = {};
  fstat(descriptor, &status);
  return std::to_string(status.st_dev) + ":" + std::to_string(status.st_ino);
}

}  // namespace racecheck::api
