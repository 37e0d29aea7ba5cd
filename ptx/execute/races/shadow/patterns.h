// Lets pages share their lists, once the blocks in those have ended. Nothing is lost by it.
//
// The blocks of a kernel mostly do the same to different bytes. So if blocks are counted from a
// page's first, and times from its earliest, most pages have one of a few patterns. Such a page is
// frozen: it keeps only a pointer to its pattern, until it is used again.
//
// A last block reads the results of all others while it still runs. Its entries keep their block
// and their time, which are the same in each of those pages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "ptx/execute/races/fates.h"
#include "ptx/execute/races/shadow/page.h"

namespace racecheck::execute {

struct Pattern {
  bool operator==(const Pattern&) const = default;
  size_t bytes() const;
  // Whether the entry has its own block and time, and not those that count from the page's first.
  bool IsAbsolute(const Accessor& entry) const {
    return !entry.is_async() && entry.time >= open_since;
  }

  static constexpr Time kNever = UINT64_MAX;

  Page::Stamps stamps;
  std::vector<Accessor> entries;  // The first stands for the empty list.
  Time open_since = kNever;       // That of the earliest entry whose block has not ended.
};

class Patterns {
 public:
  size_t bytes() const { return bytes_; }

  // Freezes what it can of the pages. It adds patterns only while all take less than `room` bytes,
  // or than `room_if_open` for one that a running block has read.
  void Freeze(Pages& pages, std::span<const Accessor> entries, const Fates& fates, size_t room,
              size_t room_if_open);
  // Adds the page's lists to `entries`.
  static void Thaw(Page& page, std::vector<Accessor>& entries);

 private:
  void DropUnused();
  // Null if it is new, and there is no room for it.
  std::shared_ptr<const Pattern> Share(Pattern pattern, size_t room);

  std::unordered_multimap<uint64_t, std::shared_ptr<const Pattern>> by_hash_;
  size_t bytes_ = 0;
};

}  // namespace racecheck::execute
