// Writes one process's trace as it is made.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "capture/lower/output/declarations.h"
#include "capture/lower/output/op.h"
#include "capture/lower/sites/sites.h"
#include "capture/recorder/payload.h"
#include "trace/write/writer.h"

namespace racecheck::lower {

class TraceOut {
 public:
  struct Settings {
    uint32_t process = 0;  // Finish may change it.
    bool checks_initialization = false;
    trace::Compression compression = trace::Compression::kNone;
  };
  TraceOut(Sites& sites, const Settings& settings, trace::Sink sink);

  Declarations& declarations() { return declarations_; }
  QueueId AddQueue(QueueInfo queue) { return declarations_.AddQueue(std::move(queue)); }
  BufferId AddBuffer(BufferInfo buffer) { return declarations_.AddBuffer(std::move(buffer)); }
  const BufferInfo& buffer(BufferId id) const { return declarations_.buffer(id); }
  EventId NewEvent() { return EventId{++last_event_}; }
  OpId NewOpId() { return OpId{++last_op_}; }

  void Add(const Op& op);
  GraphId AddGraph(std::string_view name, std::span<const Op> ops);
  // The same for graphs that would be written alike.
  uint64_t DigestOf(std::span<const Op> ops);
  void AddHazard(const Hazard& hazard);
  void AddPlan(const capture::LayerPlan& plan);
  void AddDevice(const capture::Device& device);

  // Promises that no op names it after the next call of EndCall.
  void Release(QueueId id) { releasing_.queues.push_back(id); }
  void Release(EventId id) { releasing_.events.push_back(id); }
  void Release(BufferId id) { releasing_.buffers.push_back(id); }
  void Release(GraphId id) { releasing_.graphs.push_back(id); }
  void Release(OpId id) { releasing_.ops.push_back(id); }
  void EndCall();

  // It is told of all that is written from now on.
  void KeepOrigins(Origins& origins) { origins_ = &origins; }

  // An op has no issuer, or a thread does not open with a join.
  void Unroot() { rooted_ = false; }

  // Hands the sink all that has been added.
  void Flush();

  struct Ending {
    uint32_t process = 0;
    uint32_t process_count = 0;
    std::vector<std::string> gaps;
    std::vector<std::string> notes;
  };
  absl::Status Finish(const ResolvedSites& sites, const Ending& ending);

 private:
  struct Released {
    std::vector<QueueId> queues;
    std::vector<EventId> events;
    std::vector<BufferId> buffers;
    std::vector<GraphId> graphs;
    std::vector<OpId> ops;
  };

  void UseBuffersOf(const Op& op);
  // Appends `payload_`, after the declarations that it may need.
  void Write(uint32_t field);

  trace::Writer writer_;
  Declarations declarations_;
  Origins* origins_ = nullptr;
  uint64_t last_event_ = 0;
  uint64_t last_op_ = 0;
  uint64_t last_graph_ = 0;
  Released releasing_;
  Released released_;  // These go on the next op.
  bool rooted_ = true;
  capture::Payload payload_;
};

}  // namespace racecheck::lower
