#include "capture/host/watch/watch.h"

#include <sys/mman.h>

#include <string_view>
#include <utility>

#include "capture/host/log_file.h"
#include "capture/host/mappings.h"
#include "capture/host/process.h"
#include "capture/host/thread_stacks.h"
#include "capture/host/watch/accesses.h"
#include "capture/host/watch/in_flight.h"
#include "capture/host/watch/keys.h"
#include "capture/host/watch/pages.h"
#include "capture/host/watch/signals.h"
#include "capture/host/watch/spins.h"
#include "capture/host/watch/stream_flags.h"
#include "capture/host/watch/system_call_memory.h"

namespace racecheck::probe {
namespace {

std::string_view stopped_by;

struct Backing {
  int protection = PROT_READ | PROT_WRITE;  // 0 if the pages differ or are not mapped.
  Mapping first;
};

Backing BackingOf(AddressRange pages) {
  // Those that another block shares may be closed.
  const OpenHostMemory open(reinterpret_cast<void*>(pages.begin), pages.size());
  Backing backing;
  ForEachMapping(pages, [&](const Mapping& mapping) {
    const char* flags = mapping.flags;
    const int protection = (flags[0] == 'r' ? PROT_READ : 0) | (flags[1] == 'w' ? PROT_WRITE : 0) |
                           (flags[2] == 'x' ? PROT_EXEC : 0);
    if (backing.first.bytes.empty()) backing = {protection, mapping};
    if (mapping.bytes.begin > pages.begin || protection != backing.protection) {
      backing.protection = 0;
    }
    pages.begin = mapping.bytes.end;
  });
  return pages.empty() ? backing : Backing{0};
}

void LogStop() {
  Append(log::Unmodelled{}, {"the host's use of pinned and managed memory after ", stopped_by});
}

void RemoveAllBlocks() {
  WriteWaitingAccesses();
  ForgetStreamFlags();
  while (HasBlocks()) RemoveBlock(BlocksIn(AddressRange::All()).back());
}

// LeakSanitizer scans the heap after this, from a task that has no handlers of ours.
__attribute__((destructor)) void EndWatch() {
  if (!HasBlocks()) return;
  const Locked locked;
  RemoveAllBlocks();
}

}  // namespace

void WatchHost(const void* address, std::size_t size, Pages kind) {
  Start();
  if (!WatchIsOn() || !LogIsWanted()) return;
  const Hidden hidden;
  AddressRange bytes = AddressRange::Sized(Word(address), size);
  // The kernel could deliver no signal to a thread whose stack pointer was in a closed page.
  if (IsOnAStack(bytes.Pages())) bytes = bytes.WholePages();
  if (bytes.empty()) return;
  const Backing backing = kind == Pages::kOwned ? Backing() : BackingOf(bytes.Pages());
  if ((backing.protection & PROT_READ) == 0) return;
  AllocateKeys();
  // AMD's kernel driver pins pages again when their protection changes, and cannot pin PROT_NONE.
  if (!HasKeys() && WasAnnounced(log::Probe::kHip)) return;
  InstallHandlers();
  if (!StartFollowingSystemCalls()) return;

  const Locked locked;
  if (!stopped_by.empty()) return LogStop();
  AddBlock({bytes, address, backing.protection, backing.first.shared_file() != 0});
  Append(log::HostMemory{.address = bytes.begin,
                         .size = bytes.size(),
                         .what = log::HostMemory::kWatched,
                         .lacks_keys = !HasKeys(),
                         .file = backing.first.shared_file(),
                         .file_offset = backing.first.OffsetOf(bytes.begin)});
}

void UnwatchHost(const void* address) {
  if (!HasBlocks()) return;
  const Locked locked;
  for (const WatchedBlock& block : BlocksIn(AddressRange::Sized(Word(address), kPageBytes))) {
    if (block.start != address) continue;
    WriteWaitingAccesses();
    ForgetStreamFlags();
    return RemoveBlock(block);
  }
}

bool HasWatchedBytes(const void* address, std::size_t size) {
  return HasWatchedPages(AddressRange::Sized(Word(address), size));
}

void StopWatching(std::string_view because_of) {
  const Locked locked;
  if (!stopped_by.empty()) return;
  stopped_by = because_of;
  if (HasBlocks()) LogStop();
  RemoveAllBlocks();
}

// The child's log knows nothing of these allocations.
void ResetWatch() {
  ForgetBlocks();
  ForgetWaitingAccesses();
  ForgetWork();
  ForgetStreamFlags();
}

void ProtectOpenPages() {
  if (!HasOpenRuns() && !HasWaitingAccesses()) return;
  const Locked locked;
  WriteWaitingAccesses();
  CloseOpenRuns();
}

void ShowToWatch(const log::Record& call, Tail tail) {
  if (!WatchIsOn()) return;
  FollowWork(call, tail);
  FollowStreamFlags(call);
}

void StartThreadUnderWatch() {
  if (!WatchIsOn()) return;
  SetRights(Rights::kOwnPages);  // It has inherited its creator's.
  KeepSignalsDeliverable();
  FollowSystemCalls();
}

void EndThreadUnderWatch() {
  if (self.key_pair == 0) return;
  const Locked locked;
  ProtectOpenPages();
  ReturnKeys();
}

void FollowSystemCalls() {
  if (!self.follows_calls && HasBlocks()) StartFollowingSystemCalls();
}

void EndHiddenAccess() {
  if (!std::exchange(self.has_hidden_access, false)) return;
  SetRights(Rights::kOwnPages);
  ProtectOpenPages();
}

void NotePause() {
  FollowSystemCalls();
  if (self.hidden != 0 || !HasBlocks()) return;
  // Without keys, a thread that wakes must not find another's pages open.
  if (!HasKeys()) ProtectOpenPages();
  const Locked locked;
  HurryStreamFlags();
  NoteSpinPause();
}

OpenHostMemory::OpenHostMemory(const void* address, std::size_t size, Users users) {
  // With keys a Hidden thread needs only one fault, and the pages stay closed to the program.
  if (users == Users::kThisThread && HasKeys() && self.hidden != 0) return;
  const AddressRange bytes = AddressRange::Sized(Word(address), size);
  if (!HasWatchedPages(bytes)) return;
  begin_ = bytes.begin;
  end_ = bytes.end;
  HoldOpen(bytes);
}

OpenHostMemory::~OpenHostMemory() {
  if (begin_ != end_) DropHold({begin_, end_});
}

}  // namespace racecheck::probe
