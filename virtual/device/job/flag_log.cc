#include "virtual/device/job/flag_log.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <span>
#include <string>
#include <utility>

#include "capture/log/records.h"
#include "common/dcheck.h"
#include "virtual/device/memory_map.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

using Origin = execute::FlagWrite::Origin;
using Writer = execute::FlagWrite::Writer;

std::uint64_t Mix(std::uint64_t a, std::uint64_t b) {
  const std::uint64_t bits = (a * 0x9e37'79b9'7f4a'7c15 + b) * 0xbf58'476d'1ce4'e5b9;
  return bits ^ bits >> 32;
}

// One that has not been reaped has no executable any more.
bool HasDied(std::int32_t pid) {
  const std::string executable = "/proc/" + std::to_string(pid) + "/exe";
  return access(executable.c_str(), F_OK) != 0 && errno == ENOENT;
}

// For each mapping that other processes may have too, what turns its addresses into places.
geometry::RangeMap<std::uint64_t> ReadSharedMappings() {
  geometry::RangeMap<std::uint64_t> mappings;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    Range bytes;
    std::uint64_t offset = 0;
    std::uint64_t inode = 0;
    const int fields =
        std::sscanf(line.c_str(), "%" SCNx64 "-%" SCNx64 " %*3cs %" SCNx64 " %*s %" SCNu64,
                    &bytes.begin, &bytes.end, &offset, &inode);
    if (fields == 4) mappings.Assign(bytes, Mix(inode, 1) + offset - bytes.begin);
  }
  return mappings;
}

// A number for the bytes that is the same in every process. It needs the lock.
std::uint64_t PlaceOf(std::uint64_t address) {
  static auto& mappings = *new geometry::RangeMap<std::uint64_t>;
  static std::uint64_t read_at = 0;
  static const std::uint64_t own = Mix(getpid(), 0);
  const execute::Extent extent = TheMemoryMap().ExtentAt(address);
  if (!SharesMemory() && !extent.is_on_host && !extent.is_mapping) return own + address;
  const std::uint64_t remappings = TheMemoryMap().remappings();
  if (std::exchange(read_at, remappings) != remappings) mappings = ReadSharedMappings();
  const std::uint64_t* shared = mappings.At(address);
  return (shared != nullptr ? *shared : own) + address;
}

// The flag's entry, or else the one that it would replace.
Board::Flag& Find(std::uint64_t place) {
  Board& board = TheBoard();
  auto& set = board.flags[Mix(place, 0) % board.flags.size()];
  const auto found = std::ranges::find(set, place, &Board::Flag::place);
  if (found == set.end()) return *std::ranges::min_element(set, {}, &Board::Flag::last_use);
  found->last_use = ++board.uses;
  return *found;
}

// Of a launch's updates in a row, the last publishes all that the others do.
void MakeRoom(Board::Flag& flag) {
  if (flag.count < flag.writes.size()) return;
  const auto is_superseded = [&](const Board::Flag::Write& write) {
    for (const auto* later = &write + 1; later != flag.writes.end() && later->is_update; ++later) {
      if (later->serial / execute::kMostFlagWrites == write.serial / execute::kMostFlagWrites) {
        return write.is_update;
      }
    }
    return false;
  };
  const auto needless = std::ranges::find_if(flag.writes, is_superseded);
  std::shift_left(needless != flag.writes.end() ? needless : flag.writes.begin(), flag.writes.end(),
                  1);
  --flag.count;
}

}  // namespace

std::uint64_t OrderedStream(std::optional<std::uint64_t> handle) {
  const std::uint64_t stream = handle.value_or(log::kPerThreadStream);
  return stream == log::kPerThreadStream ? 0 : std::max(stream, log::kLegacyStream);
}

FlagLog::FlagLog(std::uint32_t device, std::uint64_t stream)
    : device_(device), stream_(stream == 0 ? 0 : Mix(Mix(getpid(), device), stream)) {}

void FlagLog::Lock() {
  static const std::int32_t own = getpid();
  std::atomic<std::int32_t>& holder = TheBoard().holder;
  holds_lock_ = true;
  for (std::int32_t other = 0; !holder.compare_exchange_strong(other, own);) {
    sched_yield();
    if (!HasDied(other)) other = 0;
  }
}

void FlagLog::Unlock() {
  if (std::exchange(holds_lock_, false)) TheBoard().holder = 0;
}

std::uint64_t FlagLog::NoteWrite(std::uint64_t address, std::uint64_t before,
                                 const execute::FlagWrite& write) {
  DCHECK(holds_lock_);
  static std::uint64_t launches = 0;
  if (first_serial_ == 0) {
    const std::uint64_t number = ++launches % (1 << log::kBitsOfLaunches);
    first_serial_ =
        (std::uint64_t(getpid()) << log::kBitsOfLaunches | number) * execute::kMostFlagWrites;
  }
  const std::uint64_t place = PlaceOf(address);
  Board::Flag& flag = Find(place);
  if (flag.place != place || flag.count == 0 || flag.writes[flag.count - 1].value != before) {
    flag = {place, ++TheBoard().uses, 1, {{{before}}}};
  }
  MakeRoom(flag);
  const std::uint64_t serial =
      write.writer == Writer::kStrongAccess
          ? first_serial_ + std::min(writes_++, execute::kMostFlagWrites - 1)
          : serial_of_whole();
  flag.writes[flag.count++] = {write.value,
                               serial,
                               stream_,
                               device_,
                               write.is_update,
                               write.is_part,
                               static_cast<std::uint8_t>(write.writer)};
  return serial;
}

std::vector<execute::FlagWrite> FlagLog::HistoryOf(std::uint64_t address) const {
  DCHECK(holds_lock_);
  const std::uint64_t place = PlaceOf(address);
  const Board::Flag& flag = Find(place);
  std::vector<execute::FlagWrite> history;
  for (const auto& write : std::span(flag.writes).first(flag.place == place ? flag.count : 0)) {
    const bool is_own =
        write.serial - first_serial_ < writes_ || (stream_ != 0 && write.stream == stream_);
    const Origin other = write.device == device_ ? Origin::kSameDevice : Origin::kOtherDevice;
    history.push_back({write.value, write.serial, write.is_update,
                       is_own ? Origin::kSameStream : other, static_cast<Writer>(write.writer),
                       write.is_part});
  }
  return history;
}

void FlagLog::Forget(std::uint64_t address) const {
  DCHECK(holds_lock_);
  const std::uint64_t place = PlaceOf(address);
  Board::Flag& flag = Find(place);
  if (flag.place == place) flag.count = 0;
}

}  // namespace racecheck::virtual_gpu
