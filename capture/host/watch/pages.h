// The watched blocks, and which of their pages are open.
//
// Blocks are disjoint, but can share a page with each other and with the program's other data. A
// page is closed unless it is in an open run, which lasts until the next record, or in a hold,
// which lasts until it is dropped. The caller holds the lock, except where a function says
// otherwise.
#pragma once

#include <cstddef>
#include <span>

#include "capture/host/address_range.h"

namespace racecheck::probe {

struct WatchedBlock {
  AddressRange bytes;
  const void* start;  // As given to WatchHost.
  int protection;     // What the program would have.
  bool is_shared;     // Other processes may map it.
};

// Any block in its way was freed without a word, as by a reset of the device, and goes.
void AddBlock(const WatchedBlock& block);
void RemoveBlock(const WatchedBlock& block);
// Changes whenever a block goes.
unsigned BlocksRemoved();

// Valid until a block is added or removed.
std::span<const WatchedBlock> BlocksIn(AddressRange bytes);

// These two need no lock. The second costs one load if nothing is watched.
bool HasBlocks();
bool HasWatchedPages(AddressRange bytes);

// Opens the pages to this thread, or to all if `shared` or if there are no keys.
// Returns what it opened, which is the whole of `block` if mappings are running short.
AddressRange OpenPages(const WatchedBlock& block, AddressRange pages, bool write, bool shared);
void OpenAllPages();
bool HasOpenRuns();  // It needs no lock.
void CloseOpenRuns();

// Keeps pages open to all threads. Each hold is dropped with the same bytes. They take the lock.
void HoldOpen(AddressRange bytes);
void DropHold(AddressRange bytes);

// In the child of a fork.
void ForgetBlocks();

}  // namespace racecheck::probe
