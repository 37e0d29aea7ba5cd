// The quick way to read a trace: plain ops are decoded a run at a time, and once the trace has
// proved long, on a thread of their own. It gives the same ops, declarations and errors in the same
// order as a Reader, all on the caller's thread.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "trace/read/packed.h"
#include "trace/read/reader.h"

namespace racecheck::trace {

class ReadAhead {
 public:
  static constexpr uint64_t kNever = UINT64_MAX;

  // About the first `direct_ops` ops are read on the caller's thread. All of a growing trace must
  // be.
  static absl::StatusOr<std::unique_ptr<ReadAhead>> Open(const Input& input,
                                                         Declarations& declarations,
                                                         uint64_t direct_ops);
  ~ReadAhead();

  // As those of Reader.
  [[gnu::always_inline]] const Op* Next() {
    return next_.given() != stop_ ? &next_.Next() : NextAfterStop();
  }
  const Header& header() const { return reader_->header(); }
  absl::Status status() const { return reader_->status(); }
  bool is_starved() const { return reader_->is_starved(); }
  bool cut() const { return reader_->cut(); }

  // One of the next few ops that it has not shown before, or null. Whatever that names has been
  // declared. It is valid until the next call.
  const Op* Peek() {
    constexpr size_t kMaxLead = 16;
    if (peeked_.given() <= next_.given()) peeked_.CatchUpWith(next_);
    if (peeked_.given() >= std::min(stop_, next_.given() + kMaxLead)) return nullptr;
    return &peeked_.Next();
  }

 private:
  class Pipeline;
  class Relay;

  ReadAhead(Declarations& declarations, uint64_t direct_ops);
  const Op* NextAfterStop();
  const Op* NextDirectly();

  uint64_t stop_ = 0;  // After this many ops a run ends, or a declaration is due.
  packed::Cursor next_;
  packed::Cursor peeked_;
  std::vector<uint64_t> words_;  // A run that was read on the caller's thread.
  uint64_t direct_ops_;
  std::unique_ptr<Relay> relay_;
  std::unique_ptr<Reader> reader_;
  std::unique_ptr<Pipeline> pipeline_;  // Its thread must end before the reader does.
};

}  // namespace racecheck::trace
