// A Reader on a thread of its own. It gives the same ops, declarations and errors in the same
// order, all on the caller's thread, while the next few thousand ops are decoded beside it.
//
// The thread starts only once the trace has proved long, so a short one pays nothing for it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "trace/reader.h"

namespace racecheck::trace {

class ReadAhead {
 public:
  static constexpr uint64_t kNever = UINT64_MAX;

  // The first `direct_ops` ops are read on the caller's thread.
  static absl::StatusOr<std::unique_ptr<ReadAhead>> Open(const Input& input,
                                                         Declarations& declarations,
                                                         uint64_t direct_ops);
  ~ReadAhead();

  // As those of Reader.
  const Op* Next() {
    if (next_ != stop_) return next_++;
    if (direct_ops_ == 0) return NextAfterStop();
    --direct_ops_;
    return reader_->Next();
  }
  const Header& header() const { return reader_->header(); }
  absl::Status status() const { return reader_->status(); }
  bool cut() const { return reader_->cut(); }

  // Some of the ops to come, in order. Whatever they name has been declared.
  std::span<const Op> upcoming() const { return {next_, stop_}; }

 private:
  class Pipeline;
  class Relay;

  ReadAhead(Declarations& declarations, uint64_t direct_ops);
  const Op* NextAfterStop();

  const Op* next_ = nullptr;
  const Op* stop_ = nullptr;  // The end of a batch, or an op that a declaration comes before.
  uint64_t direct_ops_;
  std::unique_ptr<Relay> relay_;
  std::unique_ptr<Reader> reader_;
  std::unique_ptr<Pipeline> pipeline_;  // Its thread must end before the reader does.
};

}  // namespace racecheck::trace
