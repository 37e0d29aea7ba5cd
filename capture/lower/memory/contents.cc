#include "capture/lower/memory/contents.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

namespace racecheck::lower {
namespace {

constexpr uint64_t kPointerBytes = sizeof(uint64_t);
// Neither a small integer nor a pair of ordinary floats lies here.
constexpr Range kUserAddresses = {uint64_t{1} << 16, uint64_t{1} << 56};

template <typename Value>
std::vector<std::pair<Range, Value>> PartsOf(const RangeMap<Value>& map, Range range) {
  std::vector<std::pair<Range, Value>> parts;
  map.ForEach(range, [&](Range part, const Value& value) { parts.emplace_back(part, value); });
  return parts;
}

std::optional<SiteId> FirstIn(const RangeMap<SiteId>& map, Range range) {
  const uint64_t first = map.At(range.begin) != nullptr ? range.begin : map.Around(range.begin).end;
  const SiteId* site = first < range.end ? map.At(first) : nullptr;
  return site == nullptr ? std::nullopt : std::optional(*site);
}

// A cache that grows row by row stays one entry.
void AssignJoined(RangeMap<SiteId>& map, Range range, SiteId site) {
  const auto has_site = [&](uint64_t address) {
    const SiteId* there = map.At(address);
    return there != nullptr && *there == site;
  };
  if (range.size() == 0 || (has_site(range.begin) && map.Around(range.begin).Contains(range)))
    return;
  if (range.begin > 0 && has_site(range.begin - 1)) range.begin = map.Around(range.begin - 1).begin;
  map.Assign(range, site);
}

}  // namespace

void Contents::MarkUnknown(Range range, SiteId cause) { AssignJoined(unknown_, range, cause); }

void Contents::ForgetValues(Range range) {
  known_.Erase(range);
  if (journal_ != nullptr) journal_->written.Assign(range, true);
}

void Contents::Forget(Range range) {
  ForgetValues(range);
  computed_.Erase(range);
  unknown_.Erase(range);
  pointers_.erase(pointers_.lower_bound(range.begin), pointers_.lower_bound(range.end));
}

void Contents::Set(uint64_t address, std::string_view bytes) {
  const Range range = Range::Sized(address, bytes.size());
  Forget(range);
  known_.Assign(range, {address, std::make_shared<std::string>(bytes)});
  for (uint64_t at = -address % kPointerBytes; at + kPointerBytes <= bytes.size();
       at += kPointerBytes) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + at, sizeof word);
    if (kUserAddresses.Contains(Range::Sized(word, 1))) pointers_[address + at] = word;
  }
}

void Contents::SetUntilNextWork(uint64_t address, std::string_view bytes) {
  Set(address, bytes);
  until_next_work_.push_back(Range::Sized(address, bytes.size()));
}

void Contents::EndWork() {
  for (const Range range : std::exchange(until_next_work_, {})) ForgetValues(range);
}

void Contents::SetZero(Range range) {
  Forget(range);
  known_.Assign(range, {});
}

void Contents::Compute(Range range, SiteId writer) {
  ForgetValues(range);
  AssignJoined(computed_, range, writer);
}

void Contents::Copy(uint64_t to, Range from) {
  if (to > UINT64_MAX - from.size()) return;
  const uint64_t shift = to - from.begin;
  const auto known = PartsOf(known_, from);
  const auto computed = PartsOf(computed_, from);
  const auto unknown = PartsOf(unknown_, from);
  const std::vector<std::pair<uint64_t, uint64_t>> pointers(pointers_.lower_bound(from.begin),
                                                            pointers_.lower_bound(from.end));
  Forget(Range::Sized(to, from.size()));
  for (const auto& [place, pointer] : pointers) pointers_[place + shift] = pointer;
  for (const auto& [part, run] : known) {
    known_.Assign({part.begin + shift, part.end + shift}, {run.address + shift, run.bytes});
    if (journal_ != nullptr) journal_->used_known_bytes = true;
  }
  for (const auto& [part, site] : computed) {
    computed_.Assign({part.begin + shift, part.end + shift}, site);
  }
  for (const auto& [part, site] : unknown) {
    unknown_.Assign({part.begin + shift, part.end + shift}, site);
  }
}

bool Contents::Read(uint64_t address, std::span<char> bytes) const {
  uint64_t found = 0;
  known_.ForEach(Range::Sized(address, bytes.size()), [&](Range part, const Run& run) {
    char* const to = bytes.data() + (part.begin - address);
    if (run.bytes == nullptr) std::memset(to, 0, part.size());
    if (run.bytes != nullptr) run.bytes->copy(to, part.size(), part.begin - run.address);
    found += part.size();
  });
  if (found == bytes.size() && journal_ != nullptr) journal_->used_known_bytes = true;
  return found == bytes.size();
}

bool Contents::IsZero(Range range) const {
  uint64_t zeros = 0;
  known_.ForEach(range, [&](Range part, const Run& run) {
    const char* const begin = run.bytes ? run.bytes->data() + (part.begin - run.address) : nullptr;
    if (!begin || std::all_of(begin, begin + part.size(), [](char c) { return c == 0; })) {
      zeros += part.size();
    }
  });
  if (zeros == range.size() && journal_ != nullptr) journal_->used_known_bytes = true;
  return zeros == range.size();
}

std::vector<uint64_t> Contents::PointersIn(Range range) const {
  std::vector<uint64_t> found;
  const auto end = pointers_.lower_bound(range.end);
  for (auto word = pointers_.lower_bound(range.begin); word != end; ++word) {
    found.push_back(word->second);
  }
  if (!found.empty() && journal_ != nullptr) journal_->used_known_bytes = true;
  return found;
}

std::optional<SiteId> Contents::ComputedBy(Range range) const { return FirstIn(computed_, range); }

std::optional<SiteId> Contents::UnknownBecauseOf(Range range) const {
  return FirstIn(unknown_, range);
}

}  // namespace racecheck::lower
