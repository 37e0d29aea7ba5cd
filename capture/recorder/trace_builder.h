// Turns a program's calls into the fields of one trace. It hands out the ids, declares each site
// before its first use, and keeps the `rooted` promise: every op is on a host queue or has an
// issuer, and every host queue but the first opens with a join of another.
//
// Not thread-safe, but it knows which thread is calling. It remembers sites, live host threads,
// unfinished graphs and a bit for each queue, and nothing for each buffer, or for each op
// that waits for no digests.
#pragma once

#include <cstdint>
#include <optional>
#include <source_location>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "capture/recorder/holdback.h"
#include "capture/recorder/op.h"
#include "capture/recorder/payload.h"
#include "capture/recorder/recorder.h"
#include "capture/recorder/site_table.h"
#include "trace/write/writer.h"

namespace racecheck::capture {

// Recorder describes the methods. Those that return nothing or false were given an unknown id.
class TraceBuilder {
 public:
  TraceBuilder(trace::Writer& writer, std::string_view producer, const JobPlace& place,
               size_t max_pending_bytes);

  void AddDevice(const Device& device);
  void AddLayerPlan(const LayerPlan& plan);
  void AddGap(std::string_view reason);
  QueueId AddQueue(std::string_view name, std::optional<uint32_t> device);
  BufferId AddBuffer(const Buffer& buffer);
  EventId NewEvent() { return EventId{++event_count_}; }
  OpId NewOpId() { return OpId{++op_id_count_}; }

  QueueId AddThread(std::string_view name, QueueId parent, std::source_location where);
  bool BindThread(QueueId thread);
  QueueId ThisThread();

  void Record(const Op& op);
  PendingId RecordPending(const Op& op);
  const char* SetDigests(PendingId op, std::span<const std::optional<uint64_t>> digests) {
    return out_.SetDigests(op, digests);
  }

  GraphId BeginGraph(std::string_view name);
  std::optional<OpId> RecordInGraph(GraphId graph, const Op& op);
  bool EndGraph(GraphId graph);

  // The writer keeps any error, as it does for every other call.
  void Flush();
  void Finish();

 private:
  struct OpenGraph {
    Payload payload;
    uint64_t op_count = 0;
  };

  // `emit` takes the op from `payload_`.
  template <typename EmitOp>
  void Record(const Op& op, EmitOp emit);
  uint32_t SiteId(const Site& site);
  bool IsHost(QueueId queue) const {
    const auto index = static_cast<size_t>(queue);
    return index < is_host_.size() && is_host_[index];
  }
  void ForgetThread(QueueId queue);
  // Writes `payload_` as a field, and empties it.
  void Emit(trace::TraceField field);

  Holdback out_;
  Payload payload_;

  uint64_t buffer_count_ = 0;
  uint64_t event_count_ = 0;
  uint64_t op_id_count_ = 0;
  uint64_t graph_count_ = 0;

  QueueId main_thread_{};
  std::vector<bool> is_host_ = {false};  // By queue id.
  std::unordered_map<uint64_t, QueueId> queue_of_thread_;
  SiteTable sites_;
  std::unordered_map<GraphId, OpenGraph> open_graphs_;
};

}  // namespace racecheck::capture
