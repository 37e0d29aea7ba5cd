#include "checker/witness/outcome.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "checker/schedule/file_reader.h"
#include "common/status.h"

namespace racecheck::checker {

absl::StatusOr<ReplayOutcome> ReadOutcome(std::span<const trace::Input* const> inputs) {
  ReplayOutcome outcome{.followed_schedule = true};
  for (const trace::Input* input : inputs) {
    Catalog catalog;
    Observer nobody;
    FileReader file(catalog, nobody);
    RETURN_IF_ERROR(file.Open(*input, 0));
    bool followed = false;
    while (const ListedOp* op = file.Next()) {
      // The gate's last op; see capture/recorder/gate.cc.
      followed |= catalog.site(op->info.site).name == "schedule_followed";
      if (!op->info.queue || op->info.device) continue;
      for (const trace::Access& access : op->accesses) {
        if (access.mode != trace::Mode::kRead || !access.labels->digest) continue;
        const uint64_t digest = *access.labels->digest;
        outcome.host_reads = XXH64(&digest, sizeof digest, outcome.host_reads.value_or(0));
      }
    }
    RETURN_IF_ERROR(file.reader().status());
    outcome.followed_schedule &= followed;
  }
  return outcome;
}

}  // namespace racecheck::checker
