#include "checker/witness/outcome.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "checker/schedule/file_reader.h"
#include "common/status.h"
#include "trace/trace.pb.h"

namespace racecheck::checker {
namespace {

uint64_t Chain(uint64_t earlier, uint64_t digest) { return XXH64(&digest, sizeof digest, earlier); }

// Threads can interleave their streams' ops in any way, so each queue's are chained apart.
class CapturedValues {
 public:
  absl::Status Add(const ListedOp& op, const std::string& name, ReplayOutcome& outcome) {
    if (!effect_.ParseFromArray(op.op->effect.data(), static_cast<int>(op.op->effect.size()))) {
      return InvalidInput("the `effect` of op ", op.info.id.position, " is damaged");
    }
    if (effect_.kind() == v1::Effect::FILLS) return absl::OkStatus();
    outcome.unhashed_ops += !effect_.hashed();
    ReplayOutcome::Work work = {.sums_floats = effect_.sums_floats()};
    for (const v1::Value& value : effect_.value()) {
      uint64_t& digest = value.written() ? work.outputs : work.inputs;
      digest = Chain(digest, value.digest());
      if (!value.written() || !value.on_host()) continue;
      to_host_[op.info.queue] = Chain(to_host_[op.info.queue], value.digest());
    }
    written_[op.info.queue] = Chain(written_[op.info.queue], work.outputs);
    outcome.read += work.inputs;
    outcome.work[name].push_back(work);
    return absl::OkStatus();
  }

  void AddTo(ReplayOutcome& outcome) const {
    for (const auto& [queue, digest] : written_) outcome.written += digest;
    for (const auto& [queue, digest] : to_host_)
      outcome.host_reads = outcome.host_reads.value_or(0) + digest;
  }

 private:
  v1::Effect effect_;
  std::map<std::optional<QueueId>, uint64_t> written_;
  std::map<std::optional<QueueId>, uint64_t> to_host_;
};

}  // namespace

absl::StatusOr<ReplayOutcome> ReadOutcome(std::span<const trace::Input* const> inputs) {
  ReplayOutcome outcome{.followed_schedule = true};
  for (const trace::Input* input : inputs) {
    Catalog catalog;
    Observer nobody;
    FileReader file(catalog, nobody);
    RETURN_IF_ERROR(file.Open(*input, 0));
    bool followed = false;
    CapturedValues captured;
    while (const ListedOp* op = file.Next()) {
      const std::string& name = catalog.site(op->info.site).name;
      // The gate's last op; see capture/recorder/gate.cc.
      followed |= name == "schedule_followed";
      if (!op->op->effect.empty()) RETURN_IF_ERROR(captured.Add(*op, name, outcome));
      if (!op->info.queue || op->info.device) continue;
      for (const trace::Access& access : op->accesses) {
        if (access.mode != trace::Mode::kRead || !access.labels->digest) continue;
        outcome.host_reads = Chain(outcome.host_reads.value_or(0), *access.labels->digest);
      }
    }
    RETURN_IF_ERROR(file.reader().status());
    captured.AddTo(outcome);
    outcome.followed_schedule &= followed;
  }
  return outcome;
}

}  // namespace racecheck::checker
