#include "capture/lower/input/run.h"

#include <algorithm>
#include <cstdint>

namespace racecheck::lower {
namespace {

std::string_view TakeBytes(std::string_view& tail, uint64_t count) {
  const std::string_view bytes = tail.substr(0, count);
  tail.remove_prefix(bytes.size());
  return bytes;
}

std::string_view TakeText(std::string_view& texts) {
  const std::string_view text = TakeBytes(texts, texts.find('\0'));
  TakeBytes(texts, 1);
  return text;
}

std::vector<log::Phase::Tie> TakeTies(std::string_view& ties, uint32_t count, size_t targets) {
  std::vector<log::Phase::Tie> taken = log::Take<log::Phase::Tie>(ties, count);
  std::erase_if(taken, [&](log::Phase::Tie tie) { return tie.index >= targets; });
  return taken;
}

}  // namespace

bool Run::HasStrongLoads() const {
  return std::ranges::any_of(touches, [](const log::Touch& touch) {
    return touch.mode == log::Touch::kRead &&
           (touch.flags & (log::Touch::kVolatile | log::Touch::kOrdered)) != 0;
  });
}

Run Run::Of(const log::Record& record) {
  Run run = {.record = record.As<log::Execution>(), .owner = record.owner};
  const log::Execution& counts = run.record;
  std::string_view tail = record.tail;
  run.values = tail.substr(tail.size() - std::min<size_t>(counts.value_bytes, tail.size()));
  tail.remove_suffix(run.values.size());
  run.touches = log::Take<log::Touch>(tail, counts.touches);
  run.strays = log::Take<log::Stray>(tail, counts.strays);
  run.indices = TakeBytes(tail, counts.index_bytes);
  const auto hazards = log::Take<log::Hazard>(tail, counts.hazards);
  run.waits = log::Take<log::FlagWait>(tail, counts.waits);
  run.posts = log::Take<log::FlagPost>(tail, counts.posts);
  const auto phases = log::Take<log::Phase>(tail, counts.phases);
  std::string_view ties = TakeBytes(tail, counts.ties * sizeof(log::Phase::Tie));
  std::string_view touches = TakeBytes(tail, counts.phase_touches * sizeof(log::Touch));

  run.reason = TakeText(tail);
  run.files.resize(run.strays.size());
  std::ranges::generate(run.files, [&] { return TakeText(tail); });
  for (const log::Hazard& hazard : hazards) {
    run.hazards.push_back(
        {hazard, TakeText(tail), TakeText(tail), {TakeText(tail), TakeText(tail)}});
  }
  for (const log::Phase& phase : phases) {
    run.phases.push_back({phase.at, TakeText(tail), TakeText(tail),
                          TakeTies(ties, phase.waits, run.waits.size()),
                          TakeTies(ties, phase.posts, run.posts.size()),
                          log::Take<log::Touch>(touches, phase.touches)});
  }
  return run;
}

}  // namespace racecheck::lower
