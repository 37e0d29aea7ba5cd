#include "checker/draw/plotter.h"

#include <algorithm>
#include <functional>

namespace racecheck::checker {
namespace {

// Past this many side by side, ops wait for a free track.
constexpr size_t kMaxRows = 64;
// A collective of n ranks would otherwise draw n * n arrows.
constexpr size_t kMaxSourcesOfMeeting = 16;

}  // namespace

std::optional<Slice> Plotter::Add(const Step& step) {
  const uint64_t earliest = Gather(step);
  KeepLatestOfEachQueue();
  if (step.task == nullptr) {
    const size_t count = std::min(arrows_.size(), kMaxSourcesOfMeeting);
    steps_.push_back({earliest, sources_.size(), 0, static_cast<uint8_t>(count)});
    sources_.insert(sources_.end(), arrows_.begin(),
                    arrows_.begin() + static_cast<ptrdiff_t>(count));
    return std::nullopt;
  }
  const Slice slice = AddSlice(step.task->op, earliest);
  steps_.push_back({.end = slice.tick + 1, .track = slice.track, .is_task = true});
  end_of_all_ = std::max(end_of_all_, slice.tick + 1);
  std::erase_if(arrows_, [&](const Arrow& arrow) {
    if (!tracks_[slice.track].in_line() || !tracks_[arrow.from.track].in_line()) return false;
    uint64_t& until = waited_until_[{arrow.from.track, slice.track}];
    const bool shown = arrow.from.track == slice.track || arrow.from.tick < until;
    until = std::max(until, arrow.from.tick + 1);
    return shown;
  });
  return slice;
}

Slice Plotter::AddStuck(const OpInfo& op) { return AddSlice(op, end_of_all_); }

Slice Plotter::SliceAt(Time time) const {
  const Placed& placed = steps_[Raw(time) - 1];
  return {placed.track, placed.end - 1};
}

// Fills `arrows_` with the ops that the step waits for, and returns when the last has ended. A gate
// orders nothing, so it gets no arrow, but it lines up the ranks of a collective.
uint64_t Plotter::Gather(const Step& step) {
  arrows_.clear();
  uint64_t earliest = 0;
  for (const auto [node, via] : step.dependencies) {
    const Time time = node->point.stamp.time;
    const Placed& earlier = steps_[Raw(time) - 1];
    earliest = std::max(earliest, earlier.end);
    if (via == Via::kGate) continue;
    if (earlier.is_task) arrows_.push_back({SliceAt(time), via});
    for (size_t i = 0; i < earlier.source_count; ++i) {
      const Arrow& source = sources_[earlier.first_source + i];
      arrows_.push_back({source.from, IsWait(via) ? via : source.via});
    }
  }
  return earliest;
}

// Leaves them latest first.
void Plotter::KeepLatestOfEachQueue() {
  if (arrows_.size() < 2) return;
  std::ranges::stable_sort(arrows_, std::greater<>(), [](const Arrow& arrow) {
    return std::pair(arrow.from.track, arrow.from.tick);
  });
  const auto implies = [&](const Arrow& later, const Arrow& earlier) {
    return later.from.track == earlier.from.track &&
           (later.from.tick == earlier.from.tick || tracks_[later.from.track].in_line());
  };
  arrows_.erase(std::unique(arrows_.begin(), arrows_.end(), implies), arrows_.end());
  std::ranges::stable_sort(arrows_, std::greater<>(), [](const Arrow& a) { return a.from.tick; });
}

Slice Plotter::AddSlice(const OpInfo& op, uint64_t earliest) {
  const Track wanted{op.id.process, op.queue, op.graph || op.is_phase};
  std::vector<uint32_t>& rows = rows_[{wanted.process, wanted.queue, wanted.in_graph}];
  const auto start_on = [&](uint32_t track) { return std::max(tracks_[track].free_at, earliest); };
  auto row = std::ranges::min_element(rows, {}, start_on);
  if (row == rows.end() ||
      (start_on(*row) > earliest && !wanted.in_line() && rows.size() < kMaxRows)) {
    tracks_.push_back(wanted);
    tracks_.back().row = static_cast<uint32_t>(rows.size());
    row = rows.insert(rows.end(), static_cast<uint32_t>(tracks_.size() - 1));
  }
  const Slice slice{*row, start_on(*row)};
  tracks_[*row].free_at = slice.tick + 1;
  return slice;
}

}  // namespace racecheck::checker
