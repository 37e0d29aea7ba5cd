#include "capture/host/watch/in_flight.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

#include "capture/host/mapped.h"
#include "capture/host/order/host_order.h"
#include "capture/host/watch/pages.h"
#include "capture/log/records.h"

namespace racecheck::probe {
namespace {

using log::Type;

// Between two calls: in a page with a boundary, in all the others, and from thread to thread.
constexpr std::uint32_t kMostStepsInPage = 16384;
constexpr std::uint32_t kMostStepsElsewhere = 8192;
constexpr std::uint32_t kMostPagesTaken = 4096;
// For pages with no boundary, in the whole run. Each call earns one more.
constexpr std::uint64_t kFirstCredit = 1 << 17;
// With more busy streams than this, the device counts as busy until it is synchronized.
constexpr std::size_t kMostBusyStreams = 64;

struct BusyStream {
  bool operator==(const BusyStream&) const = default;

  std::uint64_t handle;
  std::uint32_t device;
};

struct PageSteps {
  std::uintptr_t page;
  std::uint64_t call;
  std::uint32_t steps;
};

constinit MappedVector<BusyStream> busy_streams;
constinit MappedTable pages_with_boundaries;
std::array<PageSteps, 251> page_steps;  // A cache, by page.
std::array<AddressRange, 8> downloads;  // The whole pages of the latest, if they are several.
std::uint64_t calls = 0;
std::uint64_t credit = kFirstCredit;
std::uint32_t steps_elsewhere = 0;
std::uint32_t pages_taken = 0;

void AddBoundary(std::uintptr_t address) {
  if (address % kPageBytes == 0 || !HasWatchedPages(AddressRange::Sized(address, 1))) return;
  pages_with_boundaries.At(Mix(1, address / kPageBytes)) = 1;
}

template <typename Transfer>
void AddBoundaries(const Transfer& transfer, const log::Pitched& side) {
  AddBoundary(side.address);
  AddBoundary(side.address + ExtentOf(transfer, side));
}

// Any word of a call's arguments may point to where its work starts.
void AddBoundariesAtPointers(std::string_view bytes) {
  const std::span<const WatchedBlock> all = BlocksIn(AddressRange::All());
  for (std::size_t at = 0; at + sizeof(std::uintptr_t) <= bytes.size(); at += 4) {
    std::uintptr_t word = 0;
    std::memcpy(&word, bytes.data() + at, sizeof word);
    if (all.front().bytes.begin <= word && word < all.back().bytes.end) AddBoundary(word);
  }
}

void AddDownload(const log::Copy& copy) {
  const AddressRange pages =
      AddressRange::Sized(copy.to.address, ExtentOf(copy, copy.to)).WholePages();
  if (pages.size() <= kPageBytes || !HasWatchedPages(pages)) return;
  std::shift_right(downloads.begin(), downloads.end(), 1);
  downloads.front() = pages;
}

void AddBoundaries(const log::Record& call, Tail tail) {
  if (call.header.type == Type::kCopy) {
    const auto copy = call.As<log::Copy>();
    AddBoundaries(copy, copy.to);
    AddBoundaries(copy, copy.from);
    AddDownload(copy);
  } else if (call.header.type == Type::kFill) {
    const auto fill = call.As<log::Fill>();
    AddBoundaries(fill, fill.to);
  } else {
    AddBoundariesAtPointers(call.body);
    for (const std::string_view part : tail) AddBoundariesAtPointers(part);
  }
}

BusyStream StreamOf(const log::Record& call, std::uint64_t handle) {
  return {handle, call.header.device};
}

void Enqueue(const log::Record& call) {
  const auto target = call.As<log::Target>();
  const bool blocks =
      call.header.type == Type::kCopy && (call.As<log::Copy>().flags & log::Copy::kBlocking) != 0;
  if (target.how != log::Target::kStream || blocks) return;
  const BusyStream stream =
      StreamOf(call, busy_streams.size() < kMostBusyStreams ? target.handle : 0);
  if (std::ranges::count(busy_streams, stream) == 0) busy_streams.Append(stream);
}

void Synchronize(const log::Record& call) {
  const auto wait = call.As<log::Synchronize>();
  if (wait.entering != 0 || wait.what == log::Synchronize::kEvent) return;
  busy_streams.EraseIf([&](const BusyStream& stream) {
    return wait.what == log::Synchronize::kDevice ? stream.device == call.header.device
                                                  : stream == StreamOf(call, wait.handle);
  });
}

bool HasBoundary(AddressRange page) {
  return !BlocksIn(page).front().bytes.Contains(page) ||
         pages_with_boundaries.Get(Mix(1, page.begin / kPageBytes)) != 0;
}

bool ChargePage(AddressRange page) {
  PageSteps& entry = page_steps[page.begin / kPageBytes % page_steps.size()];
  if (entry.page != page.begin || entry.call != calls) entry = {page.begin, calls, 0};
  return entry.steps++ < kMostStepsInPage;
}

bool ChargeCredit() {
  if (credit == 0 || steps_elsewhere == kMostStepsElsewhere) return false;
  --credit;
  ++steps_elsewhere;
  return true;
}

}  // namespace

void FollowWork(const log::Record& call, Tail tail) {
  ++calls;
  ++credit;
  steps_elsewhere = pages_taken = 0;
  const Type type = call.header.type;
  if (type == Type::kSynchronize) Synchronize(call);
  if (log::RoleOf(type) != log::Role::kWork || !HasBlocks()) return;
  AddBoundaries(call, tail);
  Enqueue(call);
}

bool ShouldStep(std::uintptr_t address) {
  // Another thread's next call can race with this access, even if the device is idle now.
  const bool is_busy = !busy_streams.empty();
  if (!is_busy && !HasThreads()) return false;
  const AddressRange page = AddressRange::PageAt(address);
  const bool is_in_block = !BlocksIn(AddressRange::Sized(address, 1)).empty();
  return HasBoundary(page) && (is_busy || is_in_block) ? ChargePage(page) : ChargeCredit();
}

AddressRange PagesToRead(std::uintptr_t address) {
  const AddressRange page = AddressRange::PageAt(address);
  if (!busy_streams.empty() || HasThreads() || SharedReplay() != nullptr) return page;
  const WatchedBlock& block = BlocksIn(page).front();
  for (const AddressRange download : downloads) {
    const AddressRange rest = {page.begin, download.end};
    if (download.Contains(page) && block.bytes.Contains(rest) && !block.is_shared) return rest;
  }
  return page;
}

bool ShouldSharePages(bool taken_from_another) {
  if (taken_from_another) ++pages_taken;
  return pages_taken > kMostPagesTaken;
}

void ForgetWork() {
  busy_streams = {};
  pages_with_boundaries = {};
  downloads = {};
}

}  // namespace racecheck::probe
