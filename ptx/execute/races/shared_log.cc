#include "ptx/execute/races/shared_log.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "ptx/execute/warp.h"

namespace racecheck::execute {
namespace {

constexpr uint32_t kLineBytes = 64;

std::pair<uint32_t, uint32_t> LinesOf(const SharedLog::Entry& entry) {
  if (entry.is_contiguous) {
    return {entry.offsets[0] / kLineBytes,
            (entry.offsets[0] + kLanes * entry.size - 1) / kLineBytes};
  }
  // As signed numbers, since every host has vector instructions for those.
  int32_t lowest = INT32_MAX;
  int32_t highest = 0;
  for (const uint32_t offset : entry.offsets) {
    lowest = std::min(lowest, static_cast<int32_t>(offset));
    highest = std::max(highest, static_cast<int32_t>(offset));
  }
  return {lowest / kLineBytes, (highest + entry.size - 1) / kLineBytes};
}

}  // namespace

void SharedLog::Grow() { entries_.resize(std::max<size_t>(2 * entries_.size(), 16)); }

void SharedLog::KeepValues(const std::byte* memory) {
  Entry& entry = entries_[count_ - 1];
  entry.written = written_bytes_;
  written_bytes_ += size_t{entry.size} * std::popcount(entry.lanes);
  if (written_bytes_ > written_.size()) written_.resize(2 * written_bytes_);
  std::byte* to = &written_[entry.written];
  const auto copy_each = [&](uint32_t size) {
    ForEachLane(entry.lanes, [&](int lane) {
      std::memcpy(to, memory + entry.offsets[lane], size);
      to += size;
    });
  };
  if (entry.is_contiguous) {
    std::memcpy(to, memory + entry.offsets[0], size_t{entry.size} * kLanes);
  } else if (entry.size == sizeof(uint32_t)) {
    copy_each(sizeof(uint32_t));
  } else {
    copy_each(entry.size);
  }
}

void SharedLog::DrainAll(const Visit& visit) {
  written_bytes_ = 0;
  for (const Entry& entry : std::span(entries_).first(std::exchange(count_, 0))) {
    visit(entry, entry.writes ? &written_[entry.written] : nullptr);
  }
}

void SharedLog::DrainContested(const Visit& visit) {
  const std::span<const Entry> entries = std::span(entries_).first(std::exchange(count_, 0));
  if (std::exchange(written_bytes_, 0) == 0) return;
  lines_.resize(entries.size());
  std::ranges::transform(entries, lines_.begin(), LinesOf);
  const uint32_t line_count =
      std::ranges::max(lines_, {}, &decltype(lines_)::value_type::second).second + 1;
  writers_.assign(line_count, 0);
  is_contested_.assign(line_count, 0);
  const auto for_each_line = [&](size_t index, const auto& on_line) {
    const auto [first, last] = lines_[index];
    for (size_t line = first; line <= last; ++line) on_line(line);
  };
  for (size_t i = 0; i < entries.size(); ++i) {
    const Mask own = Mask{1} << entries[i].warp;
    if (entries[i].writes) for_each_line(i, [&](size_t line) { writers_[line] |= own; });
  }
  bool is_any_contested = false;
  for (size_t i = 0; i < entries.size(); ++i) {
    const Mask others = ~(Mask{1} << entries[i].warp);
    Mask rivals = 0;
    for_each_line(i, [&](size_t line) { rivals |= writers_[line]; });
    if ((rivals & others) == 0) continue;
    is_any_contested = true;
    for_each_line(i, [&](size_t line) { is_contested_[line] |= (writers_[line] & others) != 0; });
  }
  for (size_t i = 0; is_any_contested && i < entries.size(); ++i) {
    uint8_t matters = 0;
    for_each_line(i, [&](size_t line) { matters |= is_contested_[line]; });
    if (matters != 0)
      visit(entries[i], entries[i].writes ? &written_[entries[i].written] : nullptr);
  }
}

}  // namespace racecheck::execute
