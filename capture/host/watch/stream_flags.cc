#include "capture/host/watch/stream_flags.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "capture/host/mapped.h"
#include "capture/host/probe.h"
#include "capture/host/process.h"
#include "capture/host/watch/pages.h"
#include "capture/log/records.h"

namespace racecheck::probe {
namespace {

using log::Type;

// For a loop that counts, and so is no plain spin, a flag arrives after this many reads. A pause
// counts as several.
constexpr std::uint32_t kReadsUntilArrival = 32;
constexpr std::uint32_t kReadsOfAPause = 3;
// A loop that reads the new value this often was using the word, and not waiting for it.
constexpr std::uint32_t kReadsOfAUse = 4;
constexpr std::size_t kMostFlags = 64;

using Value = std::array<char, log::kMaxFlagBytes>;

struct StreamFlag {
  AddressRange bytes;
  Value old_value = {};
  std::uint64_t stream = 0;
  std::uint32_t id = 0;
  std::uint32_t reads = 0;  // Before it arrived.
  std::uint32_t later_reads = 0;
  std::uintptr_t last_pc = 0;  // Of the last read up to its arrival.
  bool has_arrived = false;
  bool has_landed = false;   // A call may have waited for it.
  bool is_recorded = false;  // An event may follow its copy.
};

// The old value that one thread's instruction is being shown.
struct Disguise {
  AddressRange bytes;
  Value old_value;
  Value new_value;
};

constinit MappedVector<StreamFlag> flags;  // Oldest first.
constinit thread_local Disguise disguise{};
std::uint32_t last_id = 0;
bool shares_events = false;  // Another process may then wait on this one's behalf.

Value Load(AddressRange bytes) {
  Value value = {};
  std::memcpy(value.data(), reinterpret_cast<const void*>(bytes.begin), bytes.size());
  return value;
}

void Store(AddressRange bytes, const Value& value) {
  std::memcpy(reinterpret_cast<void*>(bytes.begin), value.data(), bytes.size());
}

StreamFlag* Find(AddressRange bytes) {
  StreamFlag* found = std::ranges::find_if(
      flags, [&](const StreamFlag& flag) { return flag.bytes.Overlaps(bytes); });
  return found == flags.end() ? nullptr : found;
}

// Whether work on `stream` could follow the flag's copy.
bool MayFollow(const StreamFlag& flag, std::uint64_t stream) {
  return flag.is_recorded || stream == flag.stream ||
         std::min(stream, flag.stream) <= log::kPerThreadStream;
}

// It is kept until its next read, since the call may be part of a spin, or another thread's.
template <typename Predicate>
void LandIf(Predicate lands) {
  for (StreamFlag& flag : flags) flag.has_landed |= lands(flag);
}

void LandAll() {
  LandIf([](const StreamFlag&) { return true; });
}

void LandBefore(std::uint64_t stream) {
  LandIf([&](const StreamFlag& flag) { return MayFollow(flag, stream); });
}

template <typename Transfer>
void FollowWrite(const Transfer& write) {
  const AddressRange bytes = AddressRange::Sized(write.to.address, write.width_bytes);
  const bool is_one_run = write.height == 1 && write.depth == 1;
  if (!is_one_run) return LandAll();
  // With two values on their way, a spin does not show which it saw.
  const StreamFlag* earlier = Find(bytes);
  const bool is_ambiguous = earlier != nullptr && !earlier->has_arrived && !earlier->has_landed;
  flags.EraseIf([&](const StreamFlag& flag) { return flag.bytes.Overlaps(bytes); });
  const bool runs_now = write.target.how == log::Target::kStream && write.target.node == 0;
  const std::span<const WatchedBlock> blocks = BlocksIn(bytes);
  const bool must_land = SharedReplay() != nullptr && SharedReplay()->plan.late.is_host_access;
  if (is_ambiguous || !runs_now || shares_events || must_land ||
      bytes.size() > log::kMaxFlagBytes || blocks.empty() ||
      !blocks.front().bytes.Contains(bytes)) {
    return;
  }
  if (flags.size() == kMostFlags) flags.Erase(flags.begin());
  flags.Append({bytes, Load(bytes), write.target.handle, ++last_id});
}

bool IsWatched(const log::Pitched& side) {
  return !BlocksIn(AddressRange::Sized(side.address, 1)).empty();
}

// Only a plain download to pinned memory is sure not to block.
void FollowCopy(const log::Copy& copy) {
  if ((copy.flags & log::Copy::kBlocking) != 0) return LandAll();
  if (IsWatched(copy.from) || !IsWatched(copy.to)) return LandBefore(copy.target.handle);
  FollowWrite(copy);
}

void FollowSynchronize(const log::Synchronize& wait) {
  if (wait.what == log::Synchronize::kDevice) return LandAll();
  if (wait.what == log::Synchronize::kStream) return LandBefore(wait.handle);
  LandIf([](const StreamFlag& flag) { return flag.is_recorded; });
}

// The copies that were queued before this flag's may be over too.
void Arrive(StreamFlag& flag) {
  flag.has_arrived = true;
  LandIf([id = flag.id](const StreamFlag& other) { return other.id < id; });
}

}  // namespace

void FollowStreamFlags(const log::Record& call) {
  switch (call.header.type) {
    case Type::kCopy:
      return FollowCopy(call.As<log::Copy>());
    case Type::kFill: {
      const auto fill = call.As<log::Fill>();
      return fill.blocking != 0 ? LandAll() : FollowWrite(fill);
    }
    case Type::kEventRecord:
      for (StreamFlag& flag : flags) {
        flag.is_recorded = MayFollow(flag, call.As<log::Target>().handle);
      }
      return;
    case Type::kSynchronize:
      return FollowSynchronize(call.As<log::Synchronize>());
    case Type::kShare:
      shares_events |= call.As<log::Share>().what == log::Share::kEvent;
      return LandAll();
    case Type::kLaunch: {
      const auto launch = call.As<log::Launch>();
      const bool records = launch.programmatic_event != 0 || launch.launch_completion_event != 0;
      if (records) LandBefore(launch.target.handle);
      return;
    }
    case Type::kHostFunction:
    case Type::kStreamValue:
    case Type::kLibraryCall:
    case Type::kCollective:
    case Type::kGraphLaunch:
      return LandBefore(call.As<log::Target>().handle);
    case Type::kAllocate:
    case Type::kCachedBlock:
    case Type::kEvent:
    case Type::kEventWait:
    case Type::kHostMemory:
    case Type::kKernel:
    case Type::kModule:
    case Type::kRange:
      return;
    default:
      return LandAll();
  }
}

bool HasStreamFlag(AddressRange bytes) {
  return std::ranges::any_of(flags, [&](const StreamFlag& flag) {
    return flag.bytes.Overlaps(bytes) &&
           (!flag.has_landed || (flag.reads != 0 && !flag.has_arrived));
  });
}

std::uint32_t TakeStreamFlag(AddressRange bytes) {
  StreamFlag* flag = Find(bytes);
  if (flag == nullptr) return 0;
  const std::uint32_t id = flag->id;
  Arrive(*flag);
  flags.Erase(flag);
  return id;
}

bool BeginFlagAccess(HostAccess& access, std::uintptr_t pc) {
  StreamFlag* flag = Find(access.touched);
  if (flag == nullptr) return true;
  if (access.write) {
    flags.Erase(flag);
    return true;
  }
  if (flag->has_landed) {
    if (!flag->has_arrived && flag->reads != 0 && pc == flag->last_pc) {
      access.flag = flag->id;
      access.reads = log::HostAccess::kUndecided;
    }
    flags.Erase(flag);
    return true;
  }
  access.flag = flag->id;
  const bool has_waited = flag->reads >= kReadsUntilArrival;
  if (flag->has_arrived) {
    const bool goes_on = ++flag->later_reads == kReadsOfAUse;
    if (!goes_on || pc != flag->last_pc) access.reads = log::HostAccess::kUndecided;
    if (goes_on) flags.Erase(flag);
    return true;
  }
  flag->last_pc = pc;
  const Value value = Load(flag->bytes);
  if (value != flag->old_value && (has_waited || !WasAnnounced(log::Probe::kVirtual))) {
    access.reads = log::HostAccess::kUndecided;
    Arrive(*flag);
    return true;
  }
  if (value != flag->old_value) {
    disguise = {flag->bytes, flag->old_value, value};
    Store(flag->bytes, flag->old_value);
  }
  if (!has_waited) ++flag->reads;
  return !has_waited;
}

void EndFlagAccess() {
  const Disguise ended = std::exchange(disguise, {});
  if (ended.bytes.empty()) return;
  // A later copy may have landed meanwhile.
  if (Load(ended.bytes) == ended.old_value) Store(ended.bytes, ended.new_value);
}

void HurryStreamFlags() {
  for (StreamFlag& flag : flags) {
    if (flag.reads > 1 && flag.reads < kReadsUntilArrival) flag.reads += kReadsOfAPause;
  }
}

void ForgetStreamFlags() { flags.Clear(); }

}  // namespace racecheck::probe
