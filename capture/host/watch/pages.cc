#include "capture/host/watch/pages.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>

#include "capture/host/mapped.h"
#include "capture/host/process.h"
#include "capture/host/watch/keys.h"
#include "capture/host/watch/system_calls.h"

namespace racecheck::probe {
namespace {

// Each run splits a mapping in three, and Linux allows a process 65,530 by default.
constexpr std::size_t kMostOpenRuns = 8192;

constinit MappedVector<WatchedBlock> blocks;  // Sorted.
constinit MappedVector<AddressRange> open_runs;
constinit MappedVector<AddressRange> holds;
constinit std::atomic<bool> has_blocks{false};
constinit std::atomic<bool> has_open_runs{false};
unsigned blocks_removed = 0;

struct PageState {
  int protection;
  int key;
};

PageState Unwatched(const WatchedBlock& block) { return {block.protection, kPublicKey}; }

PageState Closed(const WatchedBlock& block) {
  return HasKeys() ? PageState{block.protection, ClosedKey()} : PageState{PROT_NONE, kPublicKey};
}

PageState Opened(const WatchedBlock& block, bool write, bool shared) {
  if (HasKeys()) return {block.protection, KeyToOpen(write, shared)};
  return {block.protection & ~(write ? 0 : PROT_WRITE), kPublicKey};
}

bool Set(AddressRange pages, PageState state) {
  const SystemCall call = {HasKeys() ? SYS_pkey_mprotect : SYS_mprotect,
                           {pages.begin, pages.size(), static_cast<unsigned>(state.protection),
                            static_cast<unsigned>(state.key)}};
  return call.Make() == 0;
}

// Changes the pages that no hold from `first_hold` on covers.
bool SetUnlessHeld(AddressRange pages, PageState state, std::size_t first_hold = 0) {
  if (pages.empty()) return true;
  for (std::size_t i = first_hold; i < holds.size(); ++i) {
    const AddressRange held = holds[i].Within(pages);
    if (held.empty()) continue;
    const bool before = SetUnlessHeld({pages.begin, held.begin}, state, i + 1);
    return SetUnlessHeld({held.end, pages.end}, state, i + 1) && before;
  }
  return Set(pages, state);
}

void Close(AddressRange pages) {
  for (const WatchedBlock& block : BlocksIn(pages)) {
    SetUnlessHeld(block.bytes.Pages().Within(pages), Closed(block));
  }
}

void OpenToAll(AddressRange pages) {
  for (const WatchedBlock& block : BlocksIn(pages)) {
    Set(block.bytes.Pages().Within(pages), Unwatched(block));
  }
}

// A loop walks a few arrays at once, so one of the last few runs usually grows.
void AddOpenRun(AddressRange pages) {
  has_open_runs.store(true, std::memory_order_relaxed);
  for (AddressRange* run = open_runs.end() - std::min<std::size_t>(open_runs.size(), 8);
       run != open_runs.end(); ++run) {
    if (pages.begin > run->end || run->begin > pages.end) continue;
    *run = {std::min(run->begin, pages.begin), std::max(run->end, pages.end)};
    return;
  }
  open_runs.Append(pages);
}

WatchedBlock* FirstEndingAfter(std::uintptr_t address) {
  return std::partition_point(blocks.begin(), blocks.end(), [&](const WatchedBlock& block) {
    return block.bytes.end <= address;
  });
}

}  // namespace

void AddBlock(const WatchedBlock& block) {
  while (!BlocksIn(block.bytes).empty()) RemoveBlock(BlocksIn(block.bytes).front());
  blocks.Insert(FirstEndingAfter(block.bytes.begin) - blocks.begin(), block);
  has_blocks = true;
  Close(block.bytes.Pages());
}

void RemoveBlock(const WatchedBlock& block) {
  const AddressRange pages = block.bytes.Pages();
  Set(pages, Unwatched(block));
  blocks.Erase(FirstEndingAfter(block.bytes.begin));
  has_blocks = !blocks.empty();
  ++blocks_removed;
  Close(pages);  // Those that it shared with other blocks.
}

unsigned BlocksRemoved() { return blocks_removed; }

std::span<const WatchedBlock> BlocksIn(AddressRange bytes) {
  if (bytes.empty()) return {};
  WatchedBlock* first = FirstEndingAfter(bytes.begin);
  return {first, std::partition_point(first, blocks.end(), [&](const WatchedBlock& block) {
            return block.bytes.begin < bytes.end;
          })};
}

bool HasBlocks() { return has_blocks.load(std::memory_order_relaxed); }

bool HasWatchedPages(AddressRange bytes) {
  if (bytes.empty() || !HasBlocks()) return false;
  const Locked locked;
  return !BlocksIn(bytes.Pages()).empty();
}

AddressRange OpenPages(const WatchedBlock& block, AddressRange pages, bool write, bool shared) {
  const PageState state = Opened(block, write, shared);
  if (open_runs.size() >= kMostOpenRuns || !SetUnlessHeld(pages, state)) {
    pages = block.bytes.Pages();
    SetUnlessHeld(pages, state);
  }
  AddOpenRun(pages);
  return pages;
}

void OpenAllPages() {
  OpenToAll(AddressRange::All());
  AddOpenRun(AddressRange::All());
}

bool HasOpenRuns() { return has_open_runs.load(std::memory_order_relaxed); }

void CloseOpenRuns() {
  has_open_runs.store(false, std::memory_order_relaxed);
  for (std::size_t i = 0; i < open_runs.size(); ++i) Close(open_runs[i]);
  open_runs.Clear();
}

void HoldOpen(AddressRange bytes) {
  const Locked locked;
  holds.Append(bytes.Pages());
  OpenToAll(bytes.Pages());
}

void DropHold(AddressRange bytes) {
  const Locked locked;
  AddressRange* hold = std::find(holds.begin(), holds.end(), bytes.Pages());
  if (hold == holds.end()) return;
  holds.Erase(hold);
  Close(bytes.Pages());
}

void ForgetBlocks() {
  OpenToAll(AddressRange::All());
  blocks = {};
  open_runs = holds = {};
  has_blocks = has_open_runs = false;
}

}  // namespace racecheck::probe
