#include "virtual/device/values/values.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string_view>

#include "capture/log/environment.h"
#include "virtual/device/computing.h"
#include "virtual/device/memory_map.h"
#include "virtual/device/touches.h"
#include "virtual/device/values/hasher.h"

namespace racecheck::virtual_gpu {
namespace {

using log::Value;
using Runs = Values::Runs;
using Labels = geometry::RangeMap<std::uint64_t>;
using Rows = std::vector<Value::Row>;

constinit std::mutex labels_mutex;

std::shared_ptr<Labels>& TheRowLabels() {
  static auto& labels = *new std::shared_ptr<Labels>;
  return labels;
}

// The size of a row, by that of a result.
const std::map<Size, Size>& RowSizes() {
  static const auto& sizes = *[] {
    auto* read = new std::map<Size, Size>;
    const char* text = std::getenv(log::kRowsVariable);
    Size whole = 0;
    Size row = 0;
    int used = 0;
    while (text != nullptr &&
           std::sscanf(text, "%" SCNu64 ":%" SCNu64 "%n", &whole, &row, &used) == 2) {
      if (row != 0) (*read)[whole] = row;
      text += used + (text[used] == ',' ? 1 : 0);
    }
    return read;
  }();
  return sizes;
}

void Feed(Range run, const OldBytes& old, Hasher& hasher) {
  auto copy = old.upper_bound(run.begin);
  if (copy != old.begin()) --copy;
  for (; copy != old.end() && copy->first < run.end; ++copy) {
    const Range copied = Range::Sized(copy->first, copy->second.size());
    if (copied.end <= run.begin) continue;
    const Range part = run.Within(copied);
    hasher.Add({run.begin, part.begin});
    hasher.Add(part, &copy->second[part.begin - copied.begin]);
    run.begin = part.end;
  }
  hasher.Add(run);
}

Rows EqualRows(const Runs& runs, Size row_bytes, const OldBytes& old, Hasher& hasher) {
  Rows rows;
  Size missing = row_bytes;
  for (Range run : runs) {
    while (run.size() != 0) {
      const Range part = Range::Sized(run.begin, std::min(run.size(), missing));
      Feed(part, old, hasher);
      run.begin = part.end;
      missing -= part.size();
      if (missing != 0) continue;
      rows.push_back({.digest = hasher.Finish()});
      missing = row_bytes;
    }
  }
  return rows;
}

Rows LabelledRows(const Runs& runs, const Labels& labels, const OldBytes& old, Hasher& hasher) {
  std::map<std::uint64_t, Runs> by_request;
  for (const Range run : runs) {
    labels.ForEach(run, [&](Range part, std::uint64_t id) { by_request[id].push_back(part); });
  }
  Rows rows;
  for (const auto& [request, own] : by_request) {
    Size size = 0;
    for (const Range run : own) {
      Feed(run, old, hasher);
      size += run.size();
    }
    rows.push_back({request, hasher.Finish(), size});
  }
  return rows;
}

Runs RunsOf(const log::Touch& touch) {
  Runs runs;
  AppendRuns(touch, runs);
  return runs;
}

}  // namespace

bool Hashes() {
  static const char* const wish = std::getenv(log::kDigestsVariable);
  static const bool hashes = Computes() && wish != nullptr && std::string_view(wish) == "1";
  return hashes;
}

RowLabels CurrentRowLabels() {
  if (!Hashes()) return nullptr;
  const std::lock_guard held(labels_mutex);
  return TheRowLabels();
}

void LabelRows(Range bytes, std::uint64_t request) {
  if (!Hashes()) return;
  const std::lock_guard held(labels_mutex);
  std::shared_ptr<Labels>& labels = TheRowLabels();
  // Work that is still queued keeps the labels that it was enqueued with.
  if (labels.use_count() != 1) labels = std::make_shared<Labels>(labels ? *labels : Labels());
  request == 0 ? labels->Erase(bytes) : labels->Assign(bytes, request);
}

void Values::Add(const log::Touch& operand) {
  if (!Hashes()) return;
  std::uint32_t flags = 0;
  if (operand.mode == log::Touch::kWrite) flags |= Value::kWritten;
  if ((operand.flags & log::Touch::kBound) != 0) flags |= Value::kApproximate;
  Add(RunsOf(operand), flags);
}

void Values::Add(const Runs& operand, std::uint32_t flags, const OldBytes& old) {
  if (!Hashes() || operand.empty()) return;
  if (TheMemoryMap().ExtentAt(operand.front().begin).is_on_host) flags |= Value::kOnHost;
  Append(operand, flags, old);
}

void Values::AddCopy(const log::Touch& from, bool is_to_host) {
  if (!Hashes()) return;
  Append(RunsOf(from), is_to_host ? Value::kWritten | Value::kOnHost : Value::kWritten, {});
}

void Values::Append(const Runs& runs, std::uint32_t flags, const OldBytes& old) {
  if (runs.empty()) return;
  Value value = {.flags = flags};
  const auto open = HoldMemoryOpen(runs.front().begin, runs.back().end - runs.front().begin);
  Hasher hasher(TheMemoryMap().LiveHull(), [](std::uint64_t word) {
    // It may point at the end of an allocation.
    return TheMemoryMap().IsLive(Range::Sized(word, 1)) ||
           TheMemoryMap().IsLive(Range::Sized(word - 1, 1));
  });
  for (const Range run : runs) {
    Feed(run, old, hasher);
    value.size += run.size();
  }
  if (value.size == 0) return;
  value.digest = hasher.Finish();
  Rows rows = labels_ ? LabelledRows(runs, *labels_, old, hasher) : Rows();
  const auto row = RowSizes().find(value.size);
  if (rows.empty() && row != RowSizes().end() && (value.flags & Value::kWritten) != 0) {
    rows = EqualRows(runs, row->second, old, hasher);
  }
  value.rows = static_cast<std::uint32_t>(rows.size());
  bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  bytes_.append(reinterpret_cast<const char*>(rows.data()), rows.size() * sizeof(Value::Row));
}

}  // namespace racecheck::virtual_gpu
