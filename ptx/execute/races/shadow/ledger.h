// Stores a shadow's pages and lists, in not much more room than the memory that they describe.
//
// From time to time it drops the entries that no cell leads to. If that is not enough, it freezes
// pages (patterns.h) and shortens long lists (groups.h). If that is not enough either, it blurs the
// other pages (blur.h).
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ptx/execute/races/fates.h"
#include "ptx/execute/races/shadow/blur.h"
#include "ptx/execute/races/shadow/groups.h"
#include "ptx/execute/races/shadow/page.h"
#include "ptx/execute/races/shadow/patterns.h"

namespace racecheck::execute {

class Ledger {
 public:
  // What lists may take beyond the size of their pages.
  static constexpr size_t kFreeBytes = 16 << 20;

  Ledger() = default;
  Ledger(const Ledger&) = delete;

  // The first stands for the empty list.
  const Accessor& operator[](uint32_t entry) const { return entries_[entry]; }
  const Groups& groups() const { return groups_; }
  // Returns the longer list.
  uint32_t Link(Accessor head, uint32_t rest) {
    head.next = rest;
    head.least_reach = rest == 0 ? head.reach : std::min(head.reach, entries_[rest].least_reach);
    // A loop makes the same entry again and again.
    uint32_t& recent = recent_[head.op % recent_.size()];
    if (recent != 0 && entries_[recent] == head) return recent;
    entries_.push_back(head);
    return recent = entries_.size() - 1;
  }

  bool Has(uint64_t base) const { return pages_.contains(base); }
  // It is not frozen, and stays so until the next compaction.
  Page& PageAt(uint64_t base) {
    Page*& recent = recent_pages_[(base * 0x9e37'79b9'7f4a'7c15 >> 58) % recent_pages_.size()];
    if (recent == nullptr || recent->base != base) recent = &Fetch(base);
    return *recent;
  }
  // Makes its cells no larger than 2^shift bytes.
  void Refine(Page& page, uint32_t shift);
  // Gives the page's writers or readers, which it makes if there are none.
  std::span<Stamp> Made(const Page& page, std::vector<Stamp>& stamps) {
    if (!stamps.empty()) return stamps;
    stamps.resize(page.cell_count());
    cell_bytes_ += stamps.size() * sizeof(Stamp);
    return stamps;
  }
  // These bracket a use of some cells of a packed page.
  void Open(Page& page, Cells cells);
  void Close(Page& page, Cells cells);

  // These two may compact it, which renumbers the lists. That gains most when blocks have ended,
  // so the first waits a little longer.
  void MakeRoom() {
    if (list_bytes() > compact_at_ + kFewBytes / 4) Compact();
  }
  void End(uint32_t first_block, uint32_t count, bool have_published);
  void Clear();

  bool is_full() const { return is_full_; }
  // With the values of its pages.
  size_t bytes() const { return list_bytes() + patterns_.bytes() + page_bytes(); }

 private:
  static constexpr size_t kFewBytes = 4 << 20;

  size_t list_bytes() const { return entries_.size() * sizeof(Accessor) + cell_bytes_; }
  size_t page_bytes() const { return pages_.size() * Page::kBytes; }
  Page& Fetch(uint64_t base);
  void Compact();
  void BlurAll();
  void Sweep();
  // It sweeps, and gathers the entries of long lists into groups.
  void Shorten();

  Pages pages_;
  std::array<Page*, 64> recent_pages_ = {};
  std::vector<Accessor> entries_ = {Accessor()};
  std::array<uint32_t, 64> recent_ = {};
  size_t cell_bytes_ = 0;
  size_t compact_at_ = kFewBytes;
  bool is_full_ = false;
  bool freezes_ = false;
  bool blurs_ = false;
  Fates fates_;
  Patterns patterns_;
  Groups groups_;
  Blur blur_{entries_, fates_};
  Page::Stamps spare_;
};

}  // namespace racecheck::execute
