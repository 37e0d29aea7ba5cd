// Keeps an op whose digests are due, and every field after it, from the writer until they come. So
// the op keeps its place, and a reader sees a trace like any other.
//
// It holds at most a set number of bytes, beyond which the oldest op goes without its digests.
// While none are due, a field costs one branch. Not thread-safe.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "capture/recorder/op.h"
#include "trace/write/writer.h"

namespace racecheck::capture {

class Holdback {
 public:
  Holdback(trace::Writer& writer, size_t max_bytes) : writer_(writer), max_bytes_(max_bytes) {}

  void Append(trace::TraceField field, std::string_view payload) {
    if (held_.empty()) return writer_.Append(field, payload);
    Hold({field, std::string(payload)});
  }
  // `access_count` is that of the op and of its patches.
  PendingId AppendPending(std::string_view op, size_t access_count);

  // Null, or how the call is wrong. It is no mistake to come after the op has been given up.
  const char* SetDigests(PendingId id, std::span<const std::optional<uint64_t>> digests);

  // Flushes the writer, now and again once it has been given all that is held now.
  void Flush();
  void GiveUpAll();
  uint64_t given_up_count() const { return given_up_count_; }

 private:
  struct Field {
    trace::TraceField number;
    std::string payload;
    std::optional<size_t> digests_due;
    bool is_flushed = false;
  };

  static size_t CostOf(const Field& field) { return sizeof field + field.payload.size(); }
  void Hold(Field field);
  // Writes what waits for nothing, and gives up on more until at most `max_bytes` are held.
  void Drain(size_t max_bytes);

  trace::Writer& writer_;
  const size_t max_bytes_;
  std::deque<Field> held_;  // The first one's digests are due.
  uint64_t first_id_ = 1;   // Each that is held takes the next.
  size_t held_bytes_ = 0;
  uint64_t given_up_count_ = 0;
};

}  // namespace racecheck::capture
