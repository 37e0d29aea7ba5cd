#include "virtual/device/values/launch_values.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "virtual/device/memory_map.h"
#include "virtual/device/touches.h"

namespace racecheck::virtual_gpu {
namespace {

using Mode = execute::AccessKind::Mode;
using Runs = Values::Runs;

// Sorted. A word that is no pointer lies in no run, and so cuts none.
std::vector<std::uint64_t> WordsOf(const std::vector<std::string>& arguments) {
  std::vector<std::uint64_t> words = {UINT64_MAX};
  for (const std::string& argument : arguments) {
    for (size_t at = 0; at + sizeof(std::uint64_t) <= argument.size();
         at += sizeof(std::uint64_t)) {
      std::memcpy(&words.emplace_back(), &argument[at], sizeof(std::uint64_t));
    }
  }
  std::ranges::sort(words);
  return words;
}

// In order of address. An atomic both reads and writes.
Runs RunsOf(const execute::Outcome& outcome, Mode left_out, std::uint32_t& flags) {
  Runs runs;
  for (const execute::Touched& touched : outcome.touched) {
    if (touched.kind.mode == left_out) continue;
    if (!touched.is_exact) flags |= log::Value::kApproximate;
    for (const auto& [start, run_bytes, counts, strides] : touched.regions) {
      AppendRuns({start, run_bytes, {counts[0], counts[1]}, {strides[0], strides[1]}}, runs);
    }
  }
  if (!std::ranges::is_sorted(runs, {}, &Range::begin)) std::ranges::sort(runs, {}, &Range::begin);
  return runs;
}

// A pool that grows by mappings lays its tensors across them. 0 if the address is not live.
std::uint64_t EndOfMemoryAt(std::uint64_t address) {
  execute::Extent last = TheMemoryMap().ExtentAt(address);
  while (last.is_mapping) {
    const execute::Extent next = TheMemoryMap().ExtentAt(last.allocation.end);
    if (!next.is_mapping) break;
    last = next;
  }
  return last.allocation.end;
}

}  // namespace

void LaunchValues::WillWrite(Range bytes) {
  if (!Hashes()) return;
  const std::lock_guard held(mutex_);
  old_.try_emplace(bytes.begin, reinterpret_cast<const char*>(bytes.begin), bytes.size());
}

bool LaunchValues::AddTo(Values& values, const execute::Outcome& outcome,
                         const std::vector<std::string>& arguments) const {
  const std::vector<std::uint64_t> cuts = WordsOf(arguments);
  const OldBytes none;
  // Another launch may have used its flags and its scratch again before it ended.
  const bool meets_others = outcome.choreography && (!outcome.choreography->waits.empty() ||
                                                     !outcome.choreography->posts.empty());
  for (const bool writes : {false, true}) {
    std::uint32_t flags = writes ? log::Value::kWritten : log::Value::Flag{};
    if (meets_others) flags |= log::Value::kApproximate;
    const Runs runs = RunsOf(outcome, writes ? Mode::kRead : Mode::kWrite, flags);
    const OldBytes& old = writes ? none : old_;
    Runs operand;
    std::uint64_t taken = 0;  // Runs of two kinds of access may overlap.
    std::uint64_t next_cut = 0;
    for (const Range run : runs) {
      for (taken = std::max(taken, run.begin); taken < run.end; taken = operand.back().end) {
        if (taken >= next_cut) {
          values.Add(std::exchange(operand, {}), flags, old);
          next_cut = std::min(*std::ranges::upper_bound(cuts, taken), EndOfMemoryAt(taken));
          if (next_cut <= taken) return false;
        }
        operand.push_back({taken, std::min(run.end, next_cut)});
      }
    }
    values.Add(operand, flags, old);
  }
  return true;
}

}  // namespace racecheck::virtual_gpu
