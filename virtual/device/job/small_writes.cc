#include "virtual/device/job/small_writes.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "capture/log/host_records.h"
#include "common/dcheck.h"
#include "virtual/device/devices.h"
#include "virtual/device/memory.h"
#include "virtual/device/streams.h"

namespace racecheck::virtual_gpu {
namespace {

using execute::AccessKind;
using geometry::Range;
using Writer = execute::FlagWrite::Writer;

constexpr Size kWordBytes = sizeof(std::uint32_t);
constexpr size_t kMostPlainFlags = 4;

using Snapshot = std::array<char, log::kMaxFlagBytes>;

// Calls visit(word) for each place at which a flag may start. Its size is the largest that such a
// flag may have, since a reader takes the bytes that it needs.
template <typename Visit>
void ForEachWord(Range bytes, const Visit& visit) {
  for (Address at = bytes.begin; at < bytes.end; at += kWordBytes - at % kWordBytes) {
    const Size largest = sizeof(std::uint64_t) - at % sizeof(std::uint64_t);
    visit(Range::Sized(at, std::min(largest, bytes.end - at)));
  }
}

std::uint64_t ValueAt(const char* place, Size size) {
  std::uint64_t value = 0;
  std::memcpy(&value, place, size);
  return value;
}

template <typename Transfer>
Range OnlyRowOf(const Transfer& transfer) {
  if (transfer.height != 1 || transfer.depth != 1) return {};
  return Range::Sized(transfer.to.address, transfer.width_bytes);
}

Range TargetOf(const api::Work& work) {
  if (const auto* fill = std::get_if<log::Fill>(&work)) return OnlyRowOf(*fill);
  if (const auto* copy = std::get_if<api::CopyWork>(&work)) {
    // The copies of a batch have no places of their own in their stream.
    return (copy->record.flags & log::Copy::kBatched) != 0 ? Range() : OnlyRowOf(copy->record);
  }
  const auto* value = std::get_if<log::StreamValue>(&work);
  if (value == nullptr || value->what != log::StreamValue::kWrite) return {};
  return Range::Sized(value->address, value->bytes);
}

std::vector<Range> PlainFlagsOf(const execute::Outcome& outcome) {
  std::vector<Range> flags;
  for (const execute::Touched& touched : outcome.touched) {
    if (touched.kind.mode != AccessKind::Mode::kWrite || touched.kind.is_strong()) continue;
    for (const auto& [start, run_bytes, counts, strides] : touched.regions) {
      if (!touched.is_exact || run_bytes > log::kMaxFlagBytes) continue;
      const std::uint64_t rows = counts[0] * counts[1];
      if (flags.size() + rows > kMostPlainFlags) continue;
      for (std::uint64_t row = 0; row < rows; ++row) {
        const Size offset = row % counts[0] * strides[0] + row / counts[0] * strides[1];
        flags.push_back(Range::Sized(start + offset, run_bytes));
      }
    }
  }
  return flags;
}

bool TouchesOnly(const execute::Outcome& outcome, Range word) {
  const execute::Strided only = {word.begin, word.size()};
  return std::ranges::all_of(outcome.touched, [&](const execute::Touched& touched) {
    return std::ranges::all_of(touched.regions, [&](const auto& region) { return region == only; });
  });
}

}  // namespace

bool MaySetFlags(const api::Work& work) {
  const Range bytes = TargetOf(work);
  return bytes.size() != 0 && bytes.size() <= log::kMaxFlagBytes &&
         AllocationAt(bytes.begin) != nullptr;
}

SmallWrite::SmallWrite(const api::Work& work, const Receipt& receipt)
    : receipt_(receipt),
      bytes_(TargetOf(work)),
      device_(FindStream(*receipt.enqueued().stream).context->device->ordinal),
      stream_(OrderedStream(receipt.stream())) {
  DCHECK(bytes_.size() <= log::kMaxFlagBytes);
  const auto* value = std::get_if<log::StreamValue>(&work);
  kind_.writer = value != nullptr ? Writer::kStreamValue : Writer::kTransfer;
  kind_.is_part = value != nullptr ? value->no_barrier != 0 : bytes_.size() > sizeof kind_.value;
}

void SmallWrite::Make(const std::function<void()>& write, const Values* values) const {
  FlagLog flags(device_, stream_);
  // No poll may see a value before the log has it.
  flags.Lock();
  Snapshot before;
  std::memcpy(before.data(), At(bytes_.begin), bytes_.size());
  write();
  ForEachWord(bytes_, [&](Range word) {
    execute::FlagWrite noted = kind_;
    noted.value = ValueAt(At(word.begin), word.size());
    const std::uint64_t old = ValueAt(&before[word.begin - bytes_.begin], word.size());
    if (old != noted.value) flags.NoteWrite(word.begin, old, noted);
  });
  flags.Unlock();
  if (flags.first_serial() == 0) return receipt_.Log({}, {}, values);
  const log::FlagPost post = {flags.serial_of_whole(), bytes_.begin};
  receipt_.Log({.posts = 1, .first_serial = flags.first_serial()},
               {std::string_view(reinterpret_cast<const char*>(&post), sizeof post)}, values);
}

void NotePlainStores(FlagLog& flags, execute::Outcome& outcome) {
  const std::vector<Range> stored = PlainFlagsOf(outcome);
  if (stored.empty() || !outcome.choreography) return;
  const bool is_part =
      stored.front().size() > sizeof(std::uint64_t) || !TouchesOnly(outcome, stored.front());
  bool has_noted = false;
  flags.Lock();
  for (const Range bytes : stored) {
    ForEachWord(bytes, [&](Range word) {
      const std::uint64_t value = PeekAtWord(word.begin, word.size());
      // What the word held is not known. It is taken to be as last logged, or else zero.
      const std::vector<execute::FlagWrite> history = flags.HistoryOf(word.begin);
      const std::uint64_t old = history.empty() ? 0 : history.back().value;
      // Zero resets a lock. A launch that finds it so would have found it so without this one too.
      if (value == 0) return;
      // A flag that has not risen may have been reset unseen, or may be stale.
      if (value <= old) return flags.Forget(word.begin);
      flags.NoteWrite(word.begin, old,
                      {.value = value, .writer = Writer::kPlainStore, .is_part = is_part});
      has_noted = true;
    });
  }
  flags.Unlock();
  if (has_noted) outcome.choreography->posts.push_back({flags.serial_of_whole()});
}

}  // namespace racecheck::virtual_gpu
