// What is known of the bytes in a process's memory, going by the order of its calls: those that the
// host put there, and those that a kernel has written since. Never more is known than is true.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "capture/lower/output/op.h"

namespace racecheck::lower {

class Contents {
 public:
  // What a stretch of calls did here.
  struct Journal {
    RangeMap<bool> written;
    bool used_known_bytes = false;
  };

  void Set(uint64_t address, std::string_view bytes);
  // The same, for memory that the host can change at any time.
  void SetUntilNextWork(uint64_t address, std::string_view bytes);
  void EndWork();
  void SetZero(Range range);
  void Copy(uint64_t to, Range from);
  void Forget(Range range);
  // `writer` is a kernel or a library call.
  void Compute(Range range, SiteId writer);
  void ForgetValues(Range range);
  // These are about what a virtual device has there, which is unknown if it skipped `cause`.
  void MarkUnknown(Range range, SiteId cause);
  void MarkKnown(Range range) { unknown_.Erase(range); }
  std::optional<SiteId> UnknownBecauseOf(Range range) const;

  bool Read(uint64_t address, std::span<char> bytes) const;
  bool IsZero(Range range) const;
  // One that has written into the range, directly or through copies.
  std::optional<SiteId> ComputedBy(Range range) const;

  // The aligned words that the host put in the range and that may be addresses. They stay listed
  // when a kernel may have written there, since it also may not have.
  std::vector<uint64_t> PointersIn(Range range) const;

  // Null ends it.
  void KeepJournal(Journal* journal) { journal_ = journal; }

 private:
  struct Run {
    uint64_t address = 0;
    std::shared_ptr<const std::string> bytes;  // Null: zeros.
  };

  RangeMap<Run> known_;
  std::map<uint64_t, uint64_t> pointers_;  // By where they lie.
  RangeMap<SiteId> computed_;
  RangeMap<SiteId> unknown_;
  std::vector<Range> until_next_work_;
  Journal* journal_ = nullptr;
};

}  // namespace racecheck::lower
