// Writes one process's trace as it is made.
//
// A site, queue or buffer is declared when it appears, with what is known then. Its name comes from
// symbolising, which is done once at the end, and a buffer can turn out to be shared, so the trace
// ends with amendments. Memory grows with those three, not with ops.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "capture/lower/output/op.h"
#include "capture/lower/sites/sites.h"
#include "capture/recorder/payload.h"
#include "trace/write/writer.h"

namespace racecheck::lower {

// A queue or buffer is called `given`, else as the statement at `site` calls it, else after the
// function that made it, else `fallback`.
struct Name {
  std::string given;
  SiteId site{};
  std::string fallback;
};

struct QueueInfo {
  Name name;
  std::optional<uint32_t> device;
};

struct BufferInfo {
  Name name;
  uint64_t size = 0;
  std::optional<uint32_t> device;
  std::optional<uint32_t> layer;
  std::optional<Shared> place;  // Only if another buffer may alias it.
  bool is_fresh = false;        // Its allocation left it with no defined contents.
  Range host_range;             // Where the host reaches it, if it is pinned or managed.
  uint64_t address = 0;         // 0 unless it is an allocation or a block of one.
  bool is_captured = false;     // A graph may name it after its address has gone to another.
  // Of the tensor that it holds, if that is known.
  std::string_view element_type;
  uint32_t element_bytes = 0;
  std::vector<uint64_t> shape;
};

class TraceOut {
 public:
  TraceOut(Sites& sites, uint32_t process, trace::Sink sink);

  QueueId AddQueue(QueueInfo queue);
  BufferId AddBuffer(BufferInfo buffer);
  QueueInfo& queue(QueueId id) { return queues_[static_cast<uint32_t>(id) - 1]; }
  BufferInfo& buffer(BufferId id) { return buffers_[static_cast<uint64_t>(id) - 1]; }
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

  struct Ending {
    uint32_t process = 0;
    uint32_t process_count = 0;
    bool checks_initialization = false;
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

  // Appends `payload_`, after the sites that it may name.
  void Write(uint32_t field);
  template <typename Encode>
  void Amend(uint32_t field, uint64_t index, const Encode& encode);

  Sites& sites_;
  trace::Writer writer_;
  Origins* origins_ = nullptr;
  uint32_t sites_declared_ = 0;
  std::deque<QueueInfo> queues_;
  std::deque<BufferInfo> buffers_;
  uint64_t last_event_ = 0;
  uint64_t last_op_ = 0;
  uint64_t last_graph_ = 0;
  Released releasing_;
  Released released_;  // These go on the next op.
  bool rooted_ = true;
  capture::Payload payload_;
};

}  // namespace racecheck::lower
