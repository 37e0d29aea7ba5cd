// Stream memory operations: a wait for a value follows the write that first satisfies it (W3).
//
// That write may be enqueued later, or in another process, so each is a signal. The word itself
// synchronises, and is nobody's access. A virtual device says if other work has ended a
// wait. One that no write in the log explains is a gap.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/lower/input/flag_uses.h"
#include "capture/lower/memory/memory.h"
#include "capture/lower/output/keys.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/output/trace_out.h"

namespace racecheck::lower {

class StreamValues;

struct StreamWord {
  struct Write {
    uint64_t value = 0;
    uint64_t round = 0;
    std::pair<const StreamValues*, uint64_t> stream;
    bool fenced = true;
  };
  struct Waiter {
    log::StreamValue wait;
    uint64_t round = 0;
    const StreamValues* process = nullptr;
    SiteId site{};
  };

  std::string_view key;
  uint64_t rounds = 0;
  std::deque<Write> writes;  // The latest few.
  std::vector<Waiter> waiters;
};

// A job's, by place.
using StreamWords = std::map<std::pair<std::string_view, uint64_t>, StreamWord>;

class StreamValues {
 public:
  StreamValues(StreamWords& words, Keys& keys, TraceOut& out, Remarks& remarks, Memory& memory,
               FlagUses& flags)
      : words_(words), keys_(keys), out_(out), remarks_(remarks), memory_(memory), flags_(flags) {}

  Task Lower(const log::Record& record, SiteId site, const std::optional<Run>& run);

  // The ops with which the host polls or sets the words in `range`.
  std::vector<Op> HostAccess(Range range, bool writes);

  void Finish();

 private:
  StreamWord* WordAt(uint64_t address);
  std::vector<Op> Write(StreamWord& word, const log::Record& record, SiteId site);
  Op Wait(StreamWord& word, const log::StreamValue& wait, SiteId site);

  StreamWords& words_;
  Keys& keys_;
  TraceOut& out_;
  Remarks& remarks_;
  Memory& memory_;
  FlagUses& flags_;
  std::map<uint64_t, StreamWord*> by_address_;
};

}  // namespace racecheck::lower
