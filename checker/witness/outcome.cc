#include "checker/witness/outcome.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <vector>

#include "checker/diff/op_stream.h"

namespace racecheck::checker {

absl::StatusOr<Outcome> ReadOutcome(std::span<const trace::Input* const> inputs) {
  Outcome outcome{.followed_schedule = true};
  diff::Words words;
  // The gate's last op; see capture/recorder/gate.cc.
  const diff::Word receipt = words.Intern("schedule_followed");
  for (const trace::Input* input : inputs) {
    std::vector<diff::File> files = {{input}};
    diff::OpStream stream(files, words);
    bool followed = false;
    while (const diff::StreamedOp* op = stream.Next()) {
      followed |= op->site == receipt;
      if (op->queue == nullptr || op->queue->has_device()) continue;
      for (const v1::Access& access : *op->accesses) {
        if (access.mode() != v1::Access::READ || !access.has_digest()) continue;
        const uint64_t digest = access.digest();
        outcome.host_reads = XXH64(&digest, sizeof digest, outcome.host_reads.value_or(0));
      }
    }
    if (!stream.status().ok()) return stream.status();
    outcome.followed_schedule &= followed;
  }
  return outcome;
}

}  // namespace racecheck::checker
