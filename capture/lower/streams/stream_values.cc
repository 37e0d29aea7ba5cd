#include "capture/lower/streams/stream_values.h"

#include <algorithm>
#include <cstddef>
#include <span>

namespace racecheck::lower {
namespace {

constexpr size_t kMaxWritesKept = 1024;

size_t BytesOf(const log::StreamValue& operation) { return operation.bytes == 8 ? 8 : 4; }

bool Satisfies(uint64_t value, const log::StreamValue& wait) {
  // Shifted up, a 32-bit word compares as a 64-bit one does.
  const int unused_bits = 64 - 8 * static_cast<int>(BytesOf(wait));
  const uint64_t held = value << unused_bits;
  const uint64_t wanted = wait.value << unused_bits;
  if (wait.what == log::StreamValue::kWaitEqual) return held == wanted;
  if (wait.what == log::StreamValue::kWaitAnd) return (held & wanted) != 0;
  if (wait.what == log::StreamValue::kWaitNor) return ~(held | wanted) >> unused_bits != 0;
  return static_cast<int64_t>(held - wanted) >= 0;
}

}  // namespace

StreamWord* StreamValues::WordAt(uint64_t address) {
  const Allocation* allocation = memory_.space.At(address);
  if (allocation == nullptr) return nullptr;
  const uint64_t offset = allocation->OffsetOf(address);
  const Shared place = memory_.space.MakeShared(*allocation);
  StreamWord& word = words_[{place.key, place.offset + offset}];
  if (word.key.empty()) word.key = keys_.New("stream value");
  return by_address_[allocation->range.begin + offset] = &word;
}

Task StreamValues::Lower(const log::Record& record, SiteId site, const std::optional<Run>& run) {
  const auto operation = record.As<log::StreamValue>();
  Task task;
  if (run) flags_.Close(*run, task);
  StreamWord* word = WordAt(operation.address);
  if (word == nullptr) {
    remarks_.Gap("{} names memory whose allocation was not seen", site);
    task.ops = {{site}};
    return task;
  }
  if (operation.what == log::StreamValue::kWrite) {
    task.ops = Write(*word, record, site);
    return task;
  }
  const auto waits = run ? std::span(run->waits) : std::span<const log::FlagWait>();
  for (const log::FlagWait& wait : waits) {
    std::optional<Op> await = flags_.OpToAwait(wait, task);
    if (!await) continue;
    await->site = site;
    task.ops.push_back(*std::move(await));
  }
  if (!waits.empty() && task.ops.size() == waits.size()) return task;
  const size_t waiters = word->waiters.size();
  task.ops.push_back(Wait(*word, operation, site));
  // The device has seen the value come, and no write that the log names explains it.
  if (!waits.empty() && word->waiters.size() > waiters) task.unsignalled.emplace_back();
  return task;
}

std::vector<Op> StreamValues::Write(StreamWord& word, const log::Record& record, SiteId site) {
  const auto write = record.As<log::StreamValue>();
  if (record.body.size() >= sizeof write && memory_.IsPrivateToDevice(write.address)) {
    memory_.contents.Set(write.address,
                         record.body.substr(offsetof(log::StreamValue, value), BytesOf(write)));
  }
  word.writes.push_back(
      {write.value, ++word.rounds, {this, write.target.handle}, !write.no_barrier});
  if (word.writes.size() > kMaxWritesKept) word.writes.pop_front();
  std::vector<Op> ops = {{.site = site, .action = capture::Signal{word.key, word.rounds}}};
  std::erase_if(word.waiters, [&](const StreamWord::Waiter& waiter) {
    if (!Satisfies(write.value, waiter.wait)) return false;
    ops.push_back({.site = site, .action = capture::Signal{word.key, waiter.round}});
    return true;
  });
  return ops;
}

Op StreamValues::Wait(StreamWord& word, const log::StreamValue& wait, SiteId site) {
  uint64_t held = 0;
  if (memory_.contents.Read(wait.address, {reinterpret_cast<char*>(&held), BytesOf(wait)}) &&
      (word.writes.empty() || word.writes.back().value != held)) {
    word.writes.clear();  // A copy or a memset came after them.
    if (Satisfies(held, wait)) return {site};
  }
  const StreamWord::Write* first = nullptr;
  bool is_promised = true;
  for (auto write = word.writes.rbegin(); write != word.writes.rend(); ++write) {
    if (!Satisfies(write->value, wait)) break;
    is_promised &= write->fenced && (first == nullptr || first->stream == write->stream);
    first = &*write;
  }
  if (first == nullptr) word.waiters.push_back({wait, ++word.rounds, this, site});
  return {.site = site,
          .action = capture::Await{word.key, first != nullptr ? first->round : word.rounds},
          .incidental = !is_promised};
}

std::vector<Op> StreamValues::HostAccess(Range range, bool writes) {
  std::vector<Op> ops;
  for (auto at = by_address_.lower_bound(range.begin);
       at != by_address_.end() && at->first < range.end; ++at) {
    StreamWord& word = *at->second;
    if (!writes && !word.writes.empty()) {
      ops.push_back(
          {.action = capture::Await{word.key, word.writes.back().round}, .incidental = true});
    }
    if (!writes) continue;
    word.writes.clear();
    for (const StreamWord::Waiter& waiter : std::exchange(word.waiters, {})) {
      ops.push_back({.action = capture::Signal{word.key, waiter.round}});
    }
  }
  return ops;
}

void StreamValues::Finish() {
  for (const auto& [place, word] : words_) {
    for (const StreamWord::Waiter& waiter : word.waiters) {
      if (waiter.process != this) continue;
      remarks_.Gap("{} waits for a value that no stream writes, so it was taken to order nothing",
                   waiter.site);
      out_.Unroot();
      out_.Add({.site = waiter.site, .action = capture::Signal{word.key, waiter.round}});
    }
  }
}

}  // namespace racecheck::lower
