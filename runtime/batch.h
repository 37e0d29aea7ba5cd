// The host's view of the requests in a batch: how far each has got, and which of its GDN states is
// current. It packs the requests' new tokens into steps, in order, and touches no device.
//
// A request's states form a ring. A verifying pass leaves one after another for its rows, so taking
// back n rows moves n places back.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/model/forward.h"
#include "runtime/options.h"

namespace racecheck::runtime {

struct Input {
  int request = 0;
  std::span<const int32_t> tokens;
  // All but the first token are drafts: every row gets logits, and drafts can be taken back.
  bool verifies = false;

  int64_t logit_rows() const { return verifies ? std::ssize(tokens) : 1; }
};

absl::Status CheckVocabulary(std::span<const int32_t> tokens, int64_t vocabulary);

class Batch {
 public:
  // The options outlive it.
  explicit Batch(const RunOptions& options) : options_(options), requests_(options.requests) {}

  // Takes each request at most once. The steps' tokens count from `first_token`, and their logits
  // from 0, both in the order of the inputs. A refusal changes nothing.
  absl::StatusOr<std::vector<Step>> Advance(std::span<const Input> inputs, int64_t first_token);
  // Takes back the last `drafts` tokens of the request's latest input.
  absl::Status Reject(int request, int64_t drafts);

 private:
  struct Request {
    int64_t position = 0;
    int state = 0;
    int64_t drafts = 0;  // In its latest input.
  };

  absl::Status Check(std::span<const Input> inputs) const;
  void Append(const Input& input, int64_t rows, bool last, Step& step);

  const RunOptions& options_;
  std::vector<Request> requests_;
  uint64_t steps_ = 0;
};

}  // namespace racecheck::runtime
