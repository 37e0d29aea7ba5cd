#include "capture/probe/common/watch.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <utility>

#include "capture/probe/common/host_order.h"
#include "capture/probe/common/log_file.h"
#include "capture/probe/common/mapped.h"
#include "capture/probe/common/process.h"
#include "capture/probe/common/sites.h"

namespace racecheck::probe {
namespace {

constexpr std::uintptr_t kPage = 4096;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;
// Each run splits a mapping in three, and Linux allows a process 65,530 by default.
constexpr std::size_t kMostOpenRuns = 8192;

struct Range {
  bool empty() const { return begin >= end; }
  bool operator==(const Range&) const = default;

  std::uintptr_t begin;
  std::uintptr_t end;
};

Range Common(Range a, Range b) { return {std::max(a.begin, b.begin), std::min(a.end, b.end)}; }
std::uintptr_t Down(std::uintptr_t address) { return address & ~(kPage - 1); }
std::uintptr_t Up(std::uintptr_t address) { return Down(address + kPage - 1); }

struct Region {
  Range pages;
  Range bytes;     // As given to WatchHost.
  int protection;  // What the program would have.
};

constinit MappedVector<Region> regions;  // Sorted and disjoint.
constinit MappedVector<Range> open_runs;
constinit MappedVector<Range> holds;  // Open until their ClosePages.
constinit std::atomic<bool> has_regions{false};
constinit std::atomic<bool> has_open_runs{false};
std::uint32_t unwatched = 0;  // How many regions have gone.
std::string_view stopped_by;

bool SetProtection(Range pages, int protection) {
  return mprotect(reinterpret_cast<void*>(pages.begin), pages.end - pages.begin, protection) == 0;
}

Region* FirstEndingAfter(std::uintptr_t address) {
  return std::partition_point(regions.begin(), regions.end(),
                              [&](const Region& region) { return region.pages.end <= address; });
}

template <typename Visit>
void ForEachRegionIn(Range range, Visit visit) {
  for (const Region* region = FirstEndingAfter(range.begin);
       region != regions.end() && region->pages.begin < range.end; ++region) {
    visit(*region, Common(region->pages, range));
  }
}

// Changes the pages that no hold from `first_hold` on covers.
bool SetUnlessHeld(Range pages, int protection, std::size_t first_hold = 0) {
  if (pages.empty()) return true;
  for (std::size_t i = first_hold; i < holds.size(); ++i) {
    const Range held = Common(holds[i], pages);
    if (held.empty()) continue;
    const bool before = SetUnlessHeld({pages.begin, held.begin}, protection, i + 1);
    return SetUnlessHeld({held.end, pages.end}, protection, i + 1) && before;
  }
  return SetProtection(pages, protection);
}

void Protect(Range pages) {
  ForEachRegionIn(pages, [](const Region&, Range part) { SetUnlessHeld(part, PROT_NONE); });
}

// A loop walks a few arrays at once, so one of the last few runs usually grows.
void AddOpenRun(Range pages) {
  has_open_runs.store(true, std::memory_order_relaxed);
  for (Range* run = open_runs.end() - std::min<std::size_t>(open_runs.size(), 8);
       run != open_runs.end(); ++run) {
    if (pages.begin > run->end || run->begin > pages.end) continue;
    *run = {std::min(run->begin, pages.begin), std::max(run->end, pages.end)};
    return;
  }
  open_runs.Append(pages);
}

// Returns what it opened: the page, or the whole region if mappings are running short.
Range Open(const Region& region, std::uintptr_t address, int protection) {
  Range pages{Down(address), Down(address) + kPage};
  if (open_runs.size() >= kMostOpenRuns || !SetUnlessHeld(pages, protection)) {
    pages = region.pages;
    SetUnlessHeld(pages, protection);
  }
  AddOpenRun(pages);
  return pages;
}

void LogAccess(Range touched, Range perhaps, bool write, const Stack& stack) {
  NoteWork();
  for (const std::uint64_t frame : stack.view()) LogObjectAt(frame);
  Write(log::HostAccess{touched.begin, touched.end - touched.begin, perhaps.begin,
                        perhaps.end - perhaps.begin, stack.frames[0], write},
        {BytesOf(stack.view().subspan(1))});
}

// What all the pages allow, or 0 if they differ or are not mapped.
int ProtectionOf(Range pages) {
  std::FILE* maps = std::fopen("/proc/self/maps", "re");
  if (maps == nullptr) return 0;
  int common = -1;
  Range mapping;
  char flags[5];
  while (!pages.empty() && std::fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s%*[^\n]", &mapping.begin,
                                       &mapping.end, flags) == 3) {
    if (Common(mapping, pages).empty()) continue;
    const int protection = (flags[0] == 'r' ? PROT_READ : 0) | (flags[1] == 'w' ? PROT_WRITE : 0) |
                           (flags[2] == 'x' ? PROT_EXEC : 0);
    common = mapping.begin <= pages.begin && (common < 0 || common == protection) ? protection : 0;
    pages.begin = mapping.end;
  }
  std::fclose(maps);
  return pages.empty() ? common : 0;
}

void Remove(Region* region) {
  SetProtection(region->pages, region->protection);
  regions.Erase(region);
  has_regions = !regions.empty();
  ++unwatched;
}

void LogStop() {
  Append(log::Unmodelled{}, {"the host's use of pinned and managed memory after ", stopped_by});
}

}  // namespace

