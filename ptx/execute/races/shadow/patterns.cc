#include "ptx/execute/races/shadow/patterns.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "common/dcheck.h"

namespace racecheck::execute {
namespace {

// A page with more has a list that many blocks have added to, and so is like no other.
constexpr size_t kMostEntries = size_t{4} * Page::kBytes;
// A page with fewer is still being worked on, and would soon be thawed.
constexpr size_t kEntriesForEachOpen = 4;
constexpr uint32_t kLargestShiftToBlur = 2;

template <typename Renumber>
void Restamp(Page::Stamps& all, const Renumber& renumber) {
  for (std::vector<Stamp>* stamps : {&all.writers, &all.readers}) {
    for (Stamp& stamp : *stamps) stamp = StampOf(renumber(ListOf(stamp)), FirstLaneOf(stamp));
  }
}

// Of an ended block's times, only their order still matters.
void RankTimes(Pattern& pattern) {
  const std::span<Accessor> entries = std::span(pattern.entries).subspan(1);
  std::vector<Time> times;
  for (const Accessor& entry : entries) {
    if (!entry.is_async() && !pattern.IsAbsolute(entry)) times.push_back(entry.time);
  }
  std::ranges::sort(times);
  times.erase(std::ranges::unique(times).begin(), times.end());
  for (Accessor& entry : entries) {
    if (entry.is_async() || pattern.IsAbsolute(entry)) continue;
    entry.time = 1 + (std::ranges::lower_bound(times, entry.time) - times.begin());
  }
}

uint64_t HashOf(const Pattern& pattern) {
  uint64_t hash = 0;
  const auto add = [&](uint64_t value) { hash = (hash + value) * 0x9e37'79b9'7f4a'7c15 + 1; };
  std::ranges::for_each(pattern.stamps.writers, add);
  std::ranges::for_each(pattern.stamps.readers, add);
  for (const Accessor& entry : pattern.entries) {
    add(uint64_t{entry.block} << 32 | entry.op);
    add(entry.epoch << 32 ^ entry.time << 8 ^ entry.slot);
  }
  return hash;
}

// Copies the lists of one page after another.
class Extractor {
 public:
  Extractor(std::span<const Accessor> entries, const Fates& fates)
      : entries_(entries), fates_(fates), places_(entries.size()) {}

  // Nothing unless the page's blocks are known, and have ended but for a few readers. If so, it
  // sets its first.
  std::optional<Pattern> Extract(Page& page) {
    for (const uint32_t at : found_) places_[at] = 0;
    found_.clear();
    open_entries_ = 0;
    open_since_ = Pattern::kNever;
    if (IsLeftToBlur(page)) return std::nullopt;
    const auto add = [&](Stamp stamp) { return Add(ListOf(stamp), kIsOfACell); };
    if (!std::ranges::all_of(page.stamps.writers, add)) return std::nullopt;
    if (!std::ranges::all_of(page.stamps.readers, add)) return std::nullopt;
    for (size_t i = found_.size(); i-- > 0;) {
      if (!Add(entries_[found_[i]].past, kIsInAPast)) return std::nullopt;
    }
    if (found_.size() <= kEntriesForEachOpen * open_entries_) return std::nullopt;
    return Copy(page);
  }

 private:
  enum : uint32_t { kIsInAPast = 1, kIsOfACell = 2 };

  // Small cells take long to copy, and blurring those of a dismissed block changes no verdict.
  bool IsLeftToBlur(const Page& page) const {
    const uint32_t list = ListOf(page.At(0).writers);
    return page.shift <= kLargestShiftToBlur && list != 0 &&
           fates_.Of(entries_[list].block) == Fate::kDismissed;
  }

  bool Add(uint32_t list, uint32_t role) {
    for (uint32_t at = list; at != 0 && places_[at] == 0; at = entries_[at].next) {
      const Accessor& entry = entries_[at];
      if (entry.block == Accessor::kAnyBlock || found_.size() == kMostEntries) return false;
      if (fates_.Of(entry.block) == Fate::kOpen) {
        if (entry.mode != AccessKind::Mode::kRead || entry.is_async()) return false;
        ++open_entries_;
        open_since_ = std::min(open_since_, entry.time);
      }
      places_[at] = role;
      found_.push_back(at);
    }
    return true;
  }

  // Entries keep their order, which tells the older of two lists.
  Pattern Copy(Page& page) {
    std::ranges::sort(found_);
    Pattern pattern = {page.stamps, {Accessor()}, open_since_};
    pattern.entries.reserve(found_.size() + 1);
    page.first_block = entries_[found_.front()].block;
    for (const uint32_t at : found_) {
      Accessor& entry = pattern.entries.emplace_back(entries_[at]);
      if (!pattern.IsAbsolute(entry)) entry.block -= page.first_block;
      entry.next = places_[entry.next];
      entry.past = places_[at] == kIsOfACell ? places_[entry.past] : 0;
      places_[at] = pattern.entries.size() - 1;
    }
    RankTimes(pattern);
    Restamp(pattern.stamps, [&](uint32_t list) { return places_[list]; });
    return pattern;
  }

  const std::span<const Accessor> entries_;
  const Fates& fates_;
  std::vector<uint32_t> places_;  // By entry: first its role, and then its index in the pattern.
  std::vector<uint32_t> found_;
  size_t open_entries_ = 0;
  Time open_since_ = Pattern::kNever;
};

}  // namespace

size_t Pattern::bytes() const {
  return (stamps.writers.size() + stamps.readers.size()) * sizeof(Stamp) +
         entries.size() * sizeof(Accessor);
}

void Patterns::DropUnused() {
  std::erase_if(by_hash_, [](const auto& entry) { return entry.second.use_count() == 1; });
  bytes_ = 0;
  for (const auto& [hash, pattern] : by_hash_) bytes_ += pattern->bytes();
}

std::shared_ptr<const Pattern> Patterns::Share(Pattern pattern, size_t room) {
  const uint64_t hash = HashOf(pattern);
  for (auto [known, end] = by_hash_.equal_range(hash); known != end; ++known) {
    if (*known->second == pattern) return known->second;
  }
  if (bytes_ + pattern.bytes() > room) return nullptr;
  bytes_ += pattern.bytes();
  return by_hash_.emplace(hash, std::make_shared<const Pattern>(std::move(pattern)))->second;
}

void Patterns::Freeze(Pages& pages, std::span<const Accessor> entries, const Fates& fates,
                      size_t room, size_t room_if_open) {
  DropUnused();
  Extractor extractor(entries, fates);
  for (auto& [base, page] : pages) {
    if (page.is_frozen() || page.is_packed()) continue;
    std::optional<Pattern> pattern = extractor.Extract(page);
    if (!pattern) continue;
    const bool is_open = pattern->open_since != Pattern::kNever;
    page.pattern = Share(*std::move(pattern), is_open ? room_if_open : room);
    if (page.is_frozen()) page.stamps = {};
  }
}

void Patterns::Thaw(Page& page, std::vector<Accessor>& entries) {
  DCHECK(page.is_frozen());
  const std::shared_ptr<const Pattern> pattern = std::exchange(page.pattern, nullptr);
  const uint32_t offset = entries.size() - 1;
  const auto renumber = [&](uint32_t list) { return list == 0 ? 0 : offset + list; };
  for (Accessor entry : std::span(pattern->entries).subspan(1)) {
    if (!pattern->IsAbsolute(entry)) entry.block += page.first_block;
    entry.next = renumber(entry.next);
    entry.past = renumber(entry.past);
    entries.push_back(entry);
  }
  page.stamps = pattern->stamps;
  Restamp(page.stamps, renumber);
}

}  // namespace racecheck::execute
