// Gives a Lowering the records of a run that is over.
//
// Times order the logs of one node, and say nothing across nodes. So the nodes take turns, and one
// that is blocked, as by a message that another has yet to send, sits its turn out.
#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <queue>
#include <utility>

#include "capture/lower/input/integrity.h"
#include "capture/lower/lower.h"
#include "common/status.h"

namespace racecheck::lower {
namespace {

constexpr int kRecordsPerTurn = 256;

class Merger {
 public:
  Merger(std::span<const RawLog> logs, Lowering& lowering, Shortfall& missing)
      : logs_(logs), lowering_(lowering), missing_(missing), next_(logs.size()) {
    for (const RawLog& log : logs) {
      readers_.emplace_back(log.bytes);
      const uint32_t number = lowering.AddLog(log.node);
      Advance(number, nodes_[log.node]);
    }
  }

  void Run() {
    while (true) {
      std::erase_if(nodes_, [](const auto& node) { return node.second.empty(); });
      if (nodes_.empty()) return;
      bool has_moved = false;
      for (auto& [name, heads] : nodes_) has_moved |= TakeTurn(heads);
      if (!has_moved) lowering_.Unblock(nodes_.begin()->second.top().second);
    }
  }

 private:
  using Head = std::pair<uint64_t, uint32_t>;  // A time and a log.
  using Heads = std::priority_queue<Head, std::vector<Head>, std::greater<>>;

  bool TakeTurn(Heads& heads) {
    for (int records = 0; records < kRecordsPerTurn; ++records) {
      if (heads.empty() || lowering_.IsBlocked(heads.top().second)) return records > 0;
      const uint32_t log = heads.top().second;
      heads.pop();
      lowering_.Add(log, *std::move(next_[log]));
      Advance(log, heads);
      if (heads.empty()) lowering_.EndNode(log);
    }
    return true;
  }

  void Advance(uint32_t log, Heads& heads) {
    next_[log] = readers_[log].Next();
    if (next_[log]) return heads.emplace(next_[log]->header.time_ns, log);
    const Shortfall shortfall = ShortfallOf(logs_[log], readers_[log]);
    missing_.gaps.insert(missing_.gaps.end(), shortfall.gaps.begin(), shortfall.gaps.end());
    if (shortfall.lacks_records) lowering_.LoseRecords();
  }

  const std::span<const RawLog> logs_;
  Lowering& lowering_;
  Shortfall& missing_;
  std::vector<log::Reader> readers_;
  std::vector<std::optional<log::Record>> next_;
  std::map<std::string, Heads> nodes_;
};

}  // namespace

absl::Status Lower(std::span<const RawLog> logs, const Options& options, const SinkFor& sink_for,
                   std::string no_calls_gap) {
  Shortfall missing;
  ASSIGN_OR_RETURN(const std::vector<RawLog> distinct, DistinctLogs(logs, missing));
  Lowering lowering(options, sink_for);
  if (missing.lacks_records || options.lacks_logs) lowering.LoseRecords();
  Merger(distinct, lowering, missing).Run();
  return lowering.Finish({std::move(missing.gaps), std::move(no_calls_gap)});
}

}  // namespace racecheck::lower