void WatchHost(const void* address, std::size_t size, Pages kind) {
  Start();
  if (!WatchIsOn() || !LogIsWanted() || size == 0) return;
  const Hidden hidden;
  const Range bytes{Word(address), Word(address) + size};
  const Range pages{Up(bytes.begin), kind == Pages::kOwned ? Up(bytes.end) : Down(bytes.end)};
  if (pages.empty()) return;
  const int protection = kind == Pages::kOwned ? kReadWrite : ProtectionOf(pages);
  if ((protection & PROT_READ) == 0) return;
  InstallFaultHandler();

  const Locked locked;
  if (!stopped_by.empty()) return LogStop();
  // What is in the way was freed without a word, as by a reset of the device.
  Region* place = FirstEndingAfter(pages.begin);
  while (place != regions.end() && place->pages.begin < pages.end) Remove(place);
  regions.Insert(place - regions.begin(), {pages, bytes, protection});
  has_regions = true;
  Protect(pages);
}

void UnwatchHost(const void* address) {
  if (!has_regions) return;
  const Locked locked;
  Region* region = FirstEndingAfter(Up(Word(address)));
  if (region != regions.end() && region->bytes.begin == Word(address)) Remove(region);
}

void StopWatching(std::string_view because_of) {
  if (!WatchIsOn()) return;
  const Locked locked;
  if (!stopped_by.empty()) return;
  stopped_by = because_of;
  if (!regions.empty()) LogStop();
  while (!regions.empty()) Remove(regions.end() - 1);
}

// The child's log knows nothing of these allocations.
void ResetWatch() {
  for (const Region& region : regions) SetProtection(region.pages, region.protection);
  regions = {};
  open_runs = holds = {};
  has_regions = has_open_runs = false;
}

void ProtectOpenPages() {
  if (!has_open_runs.load(std::memory_order_relaxed)) return;
  const Locked locked;
  has_open_runs.store(false, std::memory_order_relaxed);
  for (std::size_t i = 0; i < open_runs.size(); ++i) Protect(open_runs[i]);
  open_runs.Clear();
}

bool HandleFault(const Fault& fault) {
  const bool logs = self.hidden == 0;
  Stack stack;
  // The stack of a real crash may be in no state to be walked.
  const bool is_watched = IsWatched(reinterpret_cast<void*>(fault.address), 1);
  if (logs && is_watched) TakeStack(fault.pc, fault.sp, stack);

  const Locked locked;
  const Region* region = FirstEndingAfter(fault.address);
  if (!is_watched || region == regions.end() || region->pages.begin > fault.address) {
    // Another thread may have ended its watch since the fault. If not, it will fault again.
    return std::exchange(self.unwatched_seen, unwatched) != unwatched;
  }
  constexpr int kNeeded[] = {PROT_READ, PROT_WRITE, PROT_EXEC};
  if ((region->protection & kNeeded[fault.kind]) == 0) return false;

  const bool write = fault.kind == Fault::kWrite;
  const Range opened = Open(*region, fault.address, region->protection & ~(write ? 0 : PROT_WRITE));
  if (!logs) {
    self.opened_pages = 1;
    return true;
  }
  // A vector load can run past the end of an allocation.
  const bool is_inside = fault.address < region->bytes.end;
  LogAccess({fault.address, fault.address + (is_inside ? 1 : 0)}, Common(opened, region->bytes),
            write, stack);
  return true;
}

bool IsWatched(const void* address, std::size_t size) {
  if (size == 0 || !has_regions.load(std::memory_order_relaxed)) return false;
  const Locked locked;
  const Region* region = FirstEndingAfter(Word(address));
  return region != regions.end() &&
         (region->pages.begin <= Word(address) || region->pages.begin - Word(address) < size);
}

void LogTransfer(const void* address, std::size_t size, bool write, std::uintptr_t pc,
                 std::uintptr_t sp) {
  if (self.hidden != 0 || !IsWatched(address, size)) return;
  Stack stack;
  TakeStack(pc, sp, stack);
  --stack.frames[0];  // HostAccess::pc is that of an instruction, not a return address.
  const Locked locked;
  const Range used{Word(address), Word(address) + size};
  ForEachRegionIn(used, [&](const Region& region, Range) {
    const Range part = Common(region.bytes, used);
    if (!part.empty()) LogAccess(part, {0, 0}, write, stack);
  });
}

void OpenPages(std::uintptr_t begin, std::uintptr_t end) {
  const Range pages{Down(begin), Up(end)};
  const Locked locked;
  holds.Append(pages);
  ForEachRegionIn(pages,
                  [](const Region& region, Range part) { SetProtection(part, region.protection); });
}

void ClosePages(std::uintptr_t begin, std::uintptr_t end) {
  const Range pages{Down(begin), Up(end)};
  const Locked locked;
  Range* hold = std::find(holds.begin(), holds.end(), pages);
  if (hold == holds.end()) return;
  holds.Erase(hold);
  Protect(pages);
}

OpenHostMemory::OpenHostMemory(const void* address, std::size_t size) {
  if (!IsWatched(address, size)) return;
  begin_ = Word(address);
  end_ = begin_ + size;
  OpenPages(begin_, end_);
}

OpenHostMemory::~OpenHostMemory() {
  if (begin_ != end_) ClosePages(begin_, end_);
}

}  // namespace racecheck::probe
